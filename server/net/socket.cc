#include "server/net/socket.h"

#include <netdb.h>
#include <sys/uio.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <climits>
#include <ranges>

#include <absl/container/inlined_vector.h>
#include <openssl/err.h>
#include <openssl/ssl.h>

namespace aotiserve {
namespace {

constexpr size_t kMostBytesRead = 256 << 10;
constexpr size_t kTlsRecord = 16 << 10;

}  // namespace

Socket::Socket(EventLoop& loop, int fd) : loop_(loop), descriptor_(loop, fd) {
  getsockname(fd, local_.get(), &local_.size);
  getpeername(fd, peer_.get(), &peer_.size);
}

Caller Socket::Identify() {
  std::array<char, NI_MAXHOST> host{};
  getnameinfo(peer_.get(), peer_.size, host.data(), host.size(), nullptr, 0, NI_NUMERICHOST);
  const MutexLock lock(mutex_);
  return Caller::OfPeer(host.data(), tls_ != nullptr ? NamesOfClient(*tls_) : "");
}

void Socket::Close() {
  const MutexLock lock(mutex_);
  closed_ = true;
  descriptor_.Close();
}

void Socket::ResumeAfter(Progress progress, EventLoop::Task task) {
  if (progress == Progress::kNeedsInput) return descriptor_.WhenReadable(std::move(task));
  if (progress == Progress::kNeedsRoom) return descriptor_.WhenWritable(std::move(task));
  loop_.PostLast(std::move(task));
}

Socket::Progress Socket::ProgressOfTls(int result) const {
  const int error = SSL_get_error(tls_.get(), result);
  if (error == SSL_ERROR_NONE) return Progress::kDone;
  if (error == SSL_ERROR_WANT_READ) return Progress::kNeedsInput;
  return error == SSL_ERROR_WANT_WRITE ? Progress::kNeedsRoom : Progress::kFailed;
}

void Socket::StartTls(Tls& tls, absl::AnyInvocable<void(absl::Status)> done) {
  const MutexLock lock(mutex_);
  tls_ = tls.Accept(descriptor_.get());
  descriptor_.WhenReadable([self = shared_from_this(), done = std::move(done)]() mutable {
    self->Handshake(std::move(done));
  });
}

void Socket::Handshake(absl::AnyInvocable<void(absl::Status)> done) {
  Progress progress = Progress::kFailed;
  ERR_clear_error();
  {
    const MutexLock lock(mutex_);
    if (!closed_ && tls_ != nullptr) progress = ProgressOfTls(SSL_accept(tls_.get()));
    if (progress != Progress::kDone && progress != Progress::kFailed) {
      return ResumeAfter(progress, [self = shared_from_this(), done = std::move(done)]() mutable {
        self->Handshake(std::move(done));
      });
    }
  }
  done(progress == Progress::kDone ? absl::OkStatus() : absl::UnavailableError(TakeTlsError()));
}

void Socket::Read(absl::AnyInvocable<void(std::string_view)> take) {
  const MutexLock lock(mutex_);
  ResumeAfter(last_read_, [self = shared_from_this(), take = std::move(take)]() mutable {
    self->ContinueRead(std::move(take));
  });
}

void Socket::ContinueRead(absl::AnyInvocable<void(std::string_view)> take) {
  thread_local std::vector<char> buffer(kMostBytesRead);  // An idle connection holds none.
  size_t size = 0;
  bool ended = false;
  {
    const MutexLock lock(mutex_);
    if (last_read_ != Progress::kFailed) {
      last_read_ = closed_ ? Progress::kFailed : Receive(buffer, size);
    }
    ended = last_read_ == Progress::kFailed;
  }
  if (size == 0 && !ended) return Read(std::move(take));
  take({buffer.data(), size});
}

// kDone means that there may be more to read at once.
Socket::Progress Socket::Receive(std::vector<char>& buffer, size_t& size) {
  if (tls_ == nullptr) {
    const ssize_t got = recv(descriptor_.get(), buffer.data(), buffer.size(), 0);
    size = std::max<ssize_t>(got, 0);
    return got > 0 || (got < 0 && errno == EAGAIN) ? Progress::kNeedsInput : Progress::kFailed;
  }
  Progress progress = Progress::kDone;
  while (progress == Progress::kDone && size < buffer.size()) {
    size_t got = 0;
    ERR_clear_error();
    progress = ProgressOfTls(SSL_read_ex(tls_.get(), &buffer[size], buffer.size() - size, &got));
    size += got;
  }
  return progress;
}

bool Socket::Write(std::vector<std::string_view> parts, absl::AnyInvocable<void(bool)> done) {
  std::erase(parts, "");
  std::ranges::reverse(parts);
  const MutexLock lock(mutex_);
  unsent_ = std::move(parts);
  const Progress progress = Send();
  if (progress == Progress::kDone) return true;
  ResumeAfter(progress, [self = shared_from_this(), done = std::move(done)]() mutable {
    self->ContinueWrite(std::move(done));
  });
  return false;
}

void Socket::ContinueWrite(absl::AnyInvocable<void(bool)> done) {
  Progress progress = Progress::kFailed;
  {
    const MutexLock lock(mutex_);
    progress = Send();
    if (progress != Progress::kDone && progress != Progress::kFailed) {
      return ResumeAfter(progress, [self = shared_from_this(), done = std::move(done)]() mutable {
        self->ContinueWrite(std::move(done));
      });
    }
  }
  done(progress == Progress::kDone);
}

Socket::Progress Socket::Send() {
  if (closed_) return Progress::kFailed;
  return tls_ != nullptr ? SendTls() : SendPlain();
}

Socket::Progress Socket::SendPlain() {
  while (!unsent_.empty()) {
    absl::InlinedVector<iovec, 16> parts;
    for (const std::string_view part : unsent_ | std::views::reverse | std::views::take(IOV_MAX)) {
      parts.push_back({const_cast<char*>(part.data()), part.size()});
    }
    const msghdr message = {.msg_iov = parts.data(), .msg_iovlen = parts.size()};
    const ssize_t sent = sendmsg(descriptor_.get(), &message, MSG_NOSIGNAL);
    if (sent < 0) return errno == EAGAIN ? Progress::kNeedsRoom : Progress::kFailed;
    bytes_written_ += sent;
    Consume(sent);
  }
  return Progress::kDone;
}

Socket::Progress Socket::SendTls() {
  while (!unsent_.empty() || !tls_chunk_.empty()) {
    while (!unsent_.empty() && tls_chunk_.size() < kTlsRecord) {
      const std::string_view part = unsent_.back().substr(0, kTlsRecord - tls_chunk_.size());
      tls_chunk_ += part;
      Consume(part.size());
    }
    size_t sent = 0;
    ERR_clear_error();
    const Progress progress =
        ProgressOfTls(SSL_write_ex(tls_.get(), tls_chunk_.data(), tls_chunk_.size(), &sent));
    if (progress != Progress::kDone) return progress;
    bytes_written_ += static_cast<int64_t>(sent);
    tls_chunk_.clear();
  }
  return Progress::kDone;
}

void Socket::Consume(size_t bytes) {
  for (; bytes > 0 && bytes >= unsent_.back().size(); unsent_.pop_back()) {
    bytes -= unsent_.back().size();
  }
  if (bytes > 0) unsent_.back().remove_prefix(bytes);
}

}  // namespace aotiserve
