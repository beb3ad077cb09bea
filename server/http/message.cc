#include "server/http/message.h"

#include <absl/strings/ascii.h>
#include <absl/strings/escaping.h>
#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>

#include "server/http/json_writer.h"

namespace aotiserve {

int HttpStatusOf(const absl::Status& why) {
  using enum absl::StatusCode;
  switch (why.code()) {
    case kInvalidArgument:
    case kFailedPrecondition:
    case kOutOfRange:
      return 400;
    case kUnauthenticated:
      return 401;
    case kPermissionDenied:
      return 403;
    case kNotFound:
      return 404;
    case kResourceExhausted:
      return IsTooLarge(why) ? 413 : 429;
    case kUnavailable:
    case kCancelled:
      return 503;
    case kDeadlineExceeded:
      return 504;
    default:
      return 500;
  }
}

HttpResponse ErrorResponse(const absl::Status& why) {
  return ErrorResponse(HttpStatusOf(why), why.message());
}

HttpResponse ErrorResponse(int status, std::string_view message) {
  return {status, absl::StrCat(R"({"error":)", JsonString(message), "}")};
}

std::string PercentDecode(std::string_view text) {
  std::string decoded;
  for (std::string byte; !text.empty();) {
    const bool escaped =
        text.size() >= 3 && text[0] == '%' && absl::HexStringToBytes(text.substr(1, 2), &byte);
    decoded += escaped ? byte[0] : text[0];
    text.remove_prefix(escaped ? 3 : 1);
  }
  return decoded;
}

std::string PercentEncode(std::string_view text) {
  std::string encoded;
  for (const char byte : text) {
    if (absl::ascii_isalnum(byte) || absl::StrContains("-._~", byte)) {
      encoded += byte;
    } else {
      absl::StrAppendFormat(&encoded, "%%%02X", static_cast<uint8_t>(byte));
    }
  }
  return encoded;
}

}  // namespace aotiserve
