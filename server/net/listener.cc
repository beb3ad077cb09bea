#include "server/net/listener.h"

#include <linux/filter.h>
#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/resource.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <climits>

#include <absl/log/log.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/strip.h>

#include "runtime/telemetry/log.h"

namespace aotiserve {
namespace {

constexpr absl::Duration kInUse = absl::Seconds(1);
constexpr std::chrono::milliseconds kPauseAfterError(50);

void SetOption(int fd, int level, int name, int value) {
  setsockopt(fd, level, name, &value, sizeof(value));
}

// Listens on each address of `host` that it can, and replaces a `port` of 0 with the one chosen.
std::vector<int> ListenOn(const std::string& host, int& port) {
  const addrinfo hints = {.ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (getaddrinfo(host.c_str(), nullptr, &hints, &found) != 0) return {};
  std::vector<int> listening;
  for (addrinfo* one = found; one != nullptr; one = one->ai_next) {
    // The port has the same place in the addresses of both versions of IP.
    in_port_t& its_port = reinterpret_cast<sockaddr_in*>(one->ai_addr)->sin_port;
    its_port = htons(port);
    const int fd = socket(one->ai_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    SetOption(fd, SOL_SOCKET, SO_REUSEADDR, 1);
    SetOption(fd, IPPROTO_IPV6, IPV6_V6ONLY, 0);
    SetOption(fd, IPPROTO_TCP, TCP_NODELAY, 1);  // Its connections inherit this.
    if (bind(fd, one->ai_addr, one->ai_addrlen) != 0 || listen(fd, INT_MAX) != 0) {
      close(fd);
      continue;
    }
    getsockname(fd, one->ai_addr, &one->ai_addrlen);
    port = ntohs(its_port);
    listening.push_back(fd);
  }
  freeaddrinfo(found);
  return listening;
}

// Drops each first packet of a connection. Its client tries again, and is then refused.
void IgnoreNewConnections(int fd) {
  constexpr int kFlagsAt = 13;
  std::array<sock_filter, 4> code = {{BPF_STMT(BPF_LD | BPF_B | BPF_ABS, kFlagsAt),
                                      BPF_JUMP(BPF_JMP | BPF_JSET | BPF_K, TH_SYN, 0, 1),
                                      BPF_STMT(BPF_RET | BPF_K, 0),
                                      BPF_STMT(BPF_RET | BPF_K, UINT32_MAX)}};
  const sock_fprog program = {code.size(), code.data()};
  setsockopt(fd, SOL_SOCKET, SO_ATTACH_FILTER, &program, sizeof(program));
}

// From the least harm in closing it to the most.
enum class Worth : uint8_t { kSilent, kIdle, kJustOpened, kHasQuietCalls, kBusy };

Worth WorthOf(const Socket& socket, absl::Time now) {
  const bool recent = now - socket.idle_since() < kInUse;
  if (!socket.was_used()) return recent ? Worth::kJustOpened : Worth::kSilent;
  if (recent) return Worth::kBusy;
  return socket.has_open_calls() ? Worth::kHasQuietCalls : Worth::kIdle;
}

void Warn(const std::string& topic, std::string_view detail = "") {
  if (const std::optional<std::string> note = AdmitLine(topic)) {
    LOG(WARNING) << topic << detail << *note;
  }
}

}  // namespace

std::shared_ptr<Listener> Listener::Open(EventLoop& loop, Options options, Accept accept) {
  const std::string host(absl::StripSuffix(absl::StripPrefix(options.host, "["), "]"));
  int port = options.port;
  // Either wildcard stands for both versions of IP, where the machine has them.
  const bool is_wildcard = host == "0.0.0.0" || host == "::";
  std::vector<int> listening = ListenOn(is_wildcard ? "::" : host, port);
  if (is_wildcard && listening.empty()) listening = ListenOn("0.0.0.0", port);
  if (listening.empty()) return nullptr;

  std::shared_ptr<Listener> listener(new Listener(loop, std::move(options), std::move(accept)));
  listener->port_ = port;
  const MutexLock lock(listener->mutex_);
  for (const int fd : listening) {
    EventLoop::Descriptor& address = listener->addresses_.emplace_back(loop, fd);
    address.WhenReadable([listener, &address] { listener->AcceptOne(address); });
  }
  return listener;
}

void Listener::Close() {
  const MutexLock lock(mutex_);
  // A client whose connection waits to be accepted may have sent a request, and would get a reset.
  for (EventLoop::Descriptor& address : addresses_) {
    if (!accept_) break;
    IgnoreNewConnections(address.get());
    for (int fd = 0;
         (fd = accept4(address.get(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC)) >= 0;) {
      Admit(std::make_shared<Socket>(loop_, fd));
    }
  }
  accept_ = nullptr;
  for (EventLoop::Descriptor& address : addresses_) address.Close();
}

int64_t Listener::CountConnections() {
  const MutexLock lock(mutex_);
  ForgetClosed();
  return std::ssize(sockets_);
}

void Listener::AcceptOne(EventLoop::Descriptor& address) {
  const MutexLock lock(mutex_);
  if (!accept_) return;
  const auto again = [self = shared_from_this(), &address] { self->AcceptOne(address); };
  const int fd = accept4(address.get(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC);
  if (fd < 0 && errno != EAGAIN && errno != ECONNABORTED) {
    Warn("cannot accept a connection: ", std::generic_category().message(errno));
    loop_.PostAfter(kPauseAfterError, again);
    return;
  }
  if (fd >= 0 && MakeRoom()) {
    Admit(std::make_shared<Socket>(loop_, fd));
  } else if (fd >= 0) {
    close(fd);
  }
  address.WhenReadable(again);
}

void Listener::Admit(const std::shared_ptr<Socket>& socket) {
  sockets_.push_back(socket);
  if (options_.tls == nullptr) return accept_(socket);
  const EventLoop::TimerId timer = loop_.PostAfter(
      absl::ToChronoNanoseconds(options_.handshake_timeout), [socket] { socket->Close(); });
  socket->StartTls(*options_.tls,
                   [self = shared_from_this(), socket, timer](const absl::Status& done) {
                     self->loop_.Cancel(timer);
                     if (!done.ok()) return Warn("a TLS handshake failed: ", done.message());
                     const MutexLock lock(self->mutex_);
                     if (self->accept_) self->accept_(socket);
                   });
}

bool Listener::MakeRoom() {
  rlimit descriptors{};
  getrlimit(RLIMIT_NOFILE, &descriptors);
  const auto most = static_cast<size_t>(
      std::min<double>(options_.max_connections,
                       static_cast<double>(descriptors.rlim_cur) * options_.descriptor_share));
  if (sockets_.size() >= std::min(most, sockets_.capacity())) ForgetClosed();
  if (sockets_.size() < most) return true;

  std::shared_ptr<Socket> idlest;
  std::pair least(Worth::kBusy, absl::InfinitePast());
  const absl::Time now = MonotonicNow();
  for (const std::weak_ptr<Socket>& known : sockets_) {
    std::shared_ptr<Socket> socket = known.lock();
    if (socket == nullptr) return true;
    if (const std::pair worth(WorthOf(*socket, now), socket->idle_since()); worth < least) {
      least = worth;
      idlest = std::move(socket);
    }
  }
  Warn(absl::StrCat("port ", port_, " is at its limit of connections"),
       absl::StrCat(" (", most, "), so ",
                    idlest ? "an idle one is closed" : "a new one is refused"));
  if (idlest) idlest->Close();
  return idlest != nullptr;
}

void Listener::ForgetClosed() {
  std::erase_if(sockets_, [](const std::weak_ptr<Socket>& known) {
    const std::shared_ptr<Socket> socket = known.lock();
    return socket == nullptr || socket->closed();
  });
}

}  // namespace aotiserve
