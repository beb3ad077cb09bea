// A servable for RowsSignature whose requests wait until a test answers them.
#pragma once

#include <condition_variable>
#include <map>
#include <mutex>
#include <thread>

#include "runtime/lifecycle/registry.h"
#include "tests/unit/support.h"

namespace aotiserve {

// The test's side of a FakeServable. It outlives the servable. Thread-safe.
class Backstage {
 public:
  // Returns a request's input as its output, once that request has arrived.
  void Answer(Ticket ticket) {
    Await([&] { return waiting_.contains(ticket); });
    Request request = *Take(ticket);
    std::move(request.done)(request.inputs.tensors);
  }

  void AwaitDrain() {
    Await([&] { return draining_; });
  }

  size_t CountWaiting() {
    const std::lock_guard lock(mutex_);
    return waiting_.size();
  }

  std::vector<int64_t> LengthsOf(Ticket ticket) {
    const std::lock_guard lock(mutex_);
    return waiting_.at(ticket).lengths;
  }

  std::string TraceparentOf(Ticket ticket) {
    const std::lock_guard lock(mutex_);
    return std::string(waiting_.at(ticket).trace.traceparent);
  }

  std::atomic<Health> health = Health::kServing;
  std::atomic<std::thread::id> destroyed_on;
  std::vector<Ticket> cancelled;  // Only for tests that cancel on one thread.

 private:
  friend class FakeServable;

  void Await(auto condition) {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, condition);
  }

  std::optional<Request> Take(Ticket ticket) {
    const std::lock_guard lock(mutex_);
    auto node = waiting_.extract(ticket);
    return node ? std::optional(std::move(node.mapped())) : std::nullopt;
  }

  std::mutex mutex_;
  std::condition_variable changed_;
  std::map<Ticket, Request> waiting_;
  Ticket next_ticket_ = 0;
  bool draining_ = false;
};

class FakeServable final : public Servable {
 public:
  // Without a backstage, it answers each request at once.
  explicit FakeServable(Backstage* backstage, Signature signature = RowsSignature())
      : signature_(std::move(signature)), backstage_(backstage) {}
  ~FakeServable() override {
    if (backstage_ != nullptr) backstage_->destroyed_on = std::this_thread::get_id();
  }

  const Signature& signature() const override { return signature_; }
  Health health() override { return backstage_ ? backstage_->health.load() : Health::kServing; }

  Ticket Submit(Request request) override {
    if (backstage_ == nullptr) {
      std::move(request.done)(request.inputs.tensors);
      return 0;
    }
    const std::lock_guard lock(backstage_->mutex_);
    backstage_->waiting_.emplace(backstage_->next_ticket_, std::move(request));
    backstage_->changed_.notify_all();
    return backstage_->next_ticket_++;
  }

  void Cancel(Ticket ticket) override {
    std::optional<Request> request = backstage_ ? backstage_->Take(ticket) : std::nullopt;
    if (!request) return;
    backstage_->cancelled.push_back(ticket);
    std::move(request->done)(absl::CancelledError("its caller has left"));
  }

  void Drain() override {
    if (backstage_ == nullptr) return;
    const std::lock_guard lock(backstage_->mutex_);
    backstage_->draining_ = true;
    backstage_->changed_.notify_all();
  }

 private:
  const Signature signature_;
  Backstage* const backstage_;
};

inline void InstallFake(Registry& registry, const ModelConfig& config,
                        Backstage* backstage = nullptr) {
  registry.Install({config,
                    registry.Mark(config.name, config.version, ModelState::kLoading),
                    {},
                    std::make_unique<FakeServable>(backstage)});
}

// It fails for an entry whose `model` is "broken", and takes fewer rows if that is "narrow".
inline absl::StatusOr<LoadedModel> MakeFake(const ModelConfig& config,
                                            std::shared_ptr<ModelMetrics> metrics,
                                            std::stop_token /*stop*/) {
  if (config.package().model == "broken") return absl::FailedPreconditionError("it is broken");
  Signature signature = RowsSignature();
  if (config.package().model == "narrow") signature.dims[0].bounds.max = 8;
  return LoadedModel{config,
                     std::move(metrics),
                     {},
                     std::make_unique<FakeServable>(nullptr, std::move(signature))};
}

}  // namespace aotiserve
