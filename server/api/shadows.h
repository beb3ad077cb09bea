// Gives shadow versions copies of requests, and compares their answers with the served ones.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "runtime/lifecycle/registry.h"

namespace aotiserve {

// The most that any number of `shadow` differs from `served`, as the audit measures it. It is
// infinite if anything but a float differs. Floats within JSON count as floats.
double DifferenceOfOutputs(const Tensor& served, const Tensor& shadow);

// A shadow shares the cores with the requests that callers wait for. So it has one copy at a time,
// and rests if any request arrived during its run. Thread-safe.
class Shadows {
 public:
  // A request and its answer, in memory of their own.
  struct Copy {
    ModelId shadow;
    std::string route;
    std::vector<NamedTensor> inputs;
    std::vector<NamedTensor> outputs;
  };

  // `registry` must be drained before either is destroyed.
  Shadows(const Registry& registry, const Limits& limits) : registry_(registry), limits_(limits) {}

  // Call this before the reply, while the tensors exist. Each copy must then go to Run.
  std::vector<Copy> Draw(std::span<const Registry::Listing> shadows, const std::string& route,
                         const Signature& signature, std::span<const Tensor> inputs,
                         std::span<const Tensor> outputs);
  void Run(Copy copy);  // It does not wait for the answer.

 private:
  bool TakeTurn(const ModelId& shadow);
  void EndTurn(const ModelId& shadow, absl::Duration rest);
  absl::StatusOr<ValidInputs> Validate(const Signature& signature, Copy& copy) const;

  const Registry& registry_;
  const Limits& limits_;
  Mutex mutex_;
  std::map<ModelId, absl::Time> next_turns_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace aotiserve
