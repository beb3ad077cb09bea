// HTTP/1.1's bytes: a request's, as they arrive, and a response's head. It does no I/O.
#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "server/http/message.h"

namespace aotiserve {

// What a request says about the form of its response.
struct ResponseStyle {
  bool keep_alive = false;
  bool head_only = false;
  std::string_view coding;  // "gzip", "deflate", or empty.
  std::string id;           // The request's.
};

// Reads one request. The body takes no memory until Feed is called after the head is done.
class RequestParser {
 public:
  static constexpr size_t kLongestHead = 16 << 10;

  explicit RequestParser(size_t max_body);
  ~RequestParser();

  // Takes what it can from the front of `bytes`, and stops at the end of the head and of the body.
  // Offer the rest again, with more after it. It gives the response to a bad request.
  std::optional<HttpResponse> Feed(std::string_view& bytes);
  bool has_head() const;
  bool is_done() const;

  // These need the head.
  int64_t BodyMemory() const;  // The declared size, or what a chunked body has taken so far.
  bool ExpectsContinue() const;
  bool IsCompressed() const;
  ResponseStyle style() const;
  std::string_view Header(std::string_view name) const;  // Its last value, or nothing.
  HttpRequest Head() const;
  HttpRequest Take();  // With the body, which is still compressed.

 private:
  struct State;
  const std::unique_ptr<State> state_;
};

// Compresses the body if `style` says so, and gives the status line and the headers.
std::string PrepareResponse(HttpResponse& response, const ResponseStyle& style);

}  // namespace aotiserve
