#include "server/http/http_port.h"

#include <absl/time/clock.h>

namespace aotiserve {

std::shared_ptr<HttpPort> HttpPort::Open(std::shared_ptr<HttpService> service,
                                         Listener::Options options) {
  std::shared_ptr<HttpPort> port(new HttpPort(std::move(service)));
  const auto accept = [port](std::shared_ptr<Socket> socket) {
    const auto connection = std::make_shared<HttpConnection>(port->service_, std::move(socket));
    connection->Start();
    const MutexLock lock(port->mutex_);
    port->connections_.push_back(connection);
  };
  const std::shared_ptr<Listener> listener =
      Listener::Open(port->service_->loop, std::move(options), accept);
  if (listener == nullptr) return nullptr;
  port->listener_ = listener;
  port->port_ = listener->port();
  port->TickLater();
  return port;
}

std::vector<std::shared_ptr<HttpConnection>> HttpPort::Connections() {
  std::vector<std::shared_ptr<HttpConnection>> alive;
  const MutexLock lock(mutex_);
  std::erase_if(connections_, [&](const std::weak_ptr<HttpConnection>& known) {
    const std::shared_ptr<HttpConnection> connection = known.lock();
    if (connection != nullptr) alive.push_back(connection);
    return connection == nullptr;
  });
  return alive;
}

void HttpPort::TickLater() {
  service_->loop.PostAfter(absl::ToChronoNanoseconds(Pace::kTick), [known = weak_from_this()] {
    const std::shared_ptr<HttpPort> port = known.lock();
    if (port == nullptr) return;
    for (const auto& connection : port->Connections()) connection->Tick();
    port->TickLater();
  });
}

void HttpPort::SendClientsAway() {
  service_->sends_clients_away = true;
  if (const std::shared_ptr<Listener> listener = listener_.lock()) listener->Close();
}

void HttpPort::Close(absl::Duration patience) {
  SendClientsAway();
  const absl::Time end = MonotonicNow() + patience;
  for (auto open = Connections(); !open.empty(); open = Connections()) {
    for (const auto& connection : std::exchange(open, {})) {
      MonotonicNow() < end ? connection->CloseIfIdle() : connection->Close();
    }
    absl::SleepFor(absl::Milliseconds(5));
  }
}

int64_t HttpPort::CountConnections() { return std::ssize(Connections()); }

std::map<int, int64_t> HttpPort::CountResponses() const {
  // A counter that first appears at 1 hides that event from rate().
  std::map<int, int64_t> counts;
  for (const int status : {200, 400, 404, 413, 429, 500, 503, 504}) counts[status] = 0;
  for (int status = 0; status < std::ssize(service_->responses); ++status) {
    if (const int64_t count = service_->responses[status]) counts[status] = count;
  }
  return counts;
}

}  // namespace aotiserve
