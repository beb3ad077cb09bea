#include "server/grpc/connection.h"

#include <random>

#include <absl/base/no_destructor.h>
#include <absl/container/flat_hash_map.h>

#include "server/grpc/call_tracker.h"
#include "server/grpc/threads.h"

namespace aotiserve {
namespace {

using grpc_event_engine::experimental::EventEngine;
using grpc_event_engine::experimental::SliceBuffer;
using Done = absl::AnyInvocable<void(absl::Status)>;

constexpr size_t kMostOwnFrameBytes = 8 << 20;

absl::Status Ended() { return absl::UnavailableError("the connection has ended"); }

// gRPC has one read and one write under way at a time. No callback runs under the lock.
class Connection : public std::enable_shared_from_this<Connection> {
 public:
  Connection(ConnectionId id, std::shared_ptr<Socket> socket, std::shared_ptr<Budget> budget,
             const Limits& limits, CallTracker::AskForDrop ask_for_drop)
      : socket_(std::move(socket)),
        budget_(budget.get()),
        stall_timeout_(limits.stall_timeout),
        tracker_(id, socket_->Identify(), std::move(budget), limits, std::move(ask_for_drop)) {}

  void Read(Done done, SliceBuffer& buffer) {
    const MutexLock lock(mutex_);
    on_read_ = std::move(done);
    read_into_ = &buffer;
    if (tracker_.HasInput() || ended_) {
      return GrpcLoop().PostLast([self = shared_from_this()] { self->Deliver(); });
    }
    own_frames_ += tracker_.TakeStatusFrames();
    if (own_frames_.size() > kMostOwnFrameBytes) socket_->Close();
    if (!own_frames_.empty()) SendSoon();
    Receive();
  }

  // True if it is done at once, and `done` will not be called.
  bool Write(Done done, SliceBuffer& data) {
    const MutexLock lock(mutex_);
    for (size_t i = 0; i < data.Count(); ++i) tracker_.OnSending(data[i].as_string_view());
    unsent_.Swap(data);
    has_written_ = true;
    on_written_ = std::move(done);
    // The task that is running may have more replies to add.
    if (GrpcLoop().IsOwnThread() || sending_) {
      SendSoon();
      return false;
    }
    sending_ = true;
    if (!Send()) return false;
    sending_ = false;
    ClearSent();
    return true;
  }

  void Drop(StreamId stream, const absl::Status& why) {
    {
      const MutexLock lock(mutex_);
      tracker_.Drop(stream, why);
      has_dropped_ |= sending_;
    }
    Deliver();
  }

  void Tick() {
    {
      const MutexLock lock(mutex_);
      const int64_t written = socket_->bytes_written();
      sent_.moved = written - std::exchange(written_at_tick_, written);
      if (tracker_.Tick(sent_.was_waiting ? sent_.moved : 0)) socket_->Touch();
      socket_->SetHasOpenCalls(tracker_.HasCalls());
      sent_.Tick(sending_);
      // gRPC frees a dropped call's reply only once the write that is under way has ended.
      if (sent_.IsSilentFor(stall_timeout_) || (sent_.IsStalled() && has_dropped_)) {
        socket_->Close();
      }
    }
    Deliver();
  }

  std::shared_ptr<OpenCall> Find(StreamId stream) {
    const MutexLock lock(mutex_);
    return tracker_.Find(stream);
  }

  // False if it draws on another budget.
  bool SendAway(const Budget& budget) {
    if (&budget != budget_) return false;
    const MutexLock lock(mutex_);
    if (std::exchange(sent_away_, true)) return true;
    own_frames_ += GoAwayFrame();
    SendSoon();
    return true;
  }

  Socket& socket() { return *socket_; }

 private:
  void Receive() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    if (std::exchange(receiving_, true)) return;
    socket_->Read([self = shared_from_this()](std::string_view bytes) { self->OnReceived(bytes); });
  }

  void OnReceived(std::string_view bytes) {
    {
      const MutexLock lock(mutex_);
      receiving_ = false;
      const uint64_t requests = tracker_.requests();
      ended_ = bytes.empty() || !tracker_.OnReceived(bytes);
      if (tracker_.requests() > requests) socket_->Touch();
    }
    Deliver();
  }

  // Ends gRPC's read, if it has one and there is something to give it.
  void Deliver() {
    Done done;
    absl::Status status;
    {
      const MutexLock lock(mutex_);
      if (!on_read_) return;
      if (!tracker_.HasInput() && !ended_) return Receive();
      if (!tracker_.HasInput()) status = Ended();
      read_into_->Clear();
      tracker_.TakeInput([into = read_into_](auto slice) { into->Append(std::move(slice)); });
      done = std::exchange(on_read_, nullptr);
    }
    done(status);
  }

  void SendSoon() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    // gRPC's settings must be the first frame.
    if (!has_written_ || std::exchange(sending_, true)) return;
    GrpcLoop().Post([self = shared_from_this()] { self->SendNow(); });
  }

  void SendNow() {
    {
      const MutexLock lock(mutex_);
      if (!Send()) return;
    }
    OnSent(true);
  }

  // True if everything has gone out at once. Otherwise OnSent follows.
  bool Send() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    in_flight_.Swap(unsent_);
    own_frames_in_flight_.swap(own_frames_);
    on_sent_ = std::exchange(on_written_, nullptr);
    std::vector<std::string_view> parts(in_flight_.Count() + 1, own_frames_in_flight_);
    for (size_t i = 0; i < in_flight_.Count(); ++i) parts[i] = in_flight_[i].as_string_view();
    return socket_->Write(std::move(parts),
                          [self = shared_from_this()](bool ok) { self->OnSent(ok); });
  }

  Done ClearSent() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    if (in_flight_.Count() > 0) tracker_.OnSent();
    in_flight_.Clear();
    own_frames_in_flight_ = std::string();
    has_dropped_ = false;
    return std::exchange(on_sent_, nullptr);
  }

  void OnSent(bool ok) {
    Done done;
    {
      const MutexLock lock(mutex_);
      sending_ = false;
      done = ClearSent();
      if (on_written_ || !own_frames_.empty()) SendSoon();
    }
    if (done) done(ok ? absl::OkStatus() : Ended());
  }

  const std::shared_ptr<Socket> socket_;
  const Budget* const budget_;
  const absl::Duration stall_timeout_;
  Mutex mutex_;
  CallTracker tracker_ ABSL_GUARDED_BY(mutex_);

  Done on_read_ ABSL_GUARDED_BY(mutex_);
  SliceBuffer* read_into_ ABSL_GUARDED_BY(mutex_) = nullptr;
  bool receiving_ ABSL_GUARDED_BY(mutex_) = false;
  bool sent_away_ ABSL_GUARDED_BY(mutex_) = false;
  bool ended_ ABSL_GUARDED_BY(mutex_) = false;

  // What waits to be sent, and what is being sent. Our own frames follow those of gRPC.
  SliceBuffer unsent_ ABSL_GUARDED_BY(mutex_);
  std::string own_frames_ ABSL_GUARDED_BY(mutex_);
  Done on_written_ ABSL_GUARDED_BY(mutex_);
  SliceBuffer in_flight_ ABSL_GUARDED_BY(mutex_);
  std::string own_frames_in_flight_ ABSL_GUARDED_BY(mutex_);
  Done on_sent_ ABSL_GUARDED_BY(mutex_);
  bool sending_ ABSL_GUARDED_BY(mutex_) = false;
  bool has_written_ ABSL_GUARDED_BY(mutex_) = false;
  bool has_dropped_ ABSL_GUARDED_BY(mutex_) = false;  // A call, since this send began.
  Pace sent_ ABSL_GUARDED_BY(mutex_);
  int64_t written_at_tick_ ABSL_GUARDED_BY(mutex_) = 0;
};

// Every connection that gRPC holds, by its id. It ticks them all.
class Connections {
 public:
  static Connections& Get() {
    static absl::NoDestructor<Connections> connections;
    return *connections;
  }

  Connections() { TickLater(); }

  void Add(ConnectionId id, std::shared_ptr<Connection> connection) {
    const MutexLock lock(mutex_);
    all_[id] = std::move(connection);
  }
  void Remove(ConnectionId id) {
    const MutexLock lock(mutex_);
    all_.erase(id);
  }
  std::shared_ptr<Connection> Find(ConnectionId id) {
    const MutexLock lock(mutex_);
    const auto found = all_.find(id);
    return found != all_.end() ? found->second : nullptr;
  }
  std::vector<std::shared_ptr<Connection>> All() {
    std::vector<std::shared_ptr<Connection>> all;
    const MutexLock lock(mutex_);
    for (const auto& [id, connection] : all_) all.push_back(connection);
    return all;
  }

 private:
  void TickLater() {
    GrpcLoop().PostAfter(absl::ToChronoNanoseconds(Pace::kTick), [this] {
      for (const std::shared_ptr<Connection>& connection : All()) connection->Tick();
      TickLater();
    });
  }

  Mutex mutex_;
  absl::flat_hash_map<ConnectionId, std::shared_ptr<Connection>> all_ ABSL_GUARDED_BY(mutex_);
};

EventEngine::ResolvedAddress ToGrpc(Socket::Address address) {
  return {address.get(), address.size};
}

// It is random, so that no client can pass its calls off as another's.
ConnectionId NewConnectionId() {
  thread_local std::random_device random;
  return std::uniform_int_distribution<ConnectionId>()(random);
}

class Endpoint final : public EventEngine::Endpoint {
 public:
  Endpoint(std::shared_ptr<Socket> socket, std::shared_ptr<Budget> budget, const Limits& limits)
      : peer_(ToGrpc(socket->peer())), local_(ToGrpc(socket->local())) {
    const auto drop = [id = id_](StreamId stream, const absl::Status& why) {
      if (const auto connection = Connections::Get().Find(id)) connection->Drop(stream, why);
    };
    connection_ =
        std::make_shared<Connection>(id_, std::move(socket), std::move(budget), limits, drop);
    Connections::Get().Add(id_, connection_);
  }
  ~Endpoint() override {
    Connections::Get().Remove(id_);
    connection_->socket().Close();
  }

  bool Read(Done done, SliceBuffer* buffer, ReadArgs /*args*/) override {
    connection_->Read(std::move(done), *buffer);
    return false;
  }
  bool Write(Done done, SliceBuffer* data, WriteArgs /*args*/) override {
    return connection_->Write(std::move(done), *data);
  }
  const EventEngine::ResolvedAddress& GetPeerAddress() const override { return peer_; }
  const EventEngine::ResolvedAddress& GetLocalAddress() const override { return local_; }
  std::shared_ptr<TelemetryInfo> GetTelemetryInfo() const override { return nullptr; }

 private:
  const ConnectionId id_ = NewConnectionId();
  const EventEngine::ResolvedAddress peer_;
  const EventEngine::ResolvedAddress local_;
  std::shared_ptr<Connection> connection_;
};

}  // namespace

std::unique_ptr<EventEngine::Endpoint> MakeEndpoint(std::shared_ptr<Socket> socket,
                                                    std::shared_ptr<Budget> budget,
                                                    const Limits& limits) {
  return std::make_unique<Endpoint>(std::move(socket), std::move(budget), limits);
}

int SendAway(const Budget& budget) {
  const auto is_there = [&](const auto& connection) { return connection->SendAway(budget); };
  return static_cast<int>(std::ranges::count_if(Connections::Get().All(), is_there));
}

std::string_view HeaderOf(const grpc::CallbackServerContext& context, std::string_view name) {
  const auto [first, end] = context.client_metadata().equal_range({name.data(), name.size()});
  if (first == end) return {};
  const grpc::string_ref value = std::prev(end)->second;
  return {value.data(), value.size()};
}

std::shared_ptr<OpenCall> ClaimCall(const grpc::CallbackServerContext& context) {
  const auto ids = CallTracker::ParseHeader(HeaderOf(context, CallTracker::kHeader));
  const std::shared_ptr<Connection> connection =
      ids ? Connections::Get().Find(ids->first) : nullptr;
  std::shared_ptr<OpenCall> call = connection ? connection->Find(ids->second) : nullptr;
  if (call) call->has_handler = true;
  return call;
}

}  // namespace aotiserve
