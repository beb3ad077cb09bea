#include "runtime/telemetry/line_writer.h"

#include <poll.h>
#include <unistd.h>

#include <cerrno>
#include <thread>
#include <utility>

#include "runtime/base/clock.h"

namespace aotiserve {
namespace {

// So that a line comes before the reply or the crash that it explains.
constexpr absl::Duration kWaitForALine = absl::Milliseconds(20);

void WriteAll(int fd, std::string_view text) {
  while (!text.empty()) {
    const ssize_t written = write(fd, text.data(), text.size());
    if (written < 0 && errno != EINTR && errno != EAGAIN) return;
    pollfd room = {.fd = fd, .events = POLLOUT};
    if (written < 0) poll(&room, 1, -1);
    if (written > 0) text.remove_prefix(written);
  }
}

}  // namespace

LineWriter::LineWriter(int fd, std::function<std::string(int64_t)> describe_loss)
    : fd_(fd), describe_loss_(std::move(describe_loss)) {
  std::thread(&LineWriter::Run, this).detach();
}

void LineWriter::Write(std::string line) {
  {
    const MutexLock lock(mutex_);
    const bool keeps_up = bytes_ == 0;
    if (!keeps_up && bytes_ + line.size() > kMostBytesWaiting) {
      ++dropped_;
      return;
    }
    bytes_ += line.size();
    lines_.push_back(std::move(line));
    if (!keeps_up) return;
  }
  changed_.NotifyAll();
  Flush(kWaitForALine);
}

void LineWriter::Flush(absl::Duration limit) {
  const absl::Time end = MonotonicNow() + limit;
  const MutexLock lock(mutex_);
  while (bytes_ > 0 && MonotonicNow() < end) {
    changed_.WaitFor(mutex_, absl::ToChronoNanoseconds(end - MonotonicNow()));
  }
}

int64_t LineWriter::dropped() const {
  const MutexLock lock(mutex_);
  return dropped_;
}

void LineWriter::Run() {
  for (std::string line;; WriteAll(fd_, line)) {
    const MutexLock lock(mutex_);
    bytes_ -= line.size();
    if (lines_.empty() && dropped_ > reported_) {
      lines_.push_back(describe_loss_(dropped_ - reported_));
      reported_ = dropped_;
      bytes_ += lines_.back().size();
    }
    if (lines_.empty()) changed_.NotifyAll();
    while (lines_.empty()) changed_.WaitFor(mutex_, std::chrono::hours(1));
    line = std::move(lines_.front());
    lines_.pop_front();
  }
}

}  // namespace aotiserve
