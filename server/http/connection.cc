#include "server/http/connection.h"

#include <absl/status/status_macros.h>
#include <absl/strings/numbers.h>

#include "server/http/compression.h"

namespace aotiserve {
namespace {

constexpr std::string_view kContinue = "HTTP/1.1 100 Continue\r\n\r\n";
constexpr absl::Duration kLongestDiscard = absl::Seconds(5);
constexpr size_t kMostBytesDecodedAtOnce = 1 << 20;  // On a network thread.
constexpr int kRequestTimeout = 408;

}  // namespace

void HttpConnection::OnRead(std::string_view bytes) {
  {
    const MutexLock lock(mutex_);
    reading_ = false;
    // A client that has shut only its own side can still read this response.
    if (bytes.empty() && phase_ == Phase::kWriting) {
      after_writing_ = Phase::kClosed;
      return;
    }
    if (bytes.empty()) return Enter(Phase::kClosed);
    pace_.moved += std::ssize(bytes);
    reading_ = true;  // Until these bytes are taken, so that no later ones pass them.
  }
  Advance(bytes);
}

// Takes `bytes`, if a read has brought any, and hands on the next request if that is whole.
void HttpConnection::Advance(std::string_view bytes) {
  std::optional<Arrival> arrival;
  {
    const MutexLock lock(mutex_);
    if (!bytes.empty()) reading_ = false;
    const bool buffered = !unparsed_.empty();
    std::string_view rest = buffered ? unparsed_.append(bytes) : bytes;
    if (!rest.empty() && (phase_ == Phase::kHead || phase_ == Phase::kBody)) arrival = Parse(rest);
    const bool wanted =
        phase_ < Phase::kWriting || (phase_ == Phase::kWriting && after_writing_ < Phase::kWriting);
    std::string(wanted ? rest : "").swap(unparsed_);
    // A read stays open during a request, to see whether its client leaves.
    if (phase_ != Phase::kClosed && unparsed_.size() <= RequestParser::kLongestHead &&
        !std::exchange(reading_, true)) {
      socket_->Read([self = shared_from_this()](std::string_view more) { self->OnRead(more); });
    }
  }
  if (arrival) Handle(*std::move(arrival), /*on_slow_loop=*/false);
}

std::optional<HttpConnection::Arrival> HttpConnection::Parse(std::string_view& bytes) {
  if (!parser_) {
    parser_.emplace(service_->limits.max_message_size);
    ticks_ = 0;
  }
  RequestParser& parser = *parser_;
  std::optional<HttpResponse> refusal = parser.Feed(bytes);
  absl::Status room;
  const bool head_is_new = !refusal && phase_ == Phase::kHead && parser.has_head();
  Caller caller = peer_;
  if (head_is_new && service_->gate) {
    if (auto barred = service_->gate(parser, caller)) refusal.emplace(*std::move(barred));
  }
  if (head_is_new && !refusal) room = OpenCall(caller);
  if (!refusal && room.ok() && parser.has_head()) {
    if (std::optional<HttpResponse> bad = parser.Feed(bytes)) refusal.emplace(*std::move(bad));
    room = ChargeBody();
  }
  // The budget has just dropped the call, and that drop knows the reason.
  if (absl::IsCancelled(room) && !refusal) return std::nullopt;
  if (refusal || !room.ok()) {
    Refuse(refusal ? *std::move(refusal) : ErrorResponse(room));
    return std::nullopt;
  }
  if (!parser.is_done()) {
    if (head_is_new && parser.ExpectsContinue()) Write(std::string(kContinue), {}, Phase::kBody);
    return std::nullopt;
  }
  Arrival arrival = {serial_, parser.Take(), parser.IsCompressed(), parser.style()};
  if (call_) arrival.request.budget = call_->budget;
  arrival.request.slow_threads = &service_->slow_threads;
  parser_.reset();
  Enter(Phase::kHandling);
  return arrival;
}

absl::Status HttpConnection::OpenCall(Caller caller) {
  socket_->Touch();
  Enter(Phase::kBody);
  Call& call = call_.emplace(service_->budget->Open(
      caller, [known = weak_from_this(), serial = serial_](const absl::Status& why) {
        if (const auto self = known.lock()) self->Drop(serial, why);
      }));
  RETURN_IF_ERROR(call.place.Resize(1));
  return ChargeBody();
}

// A body of a declared size is charged in full when it starts, so it has room to finish.
absl::Status HttpConnection::ChargeBody() {
  if (!call_ || !parser_) return absl::OkStatus();
  return call_->transfer.Resize(parser_->BodyMemory() + Budget::kOverhead);
}

void HttpConnection::HandleOnSlowLoop(Arrival arrival) {
  const MutexLock lock(mutex_);
  if (serial_ != arrival.serial || phase_ != Phase::kHandling) return;
  slow_arrival_ = std::move(arrival);
  service_->slow_threads([self = shared_from_this()] {
    std::optional<Arrival> wanted;
    {
      const MutexLock held(self->mutex_);
      wanted.swap(self->slow_arrival_);
    }
    if (wanted) self->Handle(*std::move(wanted), /*on_slow_loop=*/true);
  });
}

void HttpConnection::Handle(Arrival arrival, bool on_slow_loop) {
  Respond respond = [self = shared_from_this(), serial = arrival.serial,
                     style = arrival.style](HttpResponse response) {
    return self->Send(serial, style, std::move(response));
  };
  HttpRequest& request = arrival.request;
  const size_t max_body = service_->limits.max_message_size;
  const size_t most = on_slow_loop ? max_body : std::min(max_body, kMostBytesDecodedAtOnce);
  if (arrival.compressed && !request.body.empty()) {
    absl::StatusOr<std::string> body = Inflate(request.body, most);
    if (IsTooLarge(body.status()) && most < max_body) return HandleOnSlowLoop(std::move(arrival));
    if (!body.ok()) return respond(ErrorResponse(body.status())).IgnoreError();
    request.body = *std::move(body);
  }
  size_t json_length = 0;  // Raw tensors take no time.
  if (!absl::SimpleAtoi(request.json_length, &json_length)) json_length = request.body.size();
  if (std::min(json_length, request.body.size()) > most) {
    return HandleOnSlowLoop(std::move(arrival));
  }

  const PendingCall pending = service_->handler(std::move(request), std::move(respond));
  {
    const MutexLock lock(mutex_);
    if (serial_ == arrival.serial && phase_ == Phase::kHandling) {
      pending_ = pending;
      return;
    }
    if (answered_ > arrival.serial) return;
  }
  pending.Cancel();
}

absl::Status HttpConnection::Send(uint64_t serial, ResponseStyle style, HttpResponse response) {
  const absl::Duration max_age = service_->max_connection_age;
  const bool too_old = max_age > absl::ZeroDuration() && MonotonicNow() - opened_ > max_age;
  style.keep_alive &= !too_old && !service_->sends_clients_away;
  std::string head = PrepareResponse(response, style);

  const MutexLock lock(mutex_);
  if (serial != serial_ || phase_ != Phase::kHandling || !call_) return CallerHasLeft();
  answered_ = serial + 1;
  pending_ = {};
  Budget::Results& room = response.room ? *response.room : response.room.emplace(call_->budget);
  absl::Status fits = room.SetReplySize(std::ssize(response.body));
  if (!fits.ok()) {
    Refuse(ErrorResponse(absl::ResourceExhaustedError(fits.message())));
    return fits;
  }
  ++service_->responses[response.status];
  Write(std::move(head), std::move(response), style.keep_alive ? Phase::kHead : Phase::kClosed);
  return absl::OkStatus();
}

void HttpConnection::Drop(uint64_t serial, const absl::Status& why) {
  const MutexLock lock(mutex_);
  if (serial != serial_ || !call_) return;
  if (phase_ == Phase::kWriting || phase_ == Phase::kClosed) return Enter(Phase::kClosed);
  Refuse(absl::IsDeadlineExceeded(why) ? ErrorResponse(kRequestTimeout, why.message())
                                       : ErrorResponse(why));
}

// Ends the request that is under way, and then the connection.
void HttpConnection::Refuse(HttpResponse response) {
  ++service_->responses[response.status];
  const ResponseStyle style = {.id = parser_ && parser_->has_head() ? parser_->style().id : ""};
  parser_.reset();
  call_.reset();
  std::string head = PrepareResponse(response, style);
  Write(std::move(head), std::move(response), Phase::kDiscarding);
}

void HttpConnection::Write(std::string head, HttpResponse response, Phase afterwards) {
  head_ = std::move(head);
  const std::string& body = response_.emplace(std::move(response)).body;
  after_writing_ = afterwards;
  Enter(Phase::kWriting);
  const bool sent = socket_->Write({head_, body}, [self = shared_from_this()](bool ok) {
    const MutexLock lock(self->mutex_);
    self->OnWritten(ok);
  });
  if (sent) OnWritten(true);
}

void HttpConnection::OnWritten(bool sent) {
  response_.reset();
  if (!sent || phase_ == Phase::kClosed) return Enter(Phase::kClosed);
  if (after_writing_ != Phase::kBody) {
    socket_->Touch();
    call_.reset();
    ++serial_;
  }
  Enter(after_writing_);
  if (!unparsed_.empty() || !reading_) {
    service_->loop.PostLast([self = shared_from_this()] { self->Advance({}); });
  }
}

void HttpConnection::Enter(Phase phase) {
  if (phase_ == Phase::kHandling && (pending_.ticket != kNoTicket || pending_.leave)) {
    service_->loop.Post([left = std::exchange(pending_, {})] { left.Cancel(); });
  }
  if (call_ && pace_.IsStalled()) call_->budget->SetStalled(false);
  slow_arrival_.reset();
  phase_ = phase;
  pace_ = {};
  ticks_ = 0;
  written_at_tick_ = socket_->bytes_written();
  socket_->SetHasOpenCalls(phase == Phase::kBody || phase == Phase::kHandling ||
                           phase == Phase::kWriting);
  if (phase == Phase::kClosed) socket_->Close();
}

void HttpConnection::Tick() {
  const MutexLock lock(mutex_);
  const absl::Duration timeout = service_->limits.stall_timeout;
  const absl::Duration in_phase = ticks_++ * Pace::kTick;
  // The listener may have closed it while no read was open.
  if (socket_->closed()) return Enter(Phase::kClosed);
  if (phase_ == Phase::kHandling) return socket_->Touch();
  if (phase_ == Phase::kDiscarding && in_phase >= kLongestDiscard) return Enter(Phase::kClosed);
  if (phase_ == Phase::kHead && in_phase > timeout && (parser_ || serial_ == 0)) {
    return Enter(Phase::kClosed);
  }
  if (phase_ != Phase::kBody && phase_ != Phase::kWriting) return;

  if (phase_ == Phase::kWriting) {
    const int64_t written = socket_->bytes_written();
    pace_.moved = written - std::exchange(written_at_tick_, written);
  }
  pace_.Tick(/*waiting=*/true);
  if (!pace_.IsStalled()) socket_->Touch();
  if (call_) call_->budget->SetStalled(pace_.IsStalled());
  if (!pace_.IsSilentFor(timeout)) return;
  if (!call_) return Enter(Phase::kClosed);
  call_->budget->Drop(Budget::DropReason::kTimedOut,
                      SilentFor(timeout, /*of_request=*/phase_ == Phase::kBody));
}

void HttpConnection::Close() {
  const MutexLock lock(mutex_);
  Enter(Phase::kClosed);
}

// A request may be on the wire, so the answer to it goes out in advance. Closing at once would
// leave its client unable to tell whether it ran.
void HttpConnection::CloseIfIdle() {
  const MutexLock lock(mutex_);
  if (MonotonicNow() >= close_at_) return Enter(Phase::kClosed);
  if (phase_ != Phase::kHead || parser_) return;
  close_at_ = MonotonicNow() + kLongestRoundTrip;
  HttpResponse refusal = ErrorResponse(ShuttingDown());
  std::string head = PrepareResponse(refusal, {});
  Write(std::move(head), std::move(refusal), Phase::kDiscarding);
}

}  // namespace aotiserve
