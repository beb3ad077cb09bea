#include "server/grpc/ports.h"

#include <grpc/event_engine/event_engine.h>
#include <grpc/grpc.h>

#include <chrono>

#include <absl/status/status_macros.h>
#include <grpcpp/ext/proto_server_reflection_plugin.h>
#include <grpcpp/health_check_service_interface.h>
#include <grpcpp/resource_quota.h>
#include <grpcpp/security/server_credentials.h>
#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>

#include "server/grpc/native_service.h"
#include "server/grpc/open_inference_service.h"

namespace aotiserve {
namespace {

// A health watch or an idle stream never ends by itself, so there has to be a limit.
constexpr std::chrono::seconds kTimeToTakeReplies(5);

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

GrpcPorts::GrpcPorts(Api& api)
    : api_(api), native_(MakeNativeService(api)), open_inference_(MakeOpenInferenceService(api)) {}

absl::StatusOr<std::unique_ptr<GrpcPorts>> GrpcPorts::Open(const ServerConfig& config, Api& api) {
  std::unique_ptr<GrpcPorts> ports(new GrpcPorts(api));
  RETURN_IF_ERROR(ports->OpenGrpc(config));
  RETURN_IF_ERROR(ports->OpenHealth(config));
  return ports;
}

absl::Status GrpcPorts::OpenGrpc(const ServerConfig& config) {
  grpc::EnableDefaultHealthCheckService(true);
  grpc::reflection::InitProtoReflectionServerBuilderPlugin();
  ASSIGN_OR_RETURN(const auto credentials, MakeCredentials(config.tls));

  grpc::ServerBuilder builder;
  int port = 0;
  builder.AddListeningPort(config.Address(config.grpc_port), credentials, &port);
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
  if (server_ == nullptr) return config.CannotListen(config.grpc_port, "--grpc-port");
  PublishHealth();  // At once, since gRPC starts as SERVING.
  grpc_address_ = config.Address(port);
  return absl::OkStatus();
}

// Kubernetes's gRPC probes cannot speak TLS.
absl::Status GrpcPorts::OpenHealth(const ServerConfig& config) {
  if (!config.health_port) return absl::OkStatus();
  grpc::ServerBuilder builder;
  int port = 0;
  builder.AddListeningPort(config.Address(*config.health_port), grpc::InsecureServerCredentials(),
                           &port);
  builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
  ApplyLimits({.max_message_size = 4096, .max_queue_bytes = 0, .max_concurrent_streams = 64},
              builder);
  health_server_ = builder.BuildAndStart();
  if (health_server_ == nullptr) return config.CannotListen(*config.health_port, "--health-port");
  PublishHealth();
  health_address_ = config.Address(port);
  return absl::OkStatus();
}

void GrpcPorts::SendClientsAway() {
  calls_over_ = std::async(std::launch::async, [this] { server_->Shutdown(); });
}

GrpcPorts::~GrpcPorts() {
  if (server_ != nullptr) {
    if (!calls_over_.valid()) SendClientsAway();
    if (calls_over_.wait_for(kTimeToTakeReplies) == std::future_status::timeout) {
      grpc_server_cancel_all_calls(server_->c_server());
    }
    calls_over_.wait();
  }
  if (health_server_ != nullptr) health_server_->Shutdown(std::chrono::system_clock::now());
}

void GrpcPorts::PublishHealth() {
  for (grpc::Server* server : {server_.get(), health_server_.get()}) {
    if (server == nullptr) continue;
    server->GetHealthCheckService()->SetServingStatus("", api_.IsReady());
    server->GetHealthCheckService()->SetServingStatus("liveness", api_.IsLive());
  }
}

}  // namespace aotiserve
