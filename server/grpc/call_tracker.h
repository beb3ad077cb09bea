// gRPC shows a handler its request only once all of it is in memory, and says nothing of a reply
// that is not read. So this stands between a connection's bytes and gRPC. It charges each call to
// the budget from its first byte, sees which calls have stalled, and can end one without the
// others.
#pragma once

#include <grpc/event_engine/slice.h>

#include <deque>
#include <functional>
#include <list>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include <absl/container/node_hash_map.h>
#include <absl/functional/function_ref.h>

#include "server/grpc/frames.h"
#include "server/grpc/open_call.h"
#include "server/net/pace.h"

namespace aotiserve {

using ConnectionId = uint64_t;

// One for each connection. It does no I/O and reads no clock. Not thread-safe.
class CallTracker {
 public:
  using Slice = grpc_event_engine::experimental::Slice;
  // Asks for a call of Drop. The budget calls it, on any thread.
  using AskForDrop = std::function<void(StreamId, const absl::Status&)>;

  // It adds this header to each call, so that the handler can find its OpenCall.
  static constexpr std::string_view kHeader = "aotiserve-call";
  static std::optional<std::pair<ConnectionId, StreamId>> ParseHeader(std::string_view value);

  CallTracker(ConnectionId id, Caller peer, std::shared_ptr<Budget> budget, const Limits& limits,
              AskForDrop ask)
      : id_(id),
        peer_(peer),
        budget_(std::move(budget)),
        limits_(limits),
        ask_for_drop_(std::move(ask)) {}

  // Takes the client's bytes. False if they are not HTTP/2.
  bool OnReceived(std::string_view bytes);
  // Looks at gRPC's bytes, on their way to the client.
  void OnSending(std::string_view bytes);
  // All of those bytes have left.
  void OnSent();
  // Call it every Pace::kTick, with the bytes that a write which had to wait has sent since. Gives
  // whether any call is being worked on, by either side.
  bool Tick(int64_t slowly_sent = 0);
  bool HasCalls() const { return !streams_.empty(); }
  // Cancels a call for gRPC, and later tells its client why.
  void Drop(StreamId stream, const absl::Status& why);
  // Null if that call has ended.
  std::shared_ptr<OpenCall> Find(StreamId stream) const;
  uint64_t requests() const { return requests_; }  // All that have arrived.

  // What gRPC should read next. Each slice is one call's, so that it keeps no other's bytes alive.
  bool HasInput() const { return !input_.empty(); }
  void TakeInput(absl::FunctionRef<void(Slice)> take);
  // The frames that tell clients why their calls were dropped. Take them only once gRPC has read
  // all its input, since it may write to those calls until then.
  std::string TakeStatusFrames();

 private:
  struct Stream {
    std::shared_ptr<OpenCall> call;
    Budget::Charge place;
    Budget::Charge charge;
    std::list<int64_t> unanswered;  // The charge of each request.
    MessageScanner requests;
    MessageScanner replies;
    Pace upload;
    Pace download;
    bool compressed = false;  // The request that is arriving.
    bool client_done = false;
    bool reply_started = false;
    bool finished = false;  // Its last frame is on its way.
    bool stalled = false;
    absl::Status dropped;
  };

  bool OnFrame(std::string_view frame);
  bool OnHeaders(const FrameHeader& header, std::string_view frame);
  // Gives whether a compressed request is complete.
  bool OnData(StreamId id, Stream& stream, std::string_view data);
  void Charge(StreamId id, Stream& stream, int64_t bytes);
  void Refuse(StreamId id, Stream& stream, Budget::DropReason reason, const absl::Status& why);
  void Pass(std::string_view bytes);

  const ConnectionId id_;
  const Caller peer_;
  const std::shared_ptr<Budget> budget_;
  const Limits limits_;
  const AskForDrop ask_for_drop_;

  absl::node_hash_map<StreamId, Stream> streams_;
  StreamId last_stream_ = 0;
  uint64_t requests_ = 0;
  std::vector<StreamId> to_be_told_;  // That they were dropped.
  std::vector<StreamId> finished_;
  int64_t backlog_received_ = 0;  // Both since the last tick.
  int64_t backlog_sent_ = 0;

  // gRPC gets only whole frames and whole blocks of headers, so that a reset can go in at any time.
  size_t preface_left_ = 24;
  std::string partial_frame_;
  std::string partial_headers_;
  std::deque<Slice> input_;  // An empty slice ends a read.

  FrameScanner outgoing_;
  FrameHeader outgoing_frame_{};
};

}  // namespace aotiserve
