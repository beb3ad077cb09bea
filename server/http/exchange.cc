#include "server/http/exchange.h"

#include <zlib.h>

#include <boost/beast/http/empty_body.hpp>
#include <boost/beast/http/parser.hpp>
#include <boost/beast/http/rfc7230.hpp>
#include <boost/beast/http/write.hpp>
#include <sstream>

namespace aotiserve {
namespace {

namespace http = boost::beast::http;

std::string Gzip(std::string& text) {
  constexpr int kGzipWindow = MAX_WBITS + 16;
  z_stream stream = {.next_in = reinterpret_cast<Bytef*>(text.data()),
                     .avail_in = static_cast<uInt>(text.size())};
  if (deflateInit2(&stream, Z_BEST_SPEED, Z_DEFLATED, kGzipWindow, MAX_MEM_LEVEL,
                   Z_DEFAULT_STRATEGY) != Z_OK) {
    throw std::bad_alloc();
  }
  std::string packed(deflateBound(&stream, text.size()), '\0');
  stream.next_out = reinterpret_cast<Bytef*>(packed.data());
  stream.avail_out = packed.size();
  deflate(&stream, Z_FINISH);
  deflateEnd(&stream);
  return packed.substr(0, stream.total_out);
}

// Its pending read or write keeps it alive.
class Exchange : public std::enable_shared_from_this<Exchange> {
 public:
  Exchange(std::shared_ptr<Socket> socket, std::function<Page(std::string_view)> make)
      : socket_(std::move(socket)), make_(std::move(make)) {}

  void Read() {
    socket_->Read([self = shared_from_this()](std::string_view bytes) { self->OnRead(bytes); });
  }

 private:
  // The parser refuses a head of over 8 KiB.
  void OnRead(std::string_view bytes) {
    if (bytes.empty()) return;
    unparsed_ += bytes;
    boost::system::error_code error;
    unparsed_.erase(0, parser_.put(boost::asio::buffer(unparsed_), error));
    if (error && error != http::error::need_more) {
      return Send({400, "text/plain", error.message() + "\n"});
    }
    if (!parser_.is_header_done()) {
      return Read();
    }

    socket_->Touch();
    const http::verb method = parser_.get().method();
    if (method != http::verb::get && method != http::verb::head) {
      return Send({405, "text/plain", "only GET is served here\n"});
    }
    const std::string_view target = parser_.get().target();
    Send(make_(target.substr(0, target.find('?'))));
  }

  void Send(Page page) {
    const http::request<http::empty_body>& request = parser_.get();
    http::response_header<> head;
    head.result(page.status);
    head.set(http::field::connection, "close");
    head.set(http::field::content_type, page.content_type);
    if (http::ext_list(request[http::field::accept_encoding]).exists("gzip")) {
      head.set(http::field::content_encoding, "gzip");
      page.body = Gzip(page.body);
    }
    head.set(http::field::content_length, std::to_string(page.body.size()));
    response_ = (std::ostringstream() << head).str();
    if (request.method() != http::verb::head) response_ += page.body;
    socket_->Write({response_}, [self = shared_from_this()](bool /*sent*/) {});
  }

  const std::shared_ptr<Socket> socket_;
  const std::function<Page(std::string_view)> make_;
  std::string unparsed_;
  http::request_parser<http::empty_body> parser_;
  std::string response_;
};

}  // namespace

void ServeOnePage(EventLoop& loop, std::shared_ptr<Socket> socket, absl::Duration time_limit,
                  std::function<Page(std::string_view)> make) {
  loop.PostAfter(absl::ToChronoNanoseconds(time_limit), [known = std::weak_ptr(socket)] {
    if (const std::shared_ptr<Socket> open = known.lock()) open->Close();
  });
  std::make_shared<Exchange>(std::move(socket), std::move(make))->Read();
}

}  // namespace aotiserve
