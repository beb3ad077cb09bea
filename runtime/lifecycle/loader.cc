#include "runtime/lifecycle/loader.h"

#include <absl/log/log.h>
#include <absl/time/clock.h>

namespace aotiserve {
namespace {

// Polling sees what inotify misses: network volumes, and a swap of any link on the way.
constexpr std::chrono::milliseconds kPollInterval(500);
constexpr absl::Duration kQuietTime = absl::Seconds(2);
constexpr absl::Duration kTimeToRetry = absl::Minutes(1);  // There may be room by then.
constexpr absl::Duration kLongestWaitForRoom = absl::Seconds(30);
constexpr absl::Duration kTimeToLookForRoom = absl::Milliseconds(5);
constexpr size_t kMostCommands = 256;

}  // namespace

Loader::Snapshot::Snapshot(Manifest read) : manifest(std::move(read)) {
  for (const ModelConfig& config : manifest.models) stamps.push_back(StampFiles(config));
  stamps.push_back(StampFiles({.path = manifest.server.api_key_file}));
}

Loader::Loader(Options options, const Manifest& first, Registry& registry)
    : options_(std::move(options)),
      waiting_room_(std::make_shared<WaitingRoom>([this] {
        const MutexLock lock(mutex_);
        woken_.notify_one();
      })),
      reconciler_(first, registry, options_.factory, options_.skip_failed, stop_.get_token()),
      residents_(registry, reconciler_, first.server.max_model_memory,
                 [this](const ModelConfig& config) { return Wake(config); }),
      applied_(first),
      seen_(applied_) {}

void Loader::Start() { thread_ = std::thread(&Loader::Run, this); }

std::optional<absl::Status> Loader::started() const {
  const MutexLock lock(mutex_);
  return started_;
}

void Loader::Reload() {
  const MutexLock lock(mutex_);
  reload_wanted_ = true;
  woken_.notify_one();
}

Loader::Reloads Loader::reloads() const {
  const MutexLock lock(mutex_);
  return reloads_;
}

void Loader::Enable(std::string name, Done done) {
  Enqueue({[this, name = std::move(name)] { return reconciler_.Enable(options_.read(), name); },
           std::move(done)});
}

void Loader::Disable(std::string name, Done done) {
  Enqueue({[this, name = std::move(name)] { return reconciler_.Disable(name); }, std::move(done)});
}

void Loader::Enqueue(Command command) {
  {
    const MutexLock lock(mutex_);
    if (!stop_.stop_requested() && commands_.size() < kMostCommands) {
      commands_.push_back(std::move(command));
      woken_.notify_one();
      return;
    }
  }
  command.done(stop_.stop_requested()
                   ? ShuttingDown()
                   : absl::ResourceExhaustedError("too many loads and unloads wait; retry later"));
}

void Loader::Join() {
  Stop();
  if (thread_.joinable()) thread_.join();
  waiting_room_->Close();
  std::deque<Command> left;
  {
    const MutexLock lock(mutex_);
    left.swap(commands_);
  }
  for (Command& command : left) command.done(ShuttingDown());
}

void Loader::Run() {
  const absl::Status started = reconciler_.Start(options_.first_loads_at_once);
  {
    const MutexLock lock(mutex_);
    started_ = started;
  }
  while (started.ok() && !stop_.stop_requested()) {
    std::optional<Command> command;
    bool reload = false;
    {
      const MutexLock lock(mutex_);
      woken_.wait_for(mutex_, stop_.get_token(), kPollInterval,
                      [&]() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
                        return reload_wanted_ || !commands_.empty() || waiting_room_->First();
                      });
      if (stop_.stop_requested()) return;
      reload = std::exchange(reload_wanted_, false);
      if (!commands_.empty()) {
        command = std::move(commands_.front());
        commands_.pop_front();
      }
    }
    if (reload) Apply(Snapshot(options_.read()));
    if (command) {
      absl::Status status;
      Interruptibly([&] { status = command->run(); });
      command->done(!status.ok() && stop_.stop_requested() ? ShuttingDown() : status);
    }
    LoadFirstInDemand();
    residents_.Tidy();
    if (options_.watch) Poll();
  }
}

absl::Status Loader::Wake(const ModelConfig& config) {
  if (!config.As<PythonConfig>()) return reconciler_.Wake(config);
  absl::Status loaded;
  Interruptibly([&] { loaded = reconciler_.Wake(config); });
  return loaded;
}

// The requests take their handles before the next eviction, so a model is never loaded in vain.
void Loader::LoadFirstInDemand() {
  const std::optional<ModelId> model = waiting_room_->First();
  const absl::Time full_since = std::exchange(full_since_, std::nullopt).value_or(MonotonicNow());
  if (!model) return;
  if (residents_.Admit(*model)) {
    return waiting_room_->Release(*model,
                                  stop_.stop_requested() ? ShuttingDown() : absl::OkStatus());
  }
  full_since_ = full_since;
  if (MonotonicNow() - full_since > kLongestWaitForRoom) {
    waiting_room_->Release(
        *model,
        absl::ResourceExhaustedError("models that are in use fill max_model_memory; retry later"));
  }
  absl::SleepFor(kTimeToLookForRoom);
}

void Loader::Apply(Snapshot snapshot) {
  applied_ = std::move(snapshot);
  const absl::Status keys = options_.reload_keys();
  LOG_IF(ERROR, !keys.ok()) << keys.message();
  bool succeeded = keys.ok();
  Interruptibly([&] { succeeded &= reconciler_.Apply(applied_.manifest); });
  residents_.ForgetSizes();
  if (stop_.stop_requested()) return;
  if (reconciler_.TakeWantsRetry()) Reload();
  next_retry_ = succeeded ? absl::InfiniteFuture() : MonotonicNow() + kTimeToRetry;
  LOG_IF(INFO, succeeded) << "reloaded";
  LOG_IF(ERROR, !succeeded) << "the reload failed, and what could not be replaced still serves";
  const MutexLock lock(mutex_);
  ++(succeeded ? reloads_.succeeded : reloads_.failed);
  reloads_.last_succeeded = succeeded;
}

void Loader::Interruptibly(absl::FunctionRef<void()> work) {
  std::stop_source outdated;
  const std::stop_callback with_the_server(stop_.get_token(), [&] { outdated.request_stop(); });
  reconciler_.GiveUpStepsOn(outdated.get_token());
  const std::jthread watcher([&, before = Snapshot(options_.read())](std::stop_token over) {
    std::condition_variable_any never;
    while (!outdated.stop_requested()) {
      {
        const MutexLock lock(mutex_);
        never.wait_for(mutex_, over, kPollInterval, [] { return false; });
        if (over.stop_requested()) return;
        if (!reload_wanted_ && !options_.watch) continue;
      }
      if (Snapshot(options_.read()) != before) outdated.request_stop();
    }
  });
  work();
}

void Loader::Poll() {
  if (MonotonicNow() - polled_at_ < absl::FromChrono(kPollInterval)) return;
  polled_at_ = MonotonicNow();
  Snapshot now(options_.read());
  const bool due = now != applied_ || MonotonicNow() >= next_retry_;
  if (now != seen_) {
    seen_ = std::move(now);
    seen_since_ = MonotonicNow();
  } else if (due && MonotonicNow() - seen_since_ >= kQuietTime) {
    Apply(std::move(now));
  }
}

}  // namespace aotiserve
