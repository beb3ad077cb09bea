// grpc.health.v1.Health. gRPC's own would keep a watch's request, however large, for as long as the
// watch lasts, and is not charged to the budget.
#pragma once

#include <array>
#include <memory>
#include <set>
#include <string_view>

#include "grpc/health/v1/health.grpc.pb.h"
#include "server/grpc/rpc.h"

namespace aotiserve {

inline constexpr std::array<std::string_view, 2> kInferenceServices = {
    "aotiserve.v1.Inference", "inference.GRPCInferenceService"};

// The name "" stands for readiness, and "liveness" for that. Thread-safe.
class HealthService final : public grpc::health::v1::Health::WithRawCallbackMethod_Check<
                                grpc::health::v1::Health::WithRawCallbackMethod_Watch<
                                    grpc::health::v1::Health::Service>> {
 public:
  explicit HealthService(Api& api) : api_(api) {}  // `api` must outlive this.

  // Tells the watchers, after the API's health has changed.
  void Publish();

  Reactor* Check(Context* context, const Bytes* in, Bytes* out) override;
  grpc::ServerWriteReactor<Bytes>* Watch(Context* context, const Bytes* in) override;

 private:
  class Watcher;

  Api& api_;
  Mutex mutex_;  // It guards each watcher's state too.
  std::set<Watcher*> watchers_;
};

}  // namespace aotiserve
