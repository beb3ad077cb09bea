#include "server/net/listener.h"

#include <arpa/inet.h>
#include <unistd.h>

#include <future>
#include <latch>
#include <semaphore>

#include "tests/unit/support.h"

namespace aotiserve {
namespace {

// The other end of a connection, which blocks.
class Client {
 public:
  explicit Client(int port) {
    const sockaddr_in address = {AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}};
    EXPECT_EQ(connect(fd_, reinterpret_cast<const sockaddr*>(&address), sizeof(address)), 0);
  }
  ~Client() { close(fd_); }

  void Send(std::string_view text) const { EXPECT_GT(write(fd_, text.data(), text.size()), 0); }
  std::string ReadToEnd() const {
    std::string all;
    std::array<char, 4096> chunk{};
    for (ssize_t got = 0; (got = read(fd_, chunk.data(), chunk.size())) > 0;) {
      all.append(chunk.data(), got);
    }
    return all;
  }

 private:
  const int fd_ = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
};

class ListenerTest : public testing::Test {
 protected:
  ~ListenerTest() override { listener->Close(); }

  std::shared_ptr<Socket> Accepted() {
    accepted_.acquire();
    return std::move(newest_);
  }

  EventLoop loop{2};
  const std::shared_ptr<Listener> listener =
      Listener::Open(loop, {"127.0.0.1", 0, /*max_connections=*/2, 0.5}, [this](auto socket) {
        newest_ = std::move(socket);
        accepted_.release();
      });

 private:
  std::shared_ptr<Socket> newest_;
  std::binary_semaphore accepted_{0};
};

TEST_F(ListenerTest, CarriesAWriteThatIsLargerThanTheSystemsBuffers) {
  const Client client(listener->port());
  const std::shared_ptr<Socket> socket = Accepted();
  std::string text;
  for (int i = 0; text.size() < 20'000'000; ++i) text += std::to_string(i);
  std::vector<std::string_view> parts = {""};
  for (size_t at = 0; at < text.size(); at += 7001) {
    parts.push_back(std::string_view(text).substr(at, 7001));
  }
  socket->Read([&](std::string_view bytes) {
    EXPECT_EQ(bytes, "?");
    const auto close = [socket](bool /*sent*/) { socket->Close(); };
    if (socket->Write(parts, close)) close(true);
  });
  client.Send("?");
  EXPECT_TRUE(client.ReadToEnd() == text);
}

TEST_F(ListenerTest, ClosesTheIdlestConnectionForANewOneAndNeverOneInUse) {
  const Client busy(listener->port());
  const std::shared_ptr<Socket> first = Accepted();
  first->Touch(MonotonicNow() + absl::Hours(1));
  const Client silent(listener->port());
  const std::shared_ptr<Socket> second = Accepted();
  std::promise<std::string> last_read;
  second->Read([&](std::string_view bytes) { last_read.set_value(std::string(bytes)); });

  const Client newcomer(listener->port());
  const std::shared_ptr<Socket> third = Accepted();
  EXPECT_EQ(silent.ReadToEnd() + last_read.get_future().get(), "");
  third->Touch(MonotonicNow() + absl::Hours(1));
  EXPECT_EQ(Client(listener->port()).ReadToEnd(), "");
  EXPECT_FALSE(first->closed() || third->closed());
  EXPECT_EQ(listener->CountConnections(), 2);
}

TEST_F(ListenerTest, SparesAQuietStreamForAsLongAsThereIsAConnectionThatWasNeverUsed) {
  const Client quiet(listener->port());
  const std::shared_ptr<Socket> stream = Accepted();
  stream->Touch(MonotonicNow() - absl::Hours(1));
  stream->SetHasOpenCalls(true);
  std::deque<Client> flood;
  std::vector<std::shared_ptr<Socket>> sockets;
  for (int i = 0; i < 5; ++i) {
    flood.emplace_back(listener->port());
    sockets.push_back(Accepted());
  }
  EXPECT_FALSE(stream->closed());
}

TEST_F(ListenerTest, SharesItsPortWithNoOther) {
  EXPECT_EQ(Listener::Open(loop, {"127.0.0.1", listener->port()}, nullptr), nullptr);
}

TEST(EventLoop, LetsOtherWorkInBetweenTasksThatKeepPostingEachOther) {
  std::latch over(1);
  bool stop = false;
  std::function<void()> again;
  EventLoop loop(1);
  again = [&] { stop ? over.count_down() : loop.Post(again); };
  loop.Post(again);
  loop.PostAfter(std::chrono::milliseconds(5), [&] { stop = true; });
  over.wait();
  EXPECT_TRUE(stop);
}

TEST(EventLoop, RunsWhatATaskPostsNextAndTimersInOrderUnlessTheyAreCancelled) {
  std::string order;
  std::latch over(1);
  EventLoop loop(1);
  loop.Post([&] {
    const auto never = loop.PostAfter(std::chrono::nanoseconds::max(), [] { FAIL(); });
    const auto cancelled = loop.PostAfter(std::chrono::milliseconds(0), [] { FAIL(); });
    const auto first = loop.PostAfter(std::chrono::milliseconds(1), [&] { order += "c"; });
    loop.PostAfter(std::chrono::milliseconds(2), [&, never, first] {
      EXPECT_TRUE(loop.Cancel(never) && !loop.Cancel(first));
      over.count_down();
    });
    EXPECT_TRUE(loop.Cancel(cancelled));
    loop.PostLast([&] { order += "b"; });
    loop.Post([&] { order += "a"; });
  });
  over.wait();
  EXPECT_THAT(order, testing::AnyOf("abc", "acb"));
}

}  // namespace
}  // namespace aotiserve
