#include "server/grpc/ports.h"

#include <grpc/grpc.h>

#include <chrono>

#include <absl/status/status_macros.h>
#include <grpcpp/security/server_credentials.h>
#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>

#include "server/grpc/connection.h"
#include "server/grpc/health_service.h"
#include "server/grpc/native_service.h"
#include "server/grpc/open_inference_service.h"
#include "server/grpc/reflection.h"
#include "server/grpc/threads.h"
#include "server/net/listener.h"

namespace aotiserve {
namespace {

using Services = std::vector<std::unique_ptr<grpc::Service>>;

constexpr int kWindow = 4 << 20;  // How far a client may send ahead of what the server has read.

void Configure(const Limits& limits, absl::Duration max_connection_age,
               grpc::ServerBuilder& builder) {
  const auto set = [&](const char* name, int64_t value) {
    builder.AddChannelArgument(name, static_cast<int>(value));
  };
  builder.SetMaxReceiveMessageSize(limits.max_message_size);
  // At this limit clients wait in silence, so it leaves room for refusals and health checks.
  set(GRPC_ARG_MAX_CONCURRENT_STREAMS, 2 * limits.max_concurrent_streams + 100);
  set(GRPC_ARG_SERVER_HANDSHAKE_TIMEOUT_MS, absl::ToInt64Milliseconds(limits.stall_timeout));
  // gRPC's own tuning would also raise the size of frames, which the CallTracker has to buffer.
  set(GRPC_ARG_HTTP2_BDP_PROBE, 0);
  set(GRPC_ARG_HTTP2_STREAM_LOOKAHEAD_BYTES, kWindow);
  // Otherwise clients that shorten their keepalive are cut off with too_many_pings.
  set(GRPC_ARG_KEEPALIVE_PERMIT_WITHOUT_CALLS, 1);
  set(GRPC_ARG_HTTP2_MAX_PING_STRIKES, 0);
  if (max_connection_age > absl::ZeroDuration()) {
    set(GRPC_ARG_MAX_CONNECTION_AGE_MS, absl::ToInt64Milliseconds(max_connection_age));
  }
}

}  // namespace

// A gRPC server, and the listener that gives it its connections.
class GrpcPorts::Port {
 public:
  Port(const ServerConfig& config, Api& api, Services services, std::vector<std::string> names)
      : limits_(config.limits), health_(api), services_(std::move(services)) {
    GrpcLoop();
    names.emplace_back(grpc::health::v1::Health::service_full_name());
    std::ranges::move(MakeReflectionServices(std::move(names), api), std::back_inserter(services_));
    grpc::ServerBuilder builder;
    builder.experimental().AddPassiveListener(grpc::InsecureServerCredentials(), entrance_);
    for (const auto& service : services_) builder.RegisterService(service.get());
    builder.RegisterService(&health_);
    Configure(limits_, config.max_connection_age, builder);
    server_ = builder.BuildAndStart();
  }
  ~Port() {
    StopListening();
    server_->Shutdown(std::chrono::system_clock::now());
  }

  bool Listen(Listener::Options options, const std::shared_ptr<Budget>& budget) {
    budget_ = budget;
    listener_ = Listener::Open(GrpcLoop(), std::move(options), [this, budget](auto socket) {
      entrance_->AcceptConnectedEndpoint(MakeEndpoint(std::move(socket), budget, limits_))
          .IgnoreError();
    });
    return listener_ != nullptr;
  }
  void StopListening() {
    if (listener_ != nullptr) listener_->Close();
  }

  grpc::Server& server() { return *server_; }
  const Budget& budget() const { return *budget_; }
  HealthService& health() { return health_; }
  Listener& listener() { return *listener_; }

 private:
  const Limits limits_;
  HealthService health_;
  Services services_;
  std::unique_ptr<grpc::Server> server_;
  std::unique_ptr<grpc::experimental::PassiveListener> entrance_;
  std::shared_ptr<Listener> listener_;
  std::shared_ptr<Budget> budget_;
};

GrpcPorts::GrpcPorts() = default;

GrpcPorts::~GrpcPorts() = default;

absl::StatusOr<std::unique_ptr<GrpcPorts>> GrpcPorts::Open(const ServerConfig& config, Api& api,
                                                           const std::shared_ptr<Budget>& budget) {
  ASSIGN_OR_RETURN(const std::shared_ptr<Tls> tls, Tls::Load(config.tls, Tls::Protocol::kHttp2));
  std::unique_ptr<GrpcPorts> ports(new GrpcPorts);
  Services services;
  services.push_back(MakeNativeService(api));
  services.push_back(MakeOpenInferenceService(api));
  ports->main_ = std::make_unique<Port>(
      config, api, std::move(services),
      std::vector<std::string>(kInferenceServices.begin(), kInferenceServices.end()));
  const ServerConfig small = {.limits = {.max_message_size = 4096,
                                         .max_output_size = 1 << 20,
                                         .max_queue_bytes = 0,
                                         .max_concurrent_streams = 64,
                                         .max_connections = Listener::kFewConnections,
                                         .stall_timeout = config.limits.stall_timeout}};
  if (config.health_port) {
    ports->health_ = std::make_unique<Port>(small, api, Services(), std::vector<std::string>());
  }

  if (!ports->main_->Listen({config.host, config.grpc_port, config.limits.max_connections,
                             Listener::MainShare(config), tls, config.limits.stall_timeout},
                            budget)) {
    return config.CannotListen(config.grpc_port, "--grpc-port");
  }
  ports->grpc_address_ = config.Address(ports->main_->listener().port());
  if (!config.health_port) return ports;
  if (!ports->health_->Listen(
          {config.host, *config.health_port, Listener::kFewConnections, Listener::kSmallShare},
          std::make_shared<Budget>(small.limits, OnGrpcThreads()))) {
    return config.CannotListen(*config.health_port, "--health-port");
  }
  ports->health_address_ = config.Address(ports->health_->listener().port());
  return ports;
}

void GrpcPorts::SendClientsAway() {
  main_->StopListening();
  calls_over_ = std::async(std::launch::async, [this] {
    // gRPC cancels a call that arrives after its shutdown, so its clients hear first.
    const absl::Time end = MonotonicNow() + kLongestRoundTrip;
    while (SendAway(main_->budget()) > 0 && MonotonicNow() < end) {
      absl::SleepFor(absl::Milliseconds(5));
    }
    main_->server().Shutdown();
  });
}

void GrpcPorts::Close(absl::Duration patience) {
  if (!calls_over_.valid()) SendClientsAway();
  if (calls_over_.wait_for(absl::ToChronoNanoseconds(patience)) == std::future_status::timeout) {
    grpc_server_cancel_all_calls(main_->server().c_server());
  }
  calls_over_.wait();
  health_.reset();
}

int64_t GrpcPorts::CountConnections() const { return main_->listener().CountConnections(); }

void GrpcPorts::PublishHealth() {
  main_->health().Publish();
  if (health_ != nullptr) health_->health().Publish();
}

}  // namespace aotiserve
