// Times the scheduler alone, from a request's arrival to its reply, behind queues of two lengths.
#include <algorithm>
#include <iostream>
#include <random>

#include <absl/strings/str_format.h>

#include "runtime/batching/scheduler.h"

namespace aotiserve {
namespace {

struct Traffic {
  const char* name;
  Dim::Role length;
  bool one_shape;
};

double NanosecondsPerRequest(const Traffic& traffic, int64_t queue_length) {
  constexpr int64_t kRequests = 200'000;
  const std::vector shape = {Formula::Symbol(0), Formula::Symbol(1)};
  const Signature signature = {.dims = {{.role = Dim::Role::kRows}, {.role = traffic.length}},
                               .inputs = {"input", {{.name = "x", .shape = shape}}}};
  ModelMetrics metrics("m", 1);
  Scheduler scheduler(signature, {8, absl::Milliseconds(1), 2 * queue_length}, 1, metrics);
  std::mt19937 random(0);
  std::uniform_int_distribution<int64_t> lengths(1, traffic.one_shape ? 1 : 100 * queue_length);

  absl::Time now = absl::UnixEpoch();
  absl::Time start;
  for (int64_t sent = -queue_length; sent < kRequests; ++sent) {
    if (sent == 0) start = MonotonicNow();
    now += absl::Milliseconds(1);
    const Urgency urgency = {.deadline = now + absl::Hours(1), .priority = random() % 3};
    scheduler.Submit(
        {{{}, {1, lengths(random)}}, now, urgency, {}, Completion(+[](const Result&) {})}, now);
    if (scheduler.queue_state().queued <= queue_length) continue;
    Batch batch = std::get<Batch>(scheduler.Next(now));
    std::vector<Result> results(batch.pieces.size(), std::vector<Tensor>());
    scheduler.Finish(std::move(batch), {std::move(results), absl::Milliseconds(1)});
    for (const std::shared_ptr<Job>& job : scheduler.TakeFinished()) job->Complete();
  }
  return absl::ToDoubleNanoseconds(MonotonicNow() - start) / kRequests;
}

void Report(const Traffic& traffic) {
  std::array<double, 5> short_queue{};
  std::array<double, 5> long_queue{};
  for (size_t i = 0; i < short_queue.size(); ++i) {
    short_queue[i] = NanosecondsPerRequest(traffic, 1000);
    long_queue[i] = NanosecondsPerRequest(traffic, 10'000);
  }
  std::ranges::sort(short_queue);
  std::ranges::sort(long_queue);
  std::cout << absl::StrFormat("| %s | %.0f ns | %.0f ns | %.2f |\n", traffic.name, short_queue[2],
                               long_queue[2], long_queue[2] / short_queue[2]);
}

}  // namespace
}  // namespace aotiserve

int main() try {
  using enum aotiserve::Dim::Role;
  std::cout << "| Waiting requests have | 1,000 waiting | 10,000 waiting | Ratio |\n";
  aotiserve::Report({"One shape", kExact, true});
  aotiserve::Report({"A shape each", kExact, false});
  aotiserve::Report({"A length each, padded", kPadded, false});
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
