// Decides which of the models that load on demand are in memory. docs/operating.md gives the rules.
#pragma once

#include <map>
#include <optional>

#include "runtime/lifecycle/reconciler.h"

namespace aotiserve {

// Only the thread that uses the Reconciler may use this.
class Residents {
 public:
  using Wake = std::function<absl::Status(const ModelConfig&)>;  // It calls Reconciler::Wake.

  Residents(Registry& registry, Reconciler& reconciler, std::optional<int64_t> max_memory,
            Wake wake)
      : registry_(registry),
        reconciler_(reconciler),
        max_memory_(max_memory),
        wake_(std::move(wake)) {}

  // Loads the model if it is idle. Afterwards the registry says how that went. It gives false, and
  // loads nothing, while models that are in use already take more than the limit.
  bool Admit(const ModelId& model);
  // Gets back within the limit if it can, and lets a model whose load failed a while ago try again.
  void Tidy();
  void ForgetSizes() { sizes_.clear(); }  // For when the models may have changed.

 private:
  struct Size {
    int64_t bytes = 0;
    absl::Time measured = absl::InfinitePast();
  };

  void Load(const ModelConfig& config);
  // Of all loaded models, or of those that never leave.
  int64_t CountMemory(bool only_permanent = false);
  bool RefuseIfTooLarge(const ModelId& model, int64_t bytes);
  void MakeRoom(int64_t bytes);
  bool EvictLongestIdle(bool only_from_gpu);

  Registry& registry_;
  Reconciler& reconciler_;
  const std::optional<int64_t> max_memory_;
  const Wake wake_;
  std::map<ModelId, Size> sizes_;  // They outlast an eviction, to tell what the next load needs.
  std::map<ModelId, absl::Time> failed_at_;
};

}  // namespace aotiserve
