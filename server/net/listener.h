// Accepts the connections of one port, and keeps their number within a limit.
#pragma once

#include <deque>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "server/net/socket.h"

namespace aotiserve {

// At the limit, an idle connection is closed to make room. If all are in
// use, the new one is. Thread-safe.
class Listener : public std::enable_shared_from_this<Listener> {
 public:
  struct Options {
    std::string host;
    int port = 0;
    int max_connections = 0;
    double descriptor_share = 0;  // Of the process's limit. The rest is for models and other ports.
    std::shared_ptr<Tls> tls;     // May be null.
    absl::Duration handshake_timeout;
  };
  using Accept = std::function<void(std::shared_ptr<Socket>)>;

  // For each port that takes requests.
  static double MainShare(const ServerConfig& config) { return config.http_port ? 0.3 : 0.5; }
  // The limits of a port that only monitors use.
  static constexpr int kFewConnections = 128;
  static constexpr double kSmallShare = 1.0 / 16;

  // Null if it cannot listen. `accept` runs on `loop`, which must outlive the listener.
  static std::shared_ptr<Listener> Open(EventLoop& loop, Options options, Accept accept);

  // Closes the port, but no connection. Once this returns, `accept` is neither running nor called.
  void Close();
  int port() const { return port_; }
  int64_t CountConnections();

 private:
  Listener(EventLoop& loop, Options options, Accept accept)
      : loop_(loop), options_(std::move(options)), accept_(std::move(accept)) {}

  void AcceptOne(EventLoop::Descriptor& address);
  void Admit(const std::shared_ptr<Socket>& socket) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  bool MakeRoom() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void ForgetClosed() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  EventLoop& loop_;
  const Options options_;
  int port_ = 0;

  Mutex mutex_;
  Accept accept_ ABSL_GUARDED_BY(mutex_);                                // Null once it is closed.
  std::deque<EventLoop::Descriptor> addresses_ ABSL_GUARDED_BY(mutex_);  // A name may have several.
  std::vector<std::weak_ptr<Socket>> sockets_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace aotiserve
