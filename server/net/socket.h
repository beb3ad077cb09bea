// The bytes of one connection, with or without TLS. No call blocks.
#pragma once

#include <sys/socket.h>

#include <atomic>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include <absl/status/status.h>

#include "runtime/base/clock.h"
#include "runtime/request/caller.h"
#include "server/net/event_loop.h"
#include "server/net/tls.h"

namespace aotiserve {

// How long a stopping server waits for what a client sent before it heard the news.
inline constexpr absl::Duration kLongestRoundTrip = absl::Milliseconds(500);

// One read and one write may be under way at a time, and keep the socket alive. Their callbacks run
// on the loop, and never inside the call that starts them. Thread-safe.
class Socket : public std::enable_shared_from_this<Socket> {
 public:
  struct Address {
    sockaddr_storage storage{};
    socklen_t size = sizeof(storage);

    sockaddr* get() { return reinterpret_cast<sockaddr*>(&storage); }
  };

  // Takes `fd`, which must not block.
  Socket(EventLoop& loop, int fd);

  // Call this before any read or write, or not at all.
  void StartTls(Tls& tls, absl::AnyInvocable<void(absl::Status)> done);
  // The bytes last for the callback. They are empty once the connection has ended.
  void Read(absl::AnyInvocable<void(std::string_view)> take);
  // True if everything has gone out at once. Otherwise `done` is told whether it has in the end,
  // and the bytes must last until then.
  bool Write(std::vector<std::string_view> parts, absl::AnyInvocable<void(bool)> done);
  void Close();

  // The Listener judges from these which connection it can best close.
  void Touch(absl::Time time = MonotonicNow()) {  // A request has come, or is being served.
    idle_since_ = absl::ToUnixNanos(time);
    was_used_ = true;
  }
  void SetHasOpenCalls(bool has) { has_open_calls_ = has; }
  absl::Time idle_since() const { return absl::FromUnixNanos(idle_since_); }
  bool was_used() const { return was_used_; }
  bool has_open_calls() const { return has_open_calls_; }

  bool closed() const { return closed_; }
  int64_t bytes_written() const { return bytes_written_; }
  Address local() const { return local_; }
  Address peer() const { return peer_; }
  // By its certificate or its address. Call it after the handshake.
  Caller Identify();

 private:
  enum class Progress : uint8_t { kDone, kNeedsInput, kNeedsRoom, kFailed };

  void Handshake(absl::AnyInvocable<void(absl::Status)> done);
  void ContinueRead(absl::AnyInvocable<void(std::string_view)> take);
  void ContinueWrite(absl::AnyInvocable<void(bool)> done);
  Progress Receive(std::vector<char>& buffer, size_t& size) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  Progress SendPlain() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  Progress SendTls() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  Progress Send() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Consume(size_t bytes) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  Progress ProgressOfTls(int result) const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void ResumeAfter(Progress progress, EventLoop::Task task) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  EventLoop& loop_;
  Address local_;
  Address peer_;
  std::atomic<bool> closed_ = false;
  std::atomic<int64_t> bytes_written_ = 0;
  std::atomic<int64_t> idle_since_ = absl::ToUnixNanos(MonotonicNow());
  std::atomic<bool> was_used_ = false;
  std::atomic<bool> has_open_calls_ = false;

  Mutex mutex_;
  EventLoop::Descriptor descriptor_ ABSL_GUARDED_BY(mutex_);
  TlsSession tls_ ABSL_GUARDED_BY(mutex_);
  Progress last_read_ ABSL_GUARDED_BY(mutex_) = Progress::kDone;
  std::vector<std::string_view> unsent_ ABSL_GUARDED_BY(mutex_);  // In reverse.
  std::string tls_chunk_ ABSL_GUARDED_BY(mutex_);  // OpenSSL must be offered the same bytes again.
};

}  // namespace aotiserve
