// The one thread that loads and unloads models. SIGHUP, changed files and clients give it work.
#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <optional>
#include <string>
#include <thread>

#include <absl/functional/any_invocable.h>
#include <absl/functional/function_ref.h>

#include "runtime/base/mutex.h"
#include "runtime/lifecycle/reconciler.h"
#include "runtime/lifecycle/residents.h"
#include "runtime/lifecycle/waiting_room.h"

namespace aotiserve {

// Thread-safe. No method but Join blocks.
class Loader {
 public:
  struct Options {
    std::function<Manifest()> read;  // What should be served now.
    ServableFactory factory;
    bool skip_failed = false;
    bool watch = false;
    int first_loads_at_once = 1;
    std::function<absl::Status()> reload_keys = absl::OkStatus;  // From `api_key_file`.
  };
  struct Reloads {
    int64_t succeeded = 0;
    int64_t failed = 0;
    bool last_succeeded = true;
  };
  using Done = absl::AnyInvocable<void(const absl::Status&)>;

  // `registry` must outlive this.
  Loader(Options options, const Manifest& first, Registry& registry);
  Loader(const Loader&) = delete;
  Loader& operator=(const Loader&) = delete;
  ~Loader() { Join(); }

  void Start();
  // How the first manifest's loads ended. Nothing while they are still going on.
  std::optional<absl::Status> started() const;

  // Reads the manifest again and applies it. Calls that arrive during a load make one reload.
  void Reload();
  Reloads reloads() const;

  // As in the Reconciler. Each calls `done` exactly once, on any thread.
  void Enable(std::string name, Done done);
  void Disable(std::string name, Done done);

  // Each model that has requests in it is loaded in its turn.
  WaitingRoom& waiting_room() { return *waiting_room_; }

  // Gives up the load in progress, and starts no other.
  void Stop() { stop_.request_stop(); }
  void Join();

 private:
  struct Command {
    absl::AnyInvocable<absl::Status()> run;
    Done done;
  };
  // All that a reload would act on, without the files' bytes.
  struct Snapshot {
    explicit Snapshot(Manifest read);
    bool operator==(const Snapshot&) const = default;

    Manifest manifest;
    std::vector<std::vector<FileStamp>> stamps;
  };

  void Enqueue(Command command);
  void Run();
  void Apply(Snapshot snapshot);
  // Runs `work`, and gives up a Python step that is starting once a newer reload is due.
  void Interruptibly(absl::FunctionRef<void()> work);
  void Poll();
  void LoadFirstInDemand();
  absl::Status Wake(const ModelConfig& config);

  const Options options_;
  std::stop_source stop_;
  const std::shared_ptr<WaitingRoom> waiting_room_;

  // Only for the thread.
  Reconciler reconciler_;
  Residents residents_;
  std::optional<absl::Time> full_since_;  // While models in use keep another from loading.
  absl::Time polled_at_;
  Snapshot applied_;
  Snapshot seen_;
  absl::Time seen_since_;
  absl::Time next_retry_ = absl::InfiniteFuture();

  mutable Mutex mutex_;
  std::condition_variable_any woken_;
  std::optional<absl::Status> started_ ABSL_GUARDED_BY(mutex_);
  bool reload_wanted_ ABSL_GUARDED_BY(mutex_) = false;
  std::deque<Command> commands_ ABSL_GUARDED_BY(mutex_);
  Reloads reloads_ ABSL_GUARDED_BY(mutex_);
  std::thread thread_;
};

}  // namespace aotiserve
