// What an HTTP connection and its handler give each other.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "server/api/calls.h"

namespace aotiserve {

// The JSON parser may read this far past the end of a body.
inline constexpr size_t kBodyPadding = 64;

// A header that was not sent is empty.
struct HttpRequest {
  enum class Method : uint8_t { kGet, kPost, kOther };  // HEAD counts as GET.

  Method method = Method::kOther;
  std::string path;  // Both are still percent-encoded.
  std::string query;
  std::string host;
  std::string origin;
  std::string traceparent;
  std::string json_length;  // Inference-Header-Content-Length.
  std::string body;         // Decompressed.
  std::string authorization;
  std::string id;  // X-Request-Id.
  std::string content_type;
  std::string routing_key;
  std::shared_ptr<Budget::Call> budget;
  const Dispatch* slow_threads = nullptr;  // For work that would hold up a network thread.
};

struct HttpResponse {
  int status = 200;
  std::string body;
  std::string_view content_type = "application/json";
  std::optional<size_t> json_length;  // If tensors follow the JSON.
  std::string_view allowed_method;    // With 405.
  std::optional<Budget::Results> room;
  Receipt receipt;
  std::string_view content_security_policy;
};

int HttpStatusOf(const absl::Status& why);

// {"error": "..."}, with the HTTP status for that kind of failure, or with the given one.
HttpResponse ErrorResponse(const absl::Status& why);
HttpResponse ErrorResponse(int status, std::string_view message);

// Call it once, on any thread. It gives an error if the client will not get that response.
using Respond = absl::AnyInvocable<absl::Status(HttpResponse)>;

// It runs on a network thread, and must not block. What it gives is cancelled if the client leaves.
using HttpHandler = std::function<PendingCall(HttpRequest, Respond)>;

// Sees a request before its body is read or counted. It refuses it, or sets `caller`, which starts
// as the connection's. It must not block.
class RequestParser;
using HttpGate = std::function<std::optional<HttpResponse>(const RequestParser&, Caller& caller)>;

// `text` with each %XX replaced by its byte, and the reverse for all but letters, digits and -._~
std::string PercentDecode(std::string_view text);
std::string PercentEncode(std::string_view text);

}  // namespace aotiserve
