// The gRPC port, with its services, health and reflection, and the optional port for health alone.
#pragma once

#include <future>
#include <memory>
#include <string>

#include "server/api/api.h"

namespace aotiserve {

class GrpcPorts {
 public:
  // `api` must outlive this. The calls on the main port are charged to `budget`.
  static absl::StatusOr<std::unique_ptr<GrpcPorts>> Open(const ServerConfig& config, Api& api,
                                                         const std::shared_ptr<Budget>& budget);
  ~GrpcPorts();

  // Call this when the API's health has changed. One caller at a time.
  void PublishHealth();
  // Closes the main port, and asks clients to take their next calls elsewhere. Open calls go on.
  void SendClientsAway();
  // Gives clients `patience` to take their replies, then hangs up. Drain the registry first.
  void Close(absl::Duration patience);

  // "host:port", with the port that the system chose for 0.
  const std::string& grpc_address() const { return grpc_address_; }
  const std::string& health_address() const { return health_address_; }
  int64_t CountConnections() const;  // Of the main port. Thread-safe.

 private:
  class Port;

  GrpcPorts();

  std::unique_ptr<Port> main_;
  std::unique_ptr<Port> health_;  // Kubernetes's gRPC probes cannot speak TLS.
  std::future<void> calls_over_;
  std::string grpc_address_;
  std::string health_address_;
};

}  // namespace aotiserve
