// The seam between transports and models. Each call is implemented here, once, with its limits, its
// metrics and its log line. A transport only decodes, calls and encodes:
//
//   InferCall call = NativeCodec::Decode(request);
//   pending = api.Infer(std::move(call), [](const auto& reply) { ...encode and send... });
#pragma once

#include <atomic>
#include <set>

#include "runtime/lifecycle/loader.h"
#include "runtime/telemetry/tracer.h"
#include "server/api/api_keys.h"
#include "server/api/calls.h"
#include "server/api/shadows.h"

namespace aotiserve {

// Thread-safe, and no method blocks.
class Api {
 public:
  // Each is borrowed, like the registry, and may be null.
  struct Services {
    Loader* control = nullptr;  // Without it, clients may not load or unload.
    WaitingRoom* waiting_room = nullptr;
    Tracer* tracer = nullptr;
  };

  Api(ServerConfig config, Registry& registry, Services services, ApiKeys keys = {})
      : config_(std::move(config)),
        registry_(registry),
        services_(services),
        keys_(std::move(keys)) {}

  // Who sends a request from `peer`, or UNAUTHENTICATED. A transport asks before every call but
  // those of health. `header` gives the last value of a header, or nothing.
  using Headers = absl::FunctionRef<std::string_view(std::string_view name)>;
  absl::StatusOr<Caller> Identify(const Caller& peer, Headers header) const;
  const ApiKeys& keys() const { return keys_; }

  // Calls `reply` exactly once, on any thread.
  PendingCall Infer(InferCall call, ReplyCallback reply);

  // For a call that could not go on because IdleModelIn(`why`) names a model. It calls `resume`
  // exactly once, on any thread: with an error, or with OK once the call should start again.
  using Resume = absl::AnyInvocable<PendingCall(const absl::Status&)>;
  PendingCall AfterLoading(const absl::Status& why, absl::Time deadline, Resume resume);

  const Registry& registry() const { return registry_; }
  std::vector<ModelStatus> ListModels(bool only_ready) const;  // One that is idle counts as ready.
  std::vector<ServableHandle> FindAllReady() const;            // The base version of each.
  // These give NOT_FOUND or UNAVAILABLE unless that model is ready. No version stands for the one
  // that `lot` draws, or else for the base. In GetStatistics, it and an empty name stand for all.
  absl::StatusOr<ServableHandle> FindReady(std::string_view name, std::optional<int64_t> version,
                                           const Lot* lot = nullptr) const;
  // This one and GetStatistics accept a model that is idle, and do not ask for it to load.
  absl::Status CheckModel(std::string_view name, std::optional<int64_t> version) const;
  absl::StatusOr<ModelDescription> DescribeModel(std::string_view name,
                                                 std::optional<int64_t> version) const;
  absl::StatusOr<std::vector<ModelStatistics>> GetStatistics(std::string_view name,
                                                             std::optional<int64_t> version) const;

  // Each calls `done` exactly once, on any thread. `parameters` are refused.
  void LoadModel(const std::string& name, std::span<const std::string> parameters,
                 Loader::Done done);
  void UnloadModel(const std::string& name, Loader::Done done);

  bool IsLive() const { return health_ != Health::kLost; }
  bool IsReady() const { return health_ == Health::kServing; }
  // Gives whether that is a change.
  bool SetHealth(Health health) { return health_.exchange(health) != health; }

  const ServerConfig& config() const { return config_; }
  const Limits& limits() const { return config_.limits; }
  bool draining() const { return registry_.draining(); }

 private:
  struct Exchange;

  PendingCall Submit(std::unique_ptr<Exchange> exchange);
  void Log(const InferCall& call, absl::StatusCode code, const Receipt& receipt) const;
  void WarnOfSequence(const std::string& model);
  // An empty name stands for all, and so does no version.
  std::vector<Registry::Listing> ListReady(std::string_view name,
                                           std::optional<int64_t> version) const;
  absl::Status CheckControl(const std::string& name) const;

  const ServerConfig config_;
  Registry& registry_;
  const Services services_;
  const ApiKeys keys_;
  Shadows shadows_{registry_, config_.limits};
  std::atomic<Health> health_ = Health::kDown;
  Mutex mutex_;
  std::set<std::string> warned_of_sequences_ ABSL_GUARDED_BY(mutex_);  // Models without state.
};

}  // namespace aotiserve
