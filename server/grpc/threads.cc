#include "server/grpc/threads.h"

#include <grpc/event_engine/event_engine.h>

#include <algorithm>

#include "runtime/base/resources.h"

namespace aotiserve {
namespace {

namespace engine = grpc_event_engine::experimental;

// It runs tasks and timers. The server accepts its connections itself, and makes none.
class LoopEngine final : public engine::EventEngine {
 public:
  explicit LoopEngine(EventLoop& loop) : loop_(loop) {}

  void Run(absl::AnyInvocable<void()> task) override { loop_.Post(std::move(task)); }
  void Run(Closure* closure) override {
    Run([closure] { closure->Run(); });
  }
  TaskHandle RunAfter(Duration delay, absl::AnyInvocable<void()> task) override {
    const auto [time, serial] = loop_.PostAfter(delay, std::move(task));
    return {time, serial};
  }
  TaskHandle RunAfter(Duration delay, Closure* closure) override {
    return RunAfter(delay, [closure] { closure->Run(); });
  }
  bool Cancel(TaskHandle handle) override { return loop_.Cancel({handle.keys[0], handle.keys[1]}); }
  bool IsWorkerThread() override { return loop_.IsOwnThread(); }

  absl::StatusOr<std::unique_ptr<Listener>> CreateListener(
      Listener::AcceptCallback, absl::AnyInvocable<void(absl::Status)>,
      const engine::EndpointConfig&, std::unique_ptr<engine::MemoryAllocatorFactory>) override {
    return NoNetwork();
  }
  ConnectionHandle Connect(OnConnectCallback done, const ResolvedAddress&,
                           const engine::EndpointConfig&, engine::MemoryAllocator,
                           Duration) override {
    Run([done = std::move(done)]() mutable { done(NoNetwork()); });
    return ConnectionHandle::kInvalid;
  }
  bool CancelConnect(ConnectionHandle) override { return false; }
  absl::StatusOr<std::unique_ptr<DNSResolver>> GetDNSResolver(
      const DNSResolver::ResolverOptions&) override {
    return NoNetwork();
  }

 private:
  static absl::Status NoNetwork() { return absl::UnimplementedError("gRPC has no network here"); }

  EventLoop& loop_;
};

}  // namespace

EventLoop& GrpcLoop() {
  static EventLoop* const kLoop = [] {
    auto* loop = new EventLoop(std::clamp(UsableCores(), 2, 16));
    engine::SetDefaultEventEngine(std::make_shared<LoopEngine>(*loop));
    return loop;
  }();
  return *kLoop;
}

Dispatch OnGrpcThreads() {
  return [&loop = GrpcLoop()](EventLoop::Task task) { loop.Post(std::move(task)); };
}

Dispatch BehindReadyWork() {
  return [&loop = GrpcLoop()](EventLoop::Task task) { loop.Defer(std::move(task)); };
}

}  // namespace aotiserve
