// One HTTP connection. It takes up one request at a time, and charges it to the budget from its
// head to the last byte of its response. No thread waits for it.
#pragma once

#include <array>
#include <atomic>
#include <memory>
#include <optional>
#include <string>

#include "server/http/wire.h"
#include "server/net/pace.h"
#include "server/net/socket.h"

namespace aotiserve {

// What the connections of one port share.
struct HttpService {
  EventLoop& loop;
  const Dispatch slow_threads;  // For the decoding and encoding that would hold others up.
  const Limits limits;
  const absl::Duration max_connection_age;  // Zero for no limit.
  const std::shared_ptr<Budget> budget;
  const HttpHandler handler;
  const HttpGate gate;  // May be empty.
  std::atomic<bool> sends_clients_away = false;
  std::array<std::atomic<int64_t>, 600> responses{};  // By status.
};

// Its pending read, write or request keeps it alive. Thread-safe.
class HttpConnection : public std::enable_shared_from_this<HttpConnection> {
 public:
  HttpConnection(std::shared_ptr<HttpService> service, std::shared_ptr<Socket> socket)
      : service_(std::move(service)), socket_(std::move(socket)) {}

  void Start() { Advance({}); }
  void Tick();  // Call it every Pace::kTick.
  void Close();
  // Call it over and over as the server stops. It ends the connection once that has no request.
  void CloseIfIdle();

 private:
  enum class Phase : uint8_t {
    kHead,
    kBody,
    kHandling,
    kWriting,
    kDiscarding,  // The rest of a refused request, so that its client gets to read the refusal.
    kClosed,
  };

  // The budget's side of the request that is under way.
  struct Call {
    std::shared_ptr<Budget::Call> budget;
    Budget::Charge place = {budget, Budget::kOpenCalls};
    Budget::Charge transfer = {budget, Budget::kTransferBytes};
  };

  // A whole request, on its way to the handler.
  struct Arrival {
    uint64_t serial;
    HttpRequest request;
    bool compressed;
    ResponseStyle style;
  };

  void OnRead(std::string_view bytes);
  void Advance(std::string_view bytes);
  std::optional<Arrival> Parse(std::string_view& bytes) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::Status OpenCall(Caller caller) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::Status ChargeBody() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Handle(Arrival arrival, bool on_slow_loop);
  void HandleOnSlowLoop(Arrival arrival);
  absl::Status Send(uint64_t serial, ResponseStyle style, HttpResponse response);
  void Drop(uint64_t serial, const absl::Status& why);
  void Refuse(HttpResponse response) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Write(std::string head, HttpResponse response, Phase afterwards)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void OnWritten(bool sent) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Enter(Phase phase) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const std::shared_ptr<HttpService> service_;
  const std::shared_ptr<Socket> socket_;
  const Caller peer_ = socket_->Identify();
  const absl::Time opened_ = MonotonicNow();

  Mutex mutex_;
  Phase phase_ ABSL_GUARDED_BY(mutex_) = Phase::kHead;
  uint64_t serial_ ABSL_GUARDED_BY(mutex_) = 0;    // Of the request that is under way.
  uint64_t answered_ ABSL_GUARDED_BY(mutex_) = 0;  // Requests that their handler has answered.
  bool reading_ ABSL_GUARDED_BY(mutex_) = false;
  std::string unparsed_ ABSL_GUARDED_BY(mutex_);
  std::optional<RequestParser> parser_ ABSL_GUARDED_BY(mutex_);  // From a request's first byte.
  std::optional<Call> call_ ABSL_GUARDED_BY(mutex_);
  std::optional<Arrival> slow_arrival_ ABSL_GUARDED_BY(mutex_);  // Here, so that a drop frees it.
  PendingCall pending_ ABSL_GUARDED_BY(mutex_);

  // While a response is written.
  std::string head_ ABSL_GUARDED_BY(mutex_);
  std::optional<HttpResponse> response_ ABSL_GUARDED_BY(mutex_);
  Phase after_writing_ ABSL_GUARDED_BY(mutex_) = Phase::kHead;
  int64_t written_at_tick_ ABSL_GUARDED_BY(mutex_) = 0;

  absl::Time close_at_ ABSL_GUARDED_BY(mutex_) = absl::InfiniteFuture();

  // Both start again with each phase.
  Pace pace_ ABSL_GUARDED_BY(mutex_);
  int ticks_ ABSL_GUARDED_BY(mutex_) = 0;
};

}  // namespace aotiserve
