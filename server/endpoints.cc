#include "server/endpoints.h"

#include <grpc/event_engine/event_engine.h>
#include <grpc/grpc.h>

#include <chrono>

#include <absl/status/status_macros.h>
#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>
#include <grpcpp/ext/proto_server_reflection_plugin.h>
#include <grpcpp/health_check_service_interface.h>
#include <grpcpp/resource_quota.h>
#include <grpcpp/security/server_credentials.h>
#include <grpcpp/server_builder.h>

#include "config/text.h"
#include "server/credentials.h"
#include "server/native_service.h"
#include "server/open_inference_service.h"
#include "server/server_metrics.h"

namespace aotiserve {
namespace {

// A health watch or an idle stream never ends by itself, so there has to be a limit.
constexpr std::chrono::seconds kTimeToTakeReplies(5);

std::string Address(const std::string& host, int port) {
  const bool bare_ipv6 = absl::StrContains(host, ':') && !host.starts_with('[');
  return absl::StrCat(bare_ipv6 ? absl::StrCat("[", host, "]") : host, ":", port);
}

absl::Status CannotListen(const std::string& address, std::string_view flag) {
  return absl::UnavailableError(absl::StrCat("cannot listen on ", Quote(address),
                                             "; check that the host is ",
                                             "this machine's, or pick a free port with ", flag));
}

// What gRPC holds before a request reaches us.
void ApplyLimits(const Limits& limits, grpc::ServerBuilder& builder) {
  constexpr int64_t kForConnections = 256 << 20;
  builder.SetMaxReceiveMessageSize(limits.max_message_size);
  // At this limit clients wait in silence, so it leaves room for refusals and health checks.
  builder.AddChannelArgument(GRPC_ARG_MAX_CONCURRENT_STREAMS,
                             2 * limits.max_concurrent_streams + 100);
  builder.SetResourceQuota(grpc::ResourceQuota().Resize(
      limits.max_queue_bytes + int64_t{2} * limits.max_message_size + kForConnections));
}

}  // namespace

Dispatch OnGrpcThreads() {
  return [engine = grpc_event_engine::experimental::GetDefaultEventEngine()](auto task) {
    engine->Run(std::move(task));
  };
}

absl::StatusOr<std::unique_ptr<Endpoints>> Endpoints::Open(const ServerConfig& config,
                                                           bool model_control, Registry& registry,
                                                           Loader& loader) {
  std::unique_ptr<Endpoints> endpoints(new Endpoints);
  RETURN_IF_ERROR(endpoints->OpenGrpc(config, registry, model_control ? &loader : nullptr));
  RETURN_IF_ERROR(endpoints->OpenHealth(config));
  endpoints->metrics_ = MakeServerMetrics(registry, loader);
  RETURN_IF_ERROR(endpoints->OpenMetrics(config));
  return endpoints;
}

absl::Status Endpoints::OpenGrpc(const ServerConfig& config, Registry& registry, Loader* control) {
  grpc::EnableDefaultHealthCheckService(true);
  grpc::reflection::InitProtoReflectionServerBuilderPlugin();
  native_ = MakeNativeService(registry);
  open_inference_ = MakeOpenInferenceService(registry, control, health_);
  ASSIGN_OR_RETURN(const auto credentials, MakeCredentials(config.tls));

  grpc::ServerBuilder builder;
  int port = 0;
  builder.AddListeningPort(Address(config.host, config.grpc_port), credentials, &port);
  builder.RegisterService(native_.get());
  builder.RegisterService(open_inference_.get());
  ApplyLimits(config.limits, builder);
  // Otherwise a second server on the same port would silently take half of the calls.
  builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
  // Otherwise clients that shorten their keepalive are cut off with too_many_pings.
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_PERMIT_WITHOUT_CALLS, 1);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_PING_STRIKES, 0);
  if (config.max_connection_age > absl::ZeroDuration()) {
    builder.AddChannelArgument(
        GRPC_ARG_MAX_CONNECTION_AGE_MS,
        static_cast<int>(absl::ToInt64Milliseconds(config.max_connection_age)));
  }
  server_ = builder.BuildAndStart();
  if (server_ == nullptr) {
    return CannotListen(Address(config.host, config.grpc_port), "--grpc-port");
  }
  PublishHealth();  // At once, since gRPC starts as SERVING.
  grpc_address_ = Address(config.host, port);
  return absl::OkStatus();
}

// Kubernetes's gRPC probes cannot speak TLS.
absl::Status Endpoints::OpenHealth(const ServerConfig& config) {
  if (!config.health_port) return absl::OkStatus();
  const std::string address = Address(config.host, *config.health_port);
  grpc::ServerBuilder builder;
  int port = 0;
  builder.AddListeningPort(address, grpc::InsecureServerCredentials(), &port);
  builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
  ApplyLimits({.max_message_size = 4096, .max_queue_bytes = 0, .max_concurrent_streams = 64},
              builder);
  health_server_ = builder.BuildAndStart();
  if (health_server_ == nullptr) return CannotListen(address, "--health-port");
  PublishHealth();
  health_address_ = Address(config.host, port);
  return absl::OkStatus();
}

absl::Status Endpoints::OpenMetrics(const ServerConfig& config) try {
  exposer_ = std::make_unique<prometheus::Exposer>(Address(config.host, config.metrics_port));
  exposer_->RegisterCollectable(metrics_);
  metrics_address_ = Address(config.host, exposer_->GetListeningPorts().at(0));
  return absl::OkStatus();
} catch (const std::exception&) {
  return CannotListen(Address(config.host, config.metrics_port), "--metrics-port");
}

void Endpoints::SendClientsAway() {
  calls_over_ = std::async(std::launch::async, [this] { server_->Shutdown(); });
}

Endpoints::~Endpoints() {
  if (server_ != nullptr) {
    if (!calls_over_.valid()) SendClientsAway();
    if (calls_over_.wait_for(kTimeToTakeReplies) == std::future_status::timeout) {
      grpc_server_cancel_all_calls(server_->c_server());
    }
    calls_over_.wait();
  }
  if (health_server_ != nullptr) health_server_->Shutdown(std::chrono::system_clock::now());
}

void Endpoints::SetHealth(Health health) {
  if (health_.exchange(health) != health) PublishHealth();
}

void Endpoints::PublishHealth() {
  for (grpc::Server* server : {server_.get(), health_server_.get()}) {
    if (server == nullptr) continue;
    server->GetHealthCheckService()->SetServingStatus("", health_ == Health::kServing);
    server->GetHealthCheckService()->SetServingStatus("liveness", health_ != Health::kLost);
  }
}

}  // namespace aotiserve
