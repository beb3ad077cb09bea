#include "server/http/wire.h"

#include <boost/beast/http/parser.hpp>
#include <boost/beast/http/rfc7230.hpp>
#include <boost/beast/http/string_body.hpp>

#include <absl/strings/match.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_split.h>
#include <absl/strings/strip.h>

#include "config/text.h"
#include "runtime/telemetry/log.h"
#include "server/http/compression.h"

namespace aotiserve {
namespace {

namespace http = boost::beast::http;

// A larger response would keep a shared thread for too long.
constexpr size_t kMostBytesCompressed = 8 << 20;

std::string_view ChooseCoding(std::string_view accepted) {
  std::string_view chosen;
  for (const auto& [name, options] : http::ext_list(accepted)) {
    double weight = 1;
    for (const auto& [key, value] : options) {
      if (key == "q" && !absl::SimpleAtod(value, &weight)) weight = 0;
    }
    if (weight > 0 && absl::EqualsIgnoreCase(name, "gzip")) return "gzip";
    if (weight > 0 && absl::EqualsIgnoreCase(name, "deflate")) chosen = "deflate";
  }
  return chosen;
}

bool IsAmong(std::string_view word, std::initializer_list<std::string_view> words) {
  return std::ranges::any_of(words, [&](auto one) { return absl::EqualsIgnoreCase(word, one); });
}

// Formatting takes longer than the rest of a response's head, so it happens once a second.
std::string_view DateNow() {
  thread_local std::pair<time_t, std::string> last;
  if (const time_t now = time(nullptr); now != last.first) {
    last = {now, absl::FormatTime("%a, %d %b %Y %H:%M:%S GMT", absl::FromTimeT(now),
                                  absl::UTCTimeZone())};
  }
  return last.second;
}

}  // namespace

struct RequestParser::State {
  std::string_view Header(auto name) const { return parser.get()[name]; }

  std::optional<HttpResponse> Explain(boost::system::error_code error) const {
    if (error == http::error::body_limit) {
      return ErrorResponse(
          TooLarge(absl::StrCat("the request is larger than max_message_size of ", max_body)));
    }
    if (error == http::error::header_limit) {
      return ErrorResponse(431, absl::StrCat("the headers are over ", kLongestHead, " bytes"));
    }
    return ErrorResponse(400, absl::StrCat("the request is not valid HTTP/1.1: ", error.message()));
  }

  // The caller's, or else a new one.
  const std::string& Id() {
    constexpr size_t kLongestId = 200;
    if (id.empty()) id = Header("X-Request-Id").substr(0, kLongestId);
    if (id.empty()) id = NewRequestId();
    return id;
  }

  std::optional<HttpResponse> CheckHead() const {
    // A proxy might see the body end elsewhere.
    const size_t transfer_codings = parser.get().count(http::field::transfer_encoding);
    if (transfer_codings > 1 ||
        (transfer_codings == 1 && !IsAmong(Header(http::field::transfer_encoding), {"chunked"}))) {
      return ErrorResponse(400, "the only Transfer-Encoding is chunked");
    }
    const std::string_view coding = Header(http::field::content_encoding);
    if (IsAmong(coding, {"", "identity", "gzip", "deflate"})) return std::nullopt;
    return ErrorResponse(415, absl::StrCat("the Content-Encoding ", Quote(coding),
                                           " is not supported; send gzip, deflate or none"));
  }

  size_t max_body;
  http::request_parser<http::string_body> parser;
  std::string id;
};

RequestParser::RequestParser(size_t max_body) : state_(new State{max_body}) {
  state_->parser.header_limit(kLongestHead);
  state_->parser.body_limit(max_body);
}

RequestParser::~RequestParser() = default;

std::optional<HttpResponse> RequestParser::Feed(std::string_view& bytes) {
  auto& parser = state_->parser;
  const bool had_head = has_head();
  if (had_head && parser.content_length()) parser.get().body().reserve(BodyMemory() + kBodyPadding);
  boost::system::error_code error;
  while (!error && !bytes.empty() && has_head() == had_head && !is_done()) {
    bytes.remove_prefix(parser.put(boost::asio::buffer(bytes), error));
  }
  if (error == http::error::need_more) {
    error = bytes.size() > kLongestHead ? http::error::header_limit : boost::system::error_code();
  }
  if (error) return state_->Explain(error);
  return has_head() && !had_head ? state_->CheckHead() : std::nullopt;
}

bool RequestParser::has_head() const { return state_->parser.is_header_done(); }

bool RequestParser::is_done() const { return state_->parser.is_done(); }

int64_t RequestParser::BodyMemory() const {
  const auto& parser = state_->parser;
  return static_cast<int64_t>(parser.content_length().value_or(parser.get().body().capacity()));
}

bool RequestParser::ExpectsContinue() const {
  return IsAmong(state_->Header(http::field::expect), {"100-continue"});
}

bool RequestParser::IsCompressed() const {
  return IsAmong(state_->Header(http::field::content_encoding), {"gzip", "deflate"});
}

ResponseStyle RequestParser::style() const {
  return {state_->parser.keep_alive(), state_->parser.get().method() == http::verb::head,
          ChooseCoding(state_->Header(http::field::accept_encoding)), state_->Id()};
}

std::string_view RequestParser::Header(std::string_view name) const {
  const auto [first, end] = state_->parser.get().equal_range(name);
  return first == end ? std::string_view() : std::string_view(std::prev(end)->value());
}

HttpRequest RequestParser::Head() const {
  using enum HttpRequest::Method;
  const http::request<http::string_body>& message = state_->parser.get();
  const bool gets = message.method() == http::verb::get || message.method() == http::verb::head;
  const HttpRequest::Method otherwise = message.method() == http::verb::post ? kPost : kOther;
  std::string_view local = message.target();
  if (absl::ConsumePrefix(&local, "http://") || absl::ConsumePrefix(&local, "https://")) {
    local.remove_prefix(std::min(local.find('/'), local.size()));  // As some proxies send it.
  }
  std::pair<std::string, std::string> target = absl::StrSplit(local, absl::MaxSplits('?', 1));
  return {gets ? kGet : otherwise,
          std::move(target.first),
          std::move(target.second),
          std::string(state_->Header(http::field::host)),
          std::string(state_->Header(http::field::origin)),
          std::string(state_->Header("traceparent")),
          std::string(state_->Header("Inference-Header-Content-Length")),
          /*body=*/"",
          std::string(state_->Header(http::field::authorization)),
          state_->Id(),
          std::string(state_->Header(http::field::content_type)),
          std::string(state_->Header("X-Routing-Key"))};
}

HttpRequest RequestParser::Take() {
  HttpRequest request = Head();
  request.body = std::move(state_->parser.get().body());
  return request;
}

std::string PrepareResponse(HttpResponse& response, const ResponseStyle& style) {
  const std::string_view reason = http::obsolete_reason(http::int_to_status(response.status));
  std::string head = absl::StrCat("HTTP/1.1 ", response.status, " ", reason, "\r\n");
  const auto add = [&](std::string_view name, const auto& value) {
    absl::StrAppend(&head, name, ": ", value, "\r\n");
  };
  add("Date", DateNow());
  add("X-Request-Id", style.id.empty() ? NewRequestId() : style.id);
  if (response.receipt.version != 0) {
    add("X-Model-Version", response.receipt.version);
    add("Server-Timing", response.receipt.ServerTiming());
  }
  if (!response.content_security_policy.empty()) {
    add("Content-Security-Policy", response.content_security_policy);
  }
  // Some clients read an error without decompressing it.
  const bool may_compress = response.status == 200 && response.body.size() <= kMostBytesCompressed;
  if (may_compress) add("Vary", "Accept-Encoding");
  if (may_compress && !style.coding.empty()) {
    response.body = Deflate(response.body, style.coding);
    add("Content-Encoding", style.coding);
  }
  add("Content-Type", response.content_type);
  add("Content-Length", response.body.size());
  add("Connection", style.keep_alive ? "keep-alive" : "close");
  if (response.json_length) add("Inference-Header-Content-Length", *response.json_length);
  if (!response.allowed_method.empty()) add("Allow", response.allowed_method);
  if (response.status == 401) add("WWW-Authenticate", "Bearer");
  if (response.status == 429 || response.status == 503) add("Retry-After", 1);
  if (style.head_only) response.body.clear();
  return head += "\r\n";
}

}  // namespace aotiserve
