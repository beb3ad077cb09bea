#include "bench/http_callers.h"

#include <boost/asio/connect.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/write.hpp>
#include <boost/beast/core/flat_buffer.hpp>
#include <boost/beast/http.hpp>
#include <deque>
#include <sstream>

#include <absl/strings/numbers.h>

namespace aotiserve {
namespace {

namespace asio = boost::asio;
namespace http = boost::beast::http;
using asio::ip::tcp;
using boost::system::error_code;

constexpr std::string_view kJsonLength = "Inference-Header-Content-Length";

class Caller {
 public:
  Caller(asio::io_context& loop, const tcp::resolver::results_type& endpoints,
         const std::function<std::optional<HttpCall>()>& next)
      : socket_(loop), next_(next) {
    asio::connect(socket_, endpoints);
    socket_.set_option(tcp::no_delay(true));
    buffer_.reserve(64 << 10);  // Or Beast reads 512 bytes at a time.
  }

  void Send() {
    call_ = next_();
    if (!call_) return;
    asio::async_write(socket_, asio::buffer(call_->request), [this](error_code error, size_t) {
      if (error) return call_->done({});
      Receive();
    });
  }

 private:
  void Receive() {
    parser_.emplace().body_limit(boost::none);
    http::async_read(socket_, buffer_, *parser_, [this](error_code error, size_t) {
      if (error) return call_->done({});
      const auto done = std::move(call_->done);
      const http::response<http::string_body> response = parser_->release();
      Send();  // The server need not wait while this reply is checked.
      const std::string_view body = response.body();
      size_t split = 0;
      if (!absl::SimpleAtoi(response[kJsonLength], &split) || split > body.size()) {
        split = body.size();
      }
      done({static_cast<int>(response.result_int()), body.substr(0, split), body.substr(split)});
    });
  }

  asio::basic_stream_socket<tcp, asio::io_context::executor_type> socket_;
  const std::function<std::optional<HttpCall>()>& next_;
  std::optional<HttpCall> call_;
  boost::beast::flat_buffer buffer_;
  std::optional<http::response_parser<http::string_body>> parser_;
};

}  // namespace

std::string HttpPost(const std::string& target, const std::string& json,
                     const std::string& binary) {
  http::request<http::string_body> request(http::verb::post, target, 11, json + binary);
  request.set(http::field::host, "localhost");
  if (binary.empty()) request.set(http::field::content_type, "application/json");
  if (!binary.empty()) request.set(kJsonLength, std::to_string(json.size()));
  request.prepare_payload();
  std::ostringstream bytes;
  bytes << request;
  return bytes.str();
}

void RunHttpCallers(const std::string& address, int callers,
                    const std::function<std::optional<HttpCall>()>& next) {
  asio::io_context loop(1);
  const size_t colon = address.rfind(':');
  const auto endpoints =
      tcp::resolver(loop).resolve(address.substr(0, colon), address.substr(colon + 1));
  std::deque<Caller> all;
  for (int i = 0; i < callers; ++i) all.emplace_back(loop, endpoints, next);
  for (Caller& caller : all) caller.Send();
  loop.run();
}

}  // namespace aotiserve
