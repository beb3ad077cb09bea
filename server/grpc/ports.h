// The gRPC port, with its services, health and reflection, and the optional port for health alone.
#pragma once

#include <future>
#include <memory>
#include <string>

#include "server/api/api.h"

namespace grpc {
class Server;
class ServerCredentials;
class Service;
}  // namespace grpc

namespace aotiserve {

// Plain text if `tls` names no file. The files are read again as they change.
absl::StatusOr<std::shared_ptr<grpc::ServerCredentials>> MakeCredentials(const TlsConfig& tls);

// A reply that starts on one of gRPC's own threads costs fewer switches between threads.
Dispatch OnGrpcThreads();

class GrpcPorts {
 public:
  // `api` must outlive this.
  static absl::StatusOr<std::unique_ptr<GrpcPorts>> Open(const ServerConfig& config, Api& api);
  // Gives clients a few seconds to take their replies, then hangs up. Drain the registry first.
  ~GrpcPorts();

  // Call this when the API's health has changed. One caller at a time.
  void PublishHealth();
  // Closes the main port, and asks clients to take their next calls elsewhere. Open calls go on.
  void SendClientsAway();

  // "host:port", with the port that the system chose for 0.
  const std::string& grpc_address() const { return grpc_address_; }
  const std::string& health_address() const { return health_address_; }

 private:
  explicit GrpcPorts(Api& api);
  absl::Status OpenGrpc(const ServerConfig& config);
  absl::Status OpenHealth(const ServerConfig& config);

  Api& api_;
  const std::unique_ptr<grpc::Service> native_;
  const std::unique_ptr<grpc::Service> open_inference_;
  std::unique_ptr<grpc::Server> server_;
  std::unique_ptr<grpc::Server> health_server_;
  std::future<void> calls_over_;
  std::string grpc_address_;
  std::string health_address_;
};

}  // namespace aotiserve
