#include "runtime/tuning/callers.h"

#include <algorithm>
#include <vector>

#include <absl/status/status_macros.h>

#include "runtime/base/mutex.h"

namespace aotiserve {
namespace {

constexpr int kLeastReplies = 2;  // For each caller, after its first.

class Callers {
 public:
  Callers(Servable& model, const ValidInputs& request, int callers, absl::Duration time)
      : model_(model),
        request_(request),
        callers_(callers),
        counts_from_(MonotonicNow() + time / 4),
        end_(counts_from_ + time),
        calling_(callers) {}

  absl::StatusOr<Measurement> Run() {
    for (int i = 0; i < callers_; ++i) Call(/*is_first=*/true);
    const MutexLock lock(mutex_);
    while (calling_ > 0) ended_.Wait(mutex_);
    RETURN_IF_ERROR(status_);
    std::ranges::sort(latencies_);
    absl::Duration sum;
    for (const absl::Duration latency : latencies_) sum += latency;
    // By Little's law, since a count over a span would depend on where the span cuts a batch.
    const double rate = callers_ / absl::ToDoubleSeconds(sum / std::ssize(latencies_));
    const size_t count = latencies_.size();
    return Measurement{callers_, rate, latencies_[count / 2], latencies_[count * 99 / 100]};
  }

 private:
  void Call(bool is_first) {
    const absl::Time sent = MonotonicNow();
    model_.Submit({request_, sent, {}, {}, Completion([=, this](const Result& result) {
                     if (Record(result.status(), is_first, sent)) Call(/*is_first=*/false);
                   })});
  }

  // Gives whether the caller goes on.
  bool Record(const absl::Status& status, bool is_first, absl::Time sent) {
    const absl::Time now = MonotonicNow();
    const MutexLock lock(mutex_);
    status_.Update(status);
    // Once the first caller stops, the others meet less load, and no longer count.
    if (!over_ && !is_first && now >= counts_from_) latencies_.push_back(now - sent);
    over_ |= !status_.ok() ||
             (now >= end_ && std::ssize(latencies_) >= int64_t{kLeastReplies} * callers_);
    if (over_ && --calling_ == 0) ended_.NotifyOne();
    return !over_;
  }

  Servable& model_;
  const ValidInputs& request_;
  const int callers_;
  const absl::Time counts_from_;
  const absl::Time end_;

  Mutex mutex_;
  int calling_ ABSL_GUARDED_BY(mutex_);
  bool over_ ABSL_GUARDED_BY(mutex_) = false;
  absl::Status status_ ABSL_GUARDED_BY(mutex_);
  std::vector<absl::Duration> latencies_ ABSL_GUARDED_BY(mutex_);
  Condition ended_;
};

}  // namespace

absl::StatusOr<Measurement> MeasureCallers(Servable& model, const ValidInputs& request, int callers,
                                           absl::Duration time) {
  return Callers(model, request, callers, time).Run();
}

}  // namespace aotiserve
