#include "runtime/executor/worker/worker.h"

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
  Device& device = options.executor.device;
  if (device.kind != Device::Kind::kCuda || CountGpus() == 0) return absl::OkStatus();
  const char* inherited = std::getenv("CUDA_VISIBLE_DEVICES");
  const int alias = std::max(options.executor.library.fixed_gpu, 0);
  ASSIGN_OR_RETURN(const std::string visible, VisibleGpus(device.index, alias, CountGpus(),
                                                          absl::NullSafeStringView(inherited)));
  options.process.environment.push_back("CUDA_VISIBLE_DEVICES=" + visible);
  device.index = alias;
  return absl::OkStatus();
}

}  // namespace

class Worker::Instance final : public Executor {
 public:
  Instance(std::shared_ptr<Worker> worker, int lane)
      : worker_(std::move(worker)), lane_(lane), memory_(worker_->lanes_[lane]) {}

  FailureOr<std::span<std::byte>> Reserve(size_t bytes) override {
    RETURN_IF_FAILED(memory_.inputs.Map(bytes));
    return stale_.WipeAfter(bytes, memory_.inputs.mapped());
  }

  FailureOr<Outputs> Run(std::span<const StagedInput> inputs) override {
    const Message run = {.kind = Message::Kind::kRun,
                         .tensors = Place(inputs, memory_.inputs.mapped().data())};
    ASSIGN_OR_FAIL(const Message, answer, worker_->Ask(lane_, run, exclusive_));
    ASSIGN_OR_FAIL(const auto, bytes, memory_.outputs.Map(Extent(answer.tensors)));
    Outputs outputs;
    for (const Placement& out : answer.tensors) {
      outputs.emplace_back();
      if (out.present) outputs.back() = {out.dtype, out.shape, bytes.subspan(out.offset, out.size)};
    }
    return outputs;
  }

  // A worker that dies of it is restarted like any other.
  void Shrink() override {
    stale_.WipeAfter(0, memory_.inputs.mapped());
    memory_.inputs.Unmap();
    memory_.outputs.Unmap();
    std::ignore = worker_->Ask(lane_, {.kind = Message::Kind::kShrink}, /*exclusive=*/false);
  }

  FailureOr<WarmUpReport> WarmUp(const WarmUpPlan& plan) override {
    const Message warm_up = {.kind = Message::Kind::kWarmUp, .texts = {Encode(plan)}};
    ASSIGN_OR_FAIL(const Message, answer, worker_->Ask(lane_, warm_up, /*exclusive=*/true));
    auto report = Decode<WarmUpReport>(answer.texts.at(0));
    // The plan is cut down to the memory that is free at this moment.
    if (!report.warning.empty()) worker_->disturbed_ = true;
    return report;
  }

  bool MayBeDead() override { return worker_->MayBeDead(); }

  FailureOr<> RestartIfDead() override {
    RETURN_IF_FAILED(worker_->LiveProcess());
    return {};
  }

  void SetExclusive(bool exclusive) override { exclusive_ = exclusive; }

 private:
  const std::shared_ptr<Worker> worker_;
  const int lane_;
  Lane& memory_;
  StaleBytes stale_;
  bool exclusive_ = false;
};

Worker::Worker(Options options, GpuClaim gpu) : options_(std::move(options)), gpu_(std::move(gpu)) {
  for (int i = 0; i < options_.executor.instances; ++i) {
    lanes_.emplace_back(memfd_create("aotiserve-inputs", MFD_CLOEXEC),
                        memfd_create("aotiserve-outputs", MFD_CLOEXEC));
  }
}

absl::StatusOr<std::shared_ptr<Worker>> Worker::Start(Options options) {
  ASSIGN_OR_RETURN(GpuClaim gpu, ClaimForWorker(options.executor.device));
  RETURN_IF_ERROR(ShowOneGpu(options));
  std::shared_ptr<Worker> worker(new Worker(std::move(options), std::move(gpu)));
  worker->is_cold_.resize(worker->lanes_.size(), worker->options_.starts_cold);
  if (worker->options_.on_demand) return worker;
  const absl::Time start = absl::Now();
  ASSIGN_OR_RETURN(auto launched, worker->Launch(!worker->options_.starts_cold).ToStatusOr());
  // The model counts as ready during a restart, so a restart that hangs must fail soon.
  worker->load_limit_ = absl::Minutes(1) + 5 * (absl::Now() - start);
  worker->specs_ = std::move(launched.second.texts);
  const MutexLock lock(worker->mutex_);
  worker->process_ = std::move(launched.first);
  return worker;
}

std::vector<std::unique_ptr<Executor>> Worker::MakeExecutors() {
  std::vector<std::unique_ptr<Executor>> executors;
  for (int lane = 0; lane < std::ssize(lanes_); ++lane) {
    executors.push_back(std::make_unique<Instance>(shared_from_this(), lane));
  }
  return executors;
}

absl::StatusOr<std::string> Worker::DigestWeights() {
  ASSIGN_OR_RETURN(const Message answer,
                   Ask(0, {.kind = Message::Kind::kDigest}, /*exclusive=*/true).ToStatusOr());
  return answer.texts.at(0);
}

FailureOr<std::pair<Worker::Process, Message>> Worker::Launch(bool warms_up) {
  const std::stop_token& stop = options_.stop;
  if (stop.stop_requested()) return Failure{Failure::Kind::kCannotLoad, "the server is stopping"};
  const absl::Status files = options_.check_files ? options_.check_files() : absl::OkStatus();
  if (!files.ok()) return Failure{Failure::Kind::kCannotLoad, std::string(files.message())};
  ASSIGN_OR_FAIL(Process, process, WorkerProcess::Start(lanes_, options_.process));
  const bool is_script = !options_.process.script.empty();
  const Message load = {.kind = Message::Kind::kLoad,
                        .texts = {is_script ? options_.script_load : Encode(options_.executor)}};
  ASSIGN_OR_FAIL(Message, specs, process->Ask(0, load, load_limit_, stop));
  warms_up &= !options_.warm_up.inputs.empty();
  // One at a time: concurrent first runs can deadlock a package from torch 2.12 or older.
  const Message warm_up = {.kind = Message::Kind::kWarmUp, .texts = {Encode(options_.warm_up)}};
  for (int lane = 0; warms_up && lane < std::ssize(lanes_); ++lane) {
    ASSIGN_OR_FAIL(const Message, done, process->Ask(lane, warm_up, load_limit_, stop));
    const std::string warning = Decode<WarmUpReport>(done.texts.at(0)).warning;
    if (!warning.empty() && options_.faults != nullptr) options_.faults->OnWarning(warning);
  }
  process->ReportTo(options_.faults);
  return std::pair(std::move(process), std::move(specs));
}

Worker::Process Worker::CurrentProcess() {
  const MutexLock lock(mutex_);
  return process_;
}

bool Worker::MayBeDead() {
  const Process process = CurrentProcess();
  return process != nullptr && process->HasHungUp();
}

FailureOr<Worker::Process> Worker::LiveProcess() {
  const std::lock_guard one_at_a_time(restarting_);
  Process last = CurrentProcess();
  if (last != nullptr && last->Alive()) return last;
  const absl::Time start = absl::Now();
  auto launched = Launch();
  if (launched.Is(Failure::Kind::kWorkerLost)) launched = Launch();  // Killed as it started.
  FaultLog* const faults = options_.faults;
  if (!launched.ok()) {
    if (faults != nullptr) faults->OnFailedRestart(launched.failure().message);
    return Failure{Failure::Kind::kCannotRestart,
                   "the model cannot be restarted; see the server's log"};
  }
  if (faults != nullptr && last != nullptr) faults->OnRestart(absl::Now() - start);
  const MutexLock lock(mutex_);
  return process_ = std::move(launched.value().first);
}

FailureOr<Message> Worker::Ask(int lane, const Message& command, bool exclusive) {
  std::unique_lock alone(running_, std::defer_lock);
  std::shared_lock among_others(running_, std::defer_lock);
  {
    const std::lock_guard turn(turnstile_);
    exclusive ? alone.lock() : among_others.lock();
  }
  FailureOr<Process> process = LiveProcess();
  absl::Duration limit = options_.time_limit;
  if (is_cold_[lane]) {
    is_cold_[lane] = false;
    limit += load_limit_;
  }
  FailureOr<Message> answer =
      process.ok() ? process.value()->Ask(lane, command, limit, options_.stop) : process.failure();
  using enum Failure::Kind;
  if (!answer.ok() && !answer.Is(kModelError) && !answer.Is(kCrashed)) disturbed_ = true;
  return answer;
}

}  // namespace aotiserve
