#include "runtime/executor/worker.h"

#include <sys/mman.h>

#include <cstdlib>

#include <absl/status/status_macros.h>
#include <absl/strings/string_view.h>
#include <absl/time/clock.h>

#include "runtime/executor/gpus.h"

namespace aotiserve {
namespace {

// Some calls in a package name the GPU that exported it, so the worker's GPU gets that number.
absl::Status ShowOneGpu(Worker::Options& options) {
  Device& device = options.load.device;
  if (device.kind != Device::Kind::kCuda || CountGpus() == 0) return absl::OkStatus();
  const char* inherited = std::getenv("CUDA_VISIBLE_DEVICES");
  const int alias = std::max(options.load.library.fixed_gpu, 0);
  ASSIGN_OR_RETURN(const std::string visible, VisibleGpus(device.index, alias, CountGpus(),
                                                          absl::NullSafeStringView(inherited)));
  options.process.environment.push_back("CUDA_VISIBLE_DEVICES=" + visible);
  device.index = alias;
  return absl::OkStatus();
}

}  // namespace

Worker::Worker(Options options, FaultObserver& observer)
    : options_(std::move(options)), observer_(observer) {
  for (int i = 0; i < options_.load.instances; ++i) {
    lanes_.emplace_back(memfd_create("aotiserve-inputs", MFD_CLOEXEC),
                        memfd_create("aotiserve-outputs", MFD_CLOEXEC));
  }
}

absl::StatusOr<std::shared_ptr<Worker>> Worker::Start(Options options, FaultObserver& observer) {
  RETURN_IF_ERROR(ShowOneGpu(options));
  std::shared_ptr<Worker> worker(new Worker(std::move(options), observer));
  const absl::Time start = absl::Now();
  ASSIGN_OR_RETURN(auto launched, worker->Launch());
  // The model counts as ready during a restart, so one that hangs must fail soon.
  worker->load_limit_ = absl::Minutes(1) + 5 * (absl::Now() - start);
  worker->specs_ = std::move(launched.second.texts);
  const MutexLock lock(worker->mutex_);
  worker->process_ = std::move(launched.first);
  return worker;
}

absl::StatusOr<std::pair<std::shared_ptr<WorkerProcess>, Message>> Worker::Launch() {
  if (options_.stop.stop_requested()) return absl::CancelledError("the server is stopping");
  ASSIGN_OR_RETURN(std::shared_ptr<WorkerProcess> process,
                   WorkerProcess::Start(lanes_, options_.process));
  const Message load = {.kind = Message::Kind::kLoad, .texts = {Encode(options_.load)}};
  ASSIGN_OR_RETURN(Message specs, process->Ask(0, load, load_limit_, options_.stop));
  // One at a time: concurrent first runs can deadlock a package from torch 2.12 or older.
  const Message warm_up = {.kind = Message::Kind::kWarmUp, .texts = {Encode(options_.warm_up)}};
  for (int lane = 0; lane < options_.load.instances && !options_.warm_up.inputs.empty(); ++lane) {
    ASSIGN_OR_RETURN(const Message done, process->Ask(lane, warm_up, load_limit_, options_.stop));
    const auto report = Decode<WarmUpReport>(done.texts.at(0));
    if (!report.warning.empty()) observer_.OnWarning(report.warning);
  }
  process->ReportDeathTo(observer_);
  return std::pair(std::move(process), std::move(specs));
}

absl::StatusOr<std::shared_ptr<WorkerProcess>> Worker::Current() {
  const MutexLock lock(mutex_);
  if (process_->Alive()) return process_;
  const absl::Time start = absl::Now();
  auto launched = Launch();
  if (absl::IsCancelled(launched.status())) launched = Launch();  // Killed as it started.
  if (!launched.ok()) {
    observer_.OnFailedRestart(launched.status());
    return absl::UnavailableError("the model cannot be restarted; see the server's log");
  }
  observer_.OnRestart(absl::Now() - start);
  return process_ = std::move(launched->first);
}

absl::StatusOr<Message> Worker::Ask(int lane, const Message& command, bool solitary) {
  std::unique_lock alone(running_, std::defer_lock);
  std::shared_lock among_others(running_, std::defer_lock);
  {
    const std::lock_guard turn(turnstile_);
    solitary ? alone.lock() : among_others.lock();
  }
  ASSIGN_OR_RETURN(const std::shared_ptr<WorkerProcess> process, Current());
  return process->Ask(lane, command, options_.time_limit, options_.stop);
}

}  // namespace aotiserve
