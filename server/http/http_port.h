// A port that speaks HTTP/1.1, and gives its requests to one handler.
#pragma once

#include <map>
#include <memory>
#include <vector>

#include "server/http/connection.h"
#include "server/net/listener.h"

namespace aotiserve {

// The service's loop owns the listener and the connections, so ending it ends them. Thread-safe.
class HttpPort : public std::enable_shared_from_this<HttpPort> {
 public:
  // Null if it cannot listen.
  static std::shared_ptr<HttpPort> Open(std::shared_ptr<HttpService> service,
                                        Listener::Options options);

  // Closes the port, and each connection after its next response.
  void SendClientsAway();
  // Gives clients `patience` to finish, and then hangs up. The handler is not in use afterwards, so
  // it must be answering its requests meanwhile.
  void Close(absl::Duration patience);

  int port() const { return port_; }
  int64_t CountConnections();
  std::map<int, int64_t> CountResponses() const;  // By status.

 private:
  explicit HttpPort(std::shared_ptr<HttpService> service) : service_(std::move(service)) {}

  std::vector<std::shared_ptr<HttpConnection>> Connections();
  void TickLater();

  const std::shared_ptr<HttpService> service_;
  std::weak_ptr<Listener> listener_;
  int port_ = 0;
  Mutex mutex_;
  std::vector<std::weak_ptr<HttpConnection>> connections_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace aotiserve
