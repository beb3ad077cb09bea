#include "server/http/http_port.h"

#include <arpa/inet.h>
#include <unistd.h>

#include <thread>

#include <absl/strings/str_cat.h>

#include "tests/unit/support.h"

namespace aotiserve {
namespace {

// Sends `count` requests at once, and counts their echoes that come back in order.
int Pipeline(int port, int count, bool stays) {
  const int fd = socket(AF_INET, SOCK_STREAM, 0);
  const sockaddr_in address = {AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}};
  EXPECT_EQ(connect(fd, reinterpret_cast<const sockaddr*>(&address), sizeof(address)), 0);
  std::string bytes;
  for (int i = 0; i < count; ++i) {
    absl::StrAppend(&bytes, "POST / HTTP/1.1\r\nContent-Length: 5\r\n",
                    i + 1 == count ? "Connection: close\r\n" : "", "\r\n<", 100 + i, ">");
  }
  EXPECT_EQ(write(fd, bytes.data(), bytes.size()), bytes.size());
  std::string replies;
  for (ssize_t got = 0; stays && (got = read(fd, bytes.data(), bytes.size())) > 0;) {
    replies.append(bytes, 0, got);
  }
  close(fd);
  int found = 0;
  for (size_t at = 0;
       (at = replies.find(absl::StrCat("<", 100 + found, ">"), at)) != std::string::npos;) {
    ++found;
  }
  return found;
}

TEST(HttpPort, AnswersInOrderFromAnyThreadWhileOtherClientsLeave) {
  EventLoop loop(3);
  EventLoop model(2);
  const auto budget =
      std::make_shared<Budget>(Limits(), [&](auto task) { loop.Post(std::move(task)); });
  const auto echo = [&](HttpRequest request, Respond respond) {
    const bool at_once = request.body[3] == '0';
    EventLoop::Task answer = [body = std::move(request.body),
                              respond = std::move(respond)]() mutable {
      respond({.body = body}).IgnoreError();
    };
    at_once ? answer() : model.Post(std::move(answer));
    return PendingCall();
  };
  const auto port = HttpPort::Open(
      std::make_shared<HttpService>(loop, nullptr, Limits(), absl::ZeroDuration(), budget, echo),
      {"127.0.0.1", 0, /*max_connections=*/100, /*descriptor_share=*/0.5});
  std::vector<std::jthread> clients;
  for (const bool stays : {true, false, true, false}) {
    clients.emplace_back([&, stays] {
      for (int i = 0; i < 5; ++i) EXPECT_EQ(Pipeline(port->port(), 500, stays), stays ? 500 : 0);
    });
  }
  clients.clear();
  port->Close(absl::Minutes(1));
  EXPECT_GE(port->CountResponses()[200], 5000);
}

}  // namespace
}  // namespace aotiserve
