#include "server/grpc/call_tracker.h"

#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>

namespace aotiserve {
namespace {

using enum FrameHeader::Type;
using enum FrameHeader::Flag;
using Reason = Budget::DropReason;

constexpr size_t kLongestFrame = 16 << 10;  // HTTP/2's default, which the server never raises.
constexpr size_t kLongestHeaders = 128 << 10;
// A stream's handler takes up no more requests at once. The others lie in gRPC's buffer.
constexpr size_t kMostRequestsTakenUp = 256;
// gRPC keeps a record of each frame, which outweighs a short one.
constexpr size_t kShortFrame = 1024;
constexpr int64_t kCostOfAFrame = 128;

// The size of the frame that starts with `bytes`, as far as it is known.
size_t SizeOfFrame(std::string_view bytes) {
  return FrameHeader::kSize +
         (bytes.size() < FrameHeader::kSize ? 0 : FrameHeader::Read(bytes).length);
}

}  // namespace

std::optional<std::pair<ConnectionId, StreamId>> CallTracker::ParseHeader(std::string_view value) {
  std::pair<ConnectionId, StreamId> call;
  const bool valid = value.size() > 16 && absl::SimpleHexAtoi(value.substr(0, 16), &call.first) &&
                     absl::SimpleHexAtoi(value.substr(16), &call.second);
  return valid ? std::optional(call) : std::nullopt;
}

void CallTracker::Pass(std::string_view bytes) {
  if (!bytes.empty()) input_.push_back(Slice::FromCopiedBuffer(bytes.data(), bytes.size()));
}

bool CallTracker::OnReceived(std::string_view bytes) {
  const std::string_view preface = bytes.substr(0, preface_left_);
  Pass(preface);
  preface_left_ -= preface.size();
  bytes.remove_prefix(preface.size());

  while (!bytes.empty()) {
    const bool whole = partial_frame_.empty() && bytes.size() >= SizeOfFrame(bytes);
    std::string_view frame = bytes.substr(
        0, whole ? SizeOfFrame(bytes) : SizeOfFrame(partial_frame_) - partial_frame_.size());
    bytes.remove_prefix(frame.size());
    if (!whole) frame = partial_frame_.append(frame);
    if (SizeOfFrame(frame) > FrameHeader::kSize + kLongestFrame) return false;
    if (frame.size() < SizeOfFrame(frame)) {
      // On a slow link, the call that this frame belongs to has not gone silent.
      const auto found =
          streams_.find(frame.size() > FrameHeader::kSize ? FrameHeader::Read(frame).stream : 0);
      if (found != streams_.end()) ++found->second.upload.moved;
      continue;
    }
    if (!OnFrame(frame)) return false;
    partial_frame_.clear();
  }
  return true;
}

bool CallTracker::OnFrame(std::string_view frame) {
  const FrameHeader header = FrameHeader::Read(frame);
  if (partial_headers_.empty() == (header.type == kContinuation)) return false;
  if (header.type == kHeaders || header.type == kContinuation) return OnHeaders(header, frame);

  bool ends_read = false;
  if (const auto found = streams_.find(header.stream); found != streams_.end()) {
    Stream& stream = found->second;
    if (header.type == kReset) {
      streams_.erase(found);
    } else if (header.type == kData && stream.dropped.ok() && !stream.finished) {
      std::string_view data = frame.substr(FrameHeader::kSize);
      if (header.Has(kPadded)) {
        if (data.empty() || static_cast<uint8_t>(data[0]) >= data.size()) return false;
        data = data.substr(1, data.size() - 1 - static_cast<uint8_t>(data[0]));
      }
      stream.client_done |= header.Has(kEndStream);
      ends_read = OnData(header.stream, stream, data);
    }
  }
  Pass(frame);
  // gRPC decompresses all that one read completes before any handler can refuse it.
  if (ends_read) input_.emplace_back();
  return true;
}

bool CallTracker::OnHeaders(const FrameHeader& header, std::string_view frame) {
  const size_t last_frame = partial_headers_.size();
  partial_headers_ += frame;
  const FrameHeader first = FrameHeader::Read(partial_headers_);
  if (header.stream != first.stream || partial_headers_.size() > kLongestHeaders) return false;
  if (!header.Has(kEndHeaders)) return true;

  std::string block = std::exchange(partial_headers_, {});
  const StreamId id = header.stream;
  if (id <= last_stream_ || id % 2 == 0) {  // It starts no call.
    Pass(block);
    return true;
  }
  last_stream_ = id;
  const auto header_bytes = static_cast<int64_t>(block.size());
  block[last_frame + FrameHeader::kFlagsAt] = static_cast<char>(header.flags & ~kEndHeaders);
  Pass(block +=
       LastHeaderFrame(id, kHeader, absl::StrCat(absl::Hex(id_, absl::kZeroPad16), absl::Hex(id))));

  const std::shared_ptr<Budget::Call> budget =
      budget_->Open(peer_, [ask = ask_for_drop_, id](const absl::Status& why) { ask(id, why); });
  Stream& stream = streams_
                       .emplace(id, Stream{std::make_shared<OpenCall>(budget),
                                           {budget, Budget::kOpenCalls},
                                           {budget, Budget::kTransferBytes}})
                       .first->second;
  stream.client_done = first.Has(kEndStream);
  if (const absl::Status room = stream.place.Resize(1); !room.ok()) {
    Refuse(id, stream, Reason::kNoRoom, room);
  }
  if (header_bytes > Budget::kOverhead) {
    Charge(id, stream, header_bytes);
  }
  return true;
}

// A request is charged in full when it starts, so one that is let in has room to finish.
bool CallTracker::OnData(StreamId id, Stream& stream, std::string_view data) {
  bool inflates = false;
  stream.upload.moved += std::ssize(data);
  if (stream.upload.was_waiting) backlog_received_ += std::ssize(data);
  const auto on_header = [&](std::string_view header) {
    const int64_t length = ReadBigEndian(header.substr(1));
    stream.compressed = header[0] != 0;
    if (length > limits_.max_message_size) {
      Refuse(id, stream, Reason::kTooLarge,
             absl::ResourceExhaustedError(absl::StrCat(
                 "the request has ", length, " bytes, and is larger than max_message_size of ",
                 limits_.max_message_size)));
    }
    stream.unanswered.push_back(0);
    const bool taken_up = stream.unanswered.size() <= kMostRequestsTakenUp;
    Charge(id, stream, length + (taken_up ? Budget::kOverhead : kCostOfAFrame));
    return length;
  };
  stream.requests.Feed(data, on_header, [&](std::string_view /*chunk*/, bool last) {
    inflates |= last && stream.compressed;
    requests_ += static_cast<int>(last);
  });
  if (data.size() < kShortFrame && stream.requests.mid_record()) Charge(id, stream, kCostOfAFrame);
  return inflates;
}

void CallTracker::Charge(StreamId id, Stream& stream, int64_t bytes) {
  if (!stream.dropped.ok()) return;
  const absl::Status room = stream.charge.Resize(stream.charge.amount() + bytes);
  // The budget has just dropped the call, and that drop knows the reason.
  if (absl::IsCancelled(room)) return;
  if (IsTooLarge(room)) return Refuse(id, stream, Reason::kTooLarge, room);
  if (!room.ok()) return Refuse(id, stream, Reason::kNoRoom, room);
  if (!stream.unanswered.empty()) stream.unanswered.back() += bytes;
}

void CallTracker::Refuse(StreamId id, Stream& stream, Reason reason, const absl::Status& why) {
  stream.call->budget->Drop(reason, why);
  Drop(id, why);
}

void CallTracker::Drop(StreamId stream, const absl::Status& why) {
  const auto found = streams_.find(stream);
  if (found == streams_.end() || !found->second.dropped.ok()) return;
  found->second.dropped = why;
  if (found->second.finished) return;
  Pass(CancelFrame(stream));
  to_be_told_.push_back(stream);
}

void CallTracker::OnSending(std::string_view bytes) {
  const auto on_header = [&](std::string_view header) {
    outgoing_frame_ = FrameHeader::Read(header);
    return outgoing_frame_.length;
  };
  outgoing_.Feed(bytes, on_header, [&](std::string_view body, bool /*last*/) {
    const FrameHeader& frame = outgoing_frame_;
    const auto found = streams_.find(frame.stream);
    if (found == streams_.end()) return;
    Stream& stream = found->second;
    if (frame.type == kReset || (frame.type == kHeaders && frame.Has(kEndStream))) {
      if (!std::exchange(stream.finished, true)) finished_.push_back(frame.stream);
    }
    stream.reply_started |= frame.type == kHeaders;
    if (frame.type != kData) return;
    stream.download.moved += std::ssize(body);
    if (stream.download.was_waiting) backlog_sent_ += std::ssize(body);
    // Each of our calls answers its requests one for one, and in order.
    stream.replies.Feed(
        body, [](std::string_view header) { return ReadBigEndian(header.substr(1)); },
        [&](std::string_view /*chunk*/, bool last) {
          if (!last || stream.unanswered.empty()) return;
          stream.charge
              .Resize(std::max<int64_t>(stream.charge.amount() - stream.unanswered.front(), 0))
              .IgnoreError();
          stream.unanswered.pop_front();
        });
  });
}

void CallTracker::OnSent() {
  for (const StreamId id : finished_) streams_.erase(id);
  finished_.clear();
}

bool CallTracker::Tick(int64_t slowly_sent) {
  const int64_t received = std::exchange(backlog_received_, 0);
  const int64_t sent = std::exchange(backlog_sent_, 0) + slowly_sent;
  bool in_use = false;
  for (auto& [id, stream] : streams_) {
    const OpenCall& call = *stream.call;
    const bool uploads = stream.requests.mid_record() || (!call.has_handler && !stream.client_done);
    stream.upload.Tick(uploads && call.reading && !stream.finished, received);
    stream.download.Tick(call.writing || stream.finished, sent);
    const bool stalled = stream.upload.IsStalled() || stream.download.IsStalled();
    if (std::exchange(stream.stalled, stalled) || stalled) call.budget->SetStalled(stalled);
    in_use |= !stalled && !stream.unanswered.empty();

    const bool unsent = stream.upload.IsSilentFor(limits_.stall_timeout);
    if (!unsent && !stream.download.IsSilentFor(limits_.stall_timeout)) continue;
    Refuse(id, stream, Reason::kTimedOut, SilentFor(limits_.stall_timeout, unsent));
  }
  return in_use;
}

std::shared_ptr<OpenCall> CallTracker::Find(StreamId stream) const {
  const auto found = streams_.find(stream);
  return found != streams_.end() && found->second.dropped.ok() ? found->second.call : nullptr;
}

void CallTracker::TakeInput(absl::FunctionRef<void(Slice)> take) {
  while (!input_.empty()) {
    Slice slice = std::move(input_.front());
    input_.pop_front();
    if (slice.empty()) return;
    take(std::move(slice));
  }
}

std::string CallTracker::TakeStatusFrames() {
  std::string frames;
  for (const StreamId id : std::exchange(to_be_told_, {})) {
    const auto stream = streams_.extract(id);
    if (!stream || stream.mapped().finished) continue;  // It has ended meanwhile.
    frames += FinalStatusFrames(id, stream.mapped().dropped, stream.mapped().reply_started);
  }
  return frames;
}

}  // namespace aotiserve
