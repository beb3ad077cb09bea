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

namespace aotiserve {

// Thread-safe, and no method blocks.
class Api {
 public:
  // With a null `control`, clients may not load or unload. With a null `tracer`, no request is
  // traced. Both are borrowed, like `registry`.
  Api(const Limits& limits, Registry& registry, Loader* control, Tracer* tracer = nullptr,
      ApiKeys keys = {}, std::string caller_header = "")
      : limits_(limits),
        registry_(registry),
        control_(control),
        tracer_(tracer),
        keys_(std::move(keys)),
        caller_header_(std::move(caller_header)) {}

  // Who sends a request from `peer`, or UNAUTHENTICATED. A transport asks before every call but
  // those of health. `header` gives the last value of a header, or nothing.
  using Headers = absl::FunctionRef<std::string_view(std::string_view name)>;
  absl::StatusOr<Caller> Identify(const Caller& peer, Headers header) const;
  const ApiKeys& keys() const { return keys_; }

  // Calls `reply` exactly once, on any thread.
  PendingCall Infer(InferCall call, ReplyCallback reply);

  std::vector<ModelStatus> ListModels(bool only_ready) const;
  std::vector<ServableHandle> FindAllReady() const;  // The highest ready version of each.
  // These give NOT_FOUND or UNAVAILABLE unless that model is ready. No version stands for the
  // highest ready one, except in GetStatistics, where it and an empty name stand for all.
  absl::StatusOr<ServableHandle> FindReady(std::string_view name,
                                           std::optional<int64_t> version) const;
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

  const Limits& limits() const { return limits_; }
  bool draining() const { return registry_.draining(); }

 private:
  struct Exchange;

  void WarnOfSequence(const std::string& model);
  // An empty name stands for all, and so does no version.
  std::vector<Registry::Listing> ListReady(std::string_view name,
                                           std::optional<int64_t> version) const;
  absl::Status CheckControl(const std::string& name) const;

  const Limits limits_;
  Registry& registry_;
  Loader* const control_;
  Tracer* const tracer_;
  const ApiKeys keys_;
  const std::string caller_header_;
  std::atomic<Health> health_ = Health::kDown;
  Mutex mutex_;
  std::set<std::string> warned_of_sequences_ ABSL_GUARDED_BY(mutex_);  // Models without state.
};

}  // namespace aotiserve
