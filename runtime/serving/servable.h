// The seam between the API and anything that answers requests.
//
//   const ServableHandle model = registry.Lookup("bert")->handle;
//   ASSIGN_OR_RETURN(ValidInputs inputs, ValidateInputs(model->servable->signature(), given));
//   model->servable->Submit({inputs, MonotonicNow(), {}, {}, Completion([model](Result) { ... })});
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <stop_token>
#include <string>
#include <vector>

#include "runtime/request/request.h"
#include "runtime/telemetry/metrics.h"

namespace aotiserve {

// Thread-safe.
class Servable {
 public:
  virtual ~Servable() = default;

  virtual const Signature& signature() const = 0;
  // `request` must be valid for the signature. It completes on any thread, perhaps at once.
  virtual Ticket Submit(Request request) = 0;
  // Completes that request now if it still waits, and does nothing otherwise.
  virtual void Cancel(Ticket ticket) = 0;
  // The server asks about ten times a second, so this is also the time to drop what has expired.
  virtual Health health() = 0;
  // Says that the last requests are arriving, so none should wait for more. Returns at once.
  virtual void Drain() = 0;
  // About how much of the host's memory unloading it would free. This may take milliseconds.
  virtual int64_t MeasureMemory() const { return 0; }
  // Whether unloading it would lose something that requests have left in it.
  virtual bool HoldsState() const { return false; }
  // The series beyond its ModelMetrics. They start again at each load.
  virtual MetricFamilies CollectOwnMetrics() const { return {}; }
};

// A package at the heart of a servable.
struct PackageInfo {
  bool merges = false;
  std::string batching;  // That verdict in words, with its reason.
  bool is_on_gpu = false;
  std::shared_ptr<const ModelMetrics> metrics;
};

// What clients and operators are told about a servable.
struct ServableInfo {
  int64_t max_batch_size = 0;  // 0 if each request runs alone.
  std::vector<Device> devices;
  int instances = 1;    // On each device.
  std::string summary;  // One line for the log.
  std::vector<std::string> warnings;
  bool changes_itself = false;        // A run may change the model's own buffers.
  std::string facts = "{}";           // A JSON object, for /info.
  std::vector<PackageInfo> packages;  // Itself, or those among its steps.
};

// One version of a model, ready for requests.
struct LoadedModel {
  ModelConfig config;
  std::shared_ptr<ModelMetrics> metrics;
  ServableInfo info;
  std::unique_ptr<Servable> servable;
  // The models that answer at its own HTTP paths. Null stands for this one.
  std::map<std::string, std::shared_ptr<const LoadedModel>, std::less<>> routes;

  const LoadedModel& For(std::string_view route) const {
    const auto found = routes.find(route);
    return found != routes.end() && found->second != nullptr ? *found->second : *this;
  }
};

// Keeps a model alive. Hold it until the request has its result, and no longer: a reload waits for
// the old model's last handle.
using ServableHandle = std::shared_ptr<const LoadedModel>;

// Builds the right kind of servable for a manifest entry. The token asks it to give up.
using ServableFactory = std::function<absl::StatusOr<LoadedModel>(
    const ModelConfig&, std::shared_ptr<ModelMetrics>, std::stop_token)>;

inline absl::Status ShuttingDown() { return absl::UnavailableError("the server is shutting down"); }

}  // namespace aotiserve
