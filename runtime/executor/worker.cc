#include "runtime/executor/worker.h"

#include <sys/mman.h>

#include <absl/status/status_macros.h>
#include <absl/time/clock.h>

namespace aotiserve {

Worker::Worker(Options options, FaultObserver& observer)
    : options_(std::move(options)), observer_(observer) {
  for (int i = 0; i < options_.load.instances; ++i) {
    lanes_.emplace_back(memfd_create("aotiserve-inputs", MFD_CLOEXEC),
                        memfd_create("aotiserve-outputs", MFD_CLOEXEC));
  }
}

absl::StatusOr<std::shared_ptr<Worker>> Worker::Start(Options options, FaultObserver& observer) {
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
  const Message load = {.kind = Message::Kind::kLoad, .texts = {EncodeLoad(options_.load)}};
  ASSIGN_OR_RETURN(Message specs, process->Ask(0, load, load_limit_, options_.stop));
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
