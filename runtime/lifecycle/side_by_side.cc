#include "runtime/lifecycle/side_by_side.h"

#include <algorithm>
#include <condition_variable>
#include <mutex>
#include <thread>
#include <vector>

#include <absl/strings/str_format.h>

namespace aotiserve {
namespace {

// A worker with torch and the probes' tensors, the unpacked files, and the weights in two
// processes.
int64_t GuessBytesToLoad(const ModelConfig& config) {
  return (int64_t{1} << 30) + 3 * FileSize(config.path);
}

}  // namespace

absl::Status CheckRoom(const ModelConfig& config) {
  const auto needed = static_cast<double>(FileSize(config.path));
  const MemoryUse memory = HostMemory();
  const auto free = static_cast<double>(memory.total - memory.used);
  if (needed == 0 || needed <= free) return absl::OkStatus();
  return absl::ResourceExhaustedError(absl::StrFormat(
      "%s: there is no room for its %.0f MB beside what is loaded, with %.0f MB of memory free; "
      "raise the memory limit, or restart",
      config.path.string(), needed / 1e6, free / 1e6));
}

void LoadSideBySide(std::span<const ModelConfig> models, int threads,
                    absl::FunctionRef<bool(size_t)> load,
                    const std::function<MemoryUse()>& memory) {
  std::mutex mutex;
  std::condition_variable load_ended;
  size_t next = 0;
  int64_t promised = 0;  // To the loads in progress.
  const auto work = [&] {
    std::unique_lock lock(mutex);
    while (next < models.size()) {
      const int64_t bytes = GuessBytesToLoad(models[next]);
      if (const MemoryUse now = memory(); promised > 0 && promised + bytes > now.total - now.used) {
        load_ended.wait(lock);
        continue;
      }
      promised += bytes;
      const size_t position = next++;
      lock.unlock();
      const bool goes_on = load(position);
      lock.lock();
      promised -= bytes;
      if (!goes_on) next = models.size();
      load_ended.notify_all();
    }
  };
  std::vector<std::jthread> others;
  for (int i = 1; i < std::min<int64_t>(threads, std::ssize(models)); ++i) {
    others.emplace_back(work);
  }
  work();
}

}  // namespace aotiserve
