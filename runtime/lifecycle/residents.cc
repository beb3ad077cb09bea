#include "runtime/lifecycle/residents.h"

#include <algorithm>

#include <absl/log/log.h>

#include "runtime/base/resources.h"
#include "runtime/lifecycle/side_by_side.h"

namespace aotiserve {
namespace {

constexpr absl::Duration kTimeToRetry = absl::Minutes(1);
constexpr absl::Duration kTimeToMeasureAgain = absl::Seconds(10);

}  // namespace

bool Residents::Admit(const ModelId& model) {
  const absl::StatusOr<Registry::Listing> listing = registry_.Lookup(model.first, model.second);
  if (!listing.ok() || listing->state != ModelState::kIdle) return true;
  const ModelConfig* config = reconciler_.FindOnDemand(model);
  if (config == nullptr) {  // A reload that was to load it for good has been given up.
    registry_.Mark(model.first, model.second, ModelState::kFailed);
    return true;
  }
  if (!max_memory_) {
    Load(*config);
    return true;
  }
  const int64_t expected = std::max(sizes_[model].bytes, FileSize(config->path));
  if (RefuseIfTooLarge(model, FileSize(config->path))) return true;
  MakeRoom(expected);
  if (CountMemory() > *max_memory_) return false;
  Load(*config);
  sizes_.erase(model);
  CountMemory();
  RefuseIfTooLarge(model, sizes_[model].bytes);
  return true;
}

void Residents::Load(const ModelConfig& config) {
  while (!CheckRoom(config).ok() && EvictLongestIdle(/*only_from_gpu=*/false)) continue;
  absl::Status loaded = wake_(config);
  // Only a load can tell whether a GPU has room.
  while (absl::IsResourceExhausted(loaded) && EvictLongestIdle(/*only_from_gpu=*/true)) {
    loaded = wake_(config);
  }
  if (loaded.ok()) return;
  LOG(ERROR) << loaded.message();
  registry_.Mark(config.name, config.version, ModelState::kFailed);
  failed_at_[{config.name, config.version}] = MonotonicNow();
}

void Residents::Tidy() {
  std::erase_if(failed_at_, [&](const auto& failure) {
    const auto& [model, when] = failure;
    if (MonotonicNow() - when < kTimeToRetry) return false;
    if (reconciler_.FindOnDemand(model)) {
      registry_.Mark(model.first, model.second, ModelState::kIdle);
    }
    return true;
  });
  if (max_memory_) MakeRoom(0);
}

int64_t Residents::CountMemory(bool only_permanent) {
  int64_t bytes = 0;
  for (const Registry::Listing& one : registry_.List()) {
    if (one.handle == nullptr || (only_permanent && one.on_demand)) continue;
    Size& size = sizes_[{one.name, one.version}];
    if (MonotonicNow() - size.measured > kTimeToMeasureAgain) {
      size = {one.handle->servable->MeasureMemory(), MonotonicNow()};
      one.metrics->SetCountedMemory(size.bytes);
    }
    bytes += size.bytes;
  }
  return bytes;
}

bool Residents::RefuseIfTooLarge(const ModelId& model, int64_t bytes) {
  const int64_t room = max_memory_.value_or(INT64_MAX) - CountMemory(/*only_permanent=*/true);
  if (bytes <= room) return false;
  LOG(ERROR) << model.first << ": version " << model.second << " takes " << (bytes >> 20)
             << " MiB, and max_model_memory leaves " << (std::max<int64_t>(room, 0) >> 20)
             << " MiB beside the models that are always loaded; raise it, and restart";
  reconciler_.Refuse(model);
  registry_.Lookup(model.first, model.second)->metrics->SetCountedMemory(0);
  return true;
}

void Residents::MakeRoom(int64_t bytes) {
  while (CountMemory() + bytes > max_memory_ && EvictLongestIdle(/*only_from_gpu=*/false)) continue;
}

bool Residents::EvictLongestIdle(bool only_from_gpu) {
  std::vector<Registry::Listing> loaded = registry_.List();
  std::erase_if(loaded, [&](const Registry::Listing& one) {
    return !one.on_demand || one.handle == nullptr ||
           (only_from_gpu &&
            std::ranges::none_of(one.handle->info.packages, &PackageInfo::is_on_gpu));
  });
  for (Registry::Listing& one : loaded) one.handle = nullptr;  // Or each would count as in use.
  std::ranges::sort(loaded, {}, &Registry::Listing::last_request);
  for (const Registry::Listing& one : loaded) {
    if (!reconciler_.Evict({one.name, one.version})) continue;
    one.metrics->OnEvicted();
    if (max_memory_) one.metrics->SetCountedMemory(0);
    LOG(INFO) << one.name << ": version " << one.version << " is unloaded, to make room";
    return true;
  }
  return false;
}

}  // namespace aotiserve
