// The ports: gRPC with its services, health and reflection; /metrics; and perhaps health alone.
#pragma once

#include <atomic>
#include <future>
#include <memory>
#include <string>

#include <absl/status/statusor.h>
#include <grpcpp/impl/service_type.h>
#include <grpcpp/server.h>
#include <prometheus/exposer.h>

#include "config/manifest.h"
#include "runtime/model/loader.h"

namespace aotiserve {

// A reply that starts on one of gRPC's own threads costs fewer switches between threads.
Dispatch OnGrpcThreads();

class Endpoints {
 public:
  // Starts alive and not ready. `registry` and `loader` must outlive this.
  static absl::StatusOr<std::unique_ptr<Endpoints>> Open(const ServerConfig& config,
                                                         bool model_control, Registry& registry,
                                                         Loader& loader);
  Endpoints(const Endpoints&) = delete;
  Endpoints& operator=(const Endpoints&) = delete;
  // Gives clients a few seconds to take their replies, then hangs up. Drain the registry first.
  ~Endpoints();

  // Ready only if kServing, and alive unless kLost. One caller at a time.
  void SetHealth(Health health);

  // Closes the gRPC port, and asks clients to take their next calls elsewhere. Calls go on.
  void SendClientsAway();

  // "host:port", with the port that the system chose for 0.
  const std::string& grpc_address() const { return grpc_address_; }
  const std::string& metrics_address() const { return metrics_address_; }
  const std::string& health_address() const { return health_address_; }

 private:
  Endpoints() = default;
  absl::Status OpenGrpc(const ServerConfig& config, Registry& registry, Loader* control);
  absl::Status OpenHealth(const ServerConfig& config);
  void PublishHealth();
  absl::Status OpenMetrics(const ServerConfig& config);

  std::atomic<Health> health_ = Health::kDown;
  std::unique_ptr<grpc::Service> native_;
  std::unique_ptr<grpc::Service> open_inference_;
  std::unique_ptr<grpc::Server> server_;
  std::unique_ptr<grpc::Server> health_server_;
  std::future<void> calls_over_;
  std::shared_ptr<prometheus::Collectable> metrics_;
  std::unique_ptr<prometheus::Exposer> exposer_;
  std::string grpc_address_;
  std::string metrics_address_;
  std::string health_address_;
};

}  // namespace aotiserve
