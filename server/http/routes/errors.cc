#include "server/http/routes/errors.h"

#include <absl/strings/str_cat.h>

#include "server/http/json_writer.h"

namespace aotiserve {
namespace {

std::string_view OpenAiCodeOf(int status) {
  if (status == 401) return R"("invalid_api_key")";
  if (status == 404) return R"("model_not_found")";
  return status == 429 ? R"("rate_limit_exceeded")" : "null";
}

std::string_view TeiTypeOf(int status) {
  if (status == 429) return "Overloaded";
  if (status == 503) return "Unhealthy";
  return status < 500 ? "Validation" : "Backend";
}

}  // namespace

ErrorForm ErrorFormAt(std::string_view route) {
  if (route.starts_with("/v1/") || route == "/embeddings") return ErrorForm::kOpenAi;
  return route.starts_with("/v2") || route == "/openapi.json" ? ErrorForm::kPlain : ErrorForm::kTei;
}

HttpResponse ErrorResponse(ErrorForm form, int status, std::string_view message) {
  if (form == ErrorForm::kPlain) return ErrorResponse(status, message);
  if (form == ErrorForm::kTei) {
    return {status, absl::StrCat(R"({"error":)", JsonString(message), R"(,"error_type":")",
                                 TeiTypeOf(status), "\"}")};
  }
  return {status, absl::StrCat(R"({"error":{"message":)", JsonString(message), R"(,"type":")",
                               status < 500 ? "invalid_request_error" : "server_error",
                               R"(","param":null,"code":)", OpenAiCodeOf(status), "}}")};
}

HttpResponse ErrorResponse(ErrorForm form, const absl::Status& why) {
  return ErrorResponse(form, HttpStatusOf(why), why.message());
}

}  // namespace aotiserve
