#include "server/http/routes/transcription_body.h"

#include <cstring>
#include <map>

#include <absl/status/status_macros.h>
#include <absl/strings/strip.h>
#include <nlohmann/json.hpp>
#include <re2/re2.h>

#include "config/text.h"

namespace aotiserve {
namespace {

using Form = std::map<std::string_view, std::string_view>;

// Takes the text before `end` off `rest`, with `end`. A client chooses both, and memmem is linear.
std::optional<std::string_view> TakeUntil(std::string_view end, std::string_view& rest) {
  const void* found = memmem(rest.data(), rest.size(), end.data(), end.size());
  if (found == nullptr) return std::nullopt;
  const std::string_view before = rest.substr(0, static_cast<const char*>(found) - rest.data());
  rest.remove_prefix(before.size() + end.size());
  return before;
}

// The fields of a multipart/form-data body, which they borrow from.
absl::StatusOr<Form> ReadForm(std::string_view content_type, std::string_view rest) {
  static const LazyRE2 kBoundary = {R"((?i)^multipart/form-data\s*;.*?boundary="?([^";]{1,70}))"};
  static const LazyRE2 kName = {R"((?i)content-disposition:[^\r]*?;\s*name="?([^";\r]*))"};
  constexpr int kMostFields = 100;
  constexpr size_t kLongestHead = 8192;
  std::string boundary;
  if (!RE2::PartialMatch(content_type, *kBoundary, &boundary)) {
    return Invalid("the body must be multipart/form-data, as from `curl -F file=@sound.wav`");
  }
  Form form;
  bool is_sound = TakeUntil("--" + boundary, rest).has_value();
  for (int fields = 0; is_sound && fields < kMostFields; ++fields) {
    if (rest.starts_with("--")) return form;
    const std::optional<std::string_view> head = TakeUntil("\r\n\r\n", rest);
    const std::optional<std::string_view> content = TakeUntil("\r\n--" + boundary, rest);
    std::string_view name;
    is_sound = head && content && RE2::PartialMatch(head->substr(0, kLongestHead), *kName, &name);
    form[name] = content.value_or("");
  }
  return Invalid("the form is cut short or damaged, or has over ", kMostFields, " fields");
}

}  // namespace

absl::StatusOr<std::string> TranscriptionBody::Read(HttpRequest& request, const Limits& limits) {
  const std::string body = std::move(request.body);
  ASSIGN_OR_RETURN(Form form, ReadForm(request.content_type, body));
  if (!form.contains("file")) return Invalid("`file` is missing");
  const std::string_view format = form.emplace("response_format", "json").first->second;
  if (format != "json" && format != "text") {
    return Invalid(R"(`response_format` must be "json" or "text", not )", Quote(format));
  }
  if (form["stream"] == "true") return Invalid("`stream` is not supported here; leave it out");
  wants_plain_text_ = format == "text";
  HttpRequest file = {.body = std::string(form["file"])};
  RETURN_IF_ERROR(file_.Read(file, limits).status());
  return std::string(form["model"]);
}

absl::StatusOr<HttpResponse> TranscriptionBody::Encode(std::string_view model,
                                                       const InferReply& reply) const {
  ASSIGN_OR_RETURN(HttpResponse response, file_.Encode(model, reply));
  if (!wants_plain_text_) return response;
  const auto json = nlohmann::json::parse(response.body, nullptr, /*allow_exceptions=*/false);
  if (!json.contains("text") || !json["text"].is_string()) {
    return absl::InternalError(absl::StrCat(model, ": its reply has no `text`"));
  }
  return HttpResponse{.body = json["text"].get<std::string>() + "\n",
                      .content_type = "text/plain; charset=utf-8"};
}

}  // namespace aotiserve
