// Replays random arrivals, sizes, deadlines and cancellations, with random limits.
#include <random>
#include <set>

#include "tests/unit/runtime/batching/simulation.h"

namespace aotiserve {
namespace {

using absl::Milliseconds;

class AnySchedule : public testing::TestWithParam<int> {
 protected:
  int64_t Between(int64_t min, int64_t max) {
    return std::uniform_int_distribution(min, max)(random_);
  }
  bool OneIn(int64_t count) { return Between(1, count) == 1; }

  Signature DrawSignature() {
    Signature signature =
        RowsSignature(Dim::Role::kRows, OneIn(2) ? Dim::Role::kPadded : Dim::Role::kExact);
    const int64_t most_rows = Between(2, 16);
    signature.dims[0].bounds = {OneIn(2) ? 1 : Between(1, most_rows), most_rows};
    if (Dim& length = signature.dims[1]; length.role == Dim::Role::kPadded) {
      length.step = Between(1, 4);
      length.bounds = {OneIn(4) ? 24 : length.step, 24};
    }
    return signature;
  }

  Urgency DrawUrgency(absl::Time now) {
    return {OneIn(3) ? now + Milliseconds(Between(0, 100)) : absl::InfiniteFuture(),
            OneIn(8) ? Milliseconds(Between(1, 50)) : absl::InfiniteDuration(),
            static_cast<uint64_t>(OneIn(4) ? Between(1, 12) : 0)};
  }

 private:
  std::mt19937_64 random_{static_cast<uint64_t>(GetParam())};
};

void ExpectRightOutcome(const Simulation::Call& call, bool cancelled, bool shares) {
  ASSERT_EQ(call.replies, 1);
  const bool poisoned = call.sent.At(0) == Simulation::kPoison;
  const bool hurried = call.urgency.deadline != absl::InfiniteFuture() ||
                       call.urgency.timeout != absl::InfiniteDuration();
  const absl::Status& status = call.result.status();
  if (status.ok()) {
    EXPECT_EQ(call.result->at(0).shape, call.sent.shape);
    EXPECT_EQ(Values(call.result->at(0)), Values(call.sent));
    return;
  }
  EXPECT_TRUE((absl::IsInvalidArgument(status) && poisoned) ||
              (absl::IsCancelled(status) && cancelled) ||
              (absl::IsDeadlineExceeded(status) && hurried) ||
              (absl::IsResourceExhausted(status) && (shares || call.replied == call.arrival)))
      << status;
}

TEST_P(AnySchedule, AnswersEachRequestOnceWithItsOwnRowsAndWithinEveryLimit) {
  const Signature signature = DrawSignature();
  const Dim& rows = signature.dims[0];
  const Dim& length = signature.dims[1];
  const BatchLimits limits = {Between(1, rows.bounds.max),
                              Milliseconds(OneIn(2) ? 0 : Between(1, 30)), Between(1, 40),
                              Between(500, 20'000)};
  const int instances = static_cast<int>(Between(1, 3));
  Simulation sim(signature, limits, instances,
                 [&](int64_t, int64_t) { return Milliseconds(Between(1, 6)); });

  if (GetParam() % 3 == 0) sim.on_poison.kind = Failure::Kind::kCrashed;
  const bool crashes = sim.on_poison.kind == Failure::Kind::kCrashed;

  std::set<Ticket> cancelled;
  const int64_t callers = OneIn(2) ? 1 : 4;
  const int64_t longest_gap = Between(1, 12);
  for (int64_t i = 0; i < 400; ++i) {
    const QueueState before = sim.queue_state();
    const int64_t count = OneIn(10) ? Between(1, 40) : Between(1, 3);
    const int64_t padded = Between(1, 24);
    std::vector<int64_t> lengths(OneIn(3) ? count : 0);
    std::ranges::generate(lengths, [&] { return Between(1, padded); });
    sim.caller = Between(0, callers - 1);
    const Simulation::Call& call =
        sim.Submit(count, padded, DrawUrgency(sim.now), OneIn(50), lengths);
    const bool has_room =
        before.queued < limits.max_queue &&
        before.queued_bytes + std::ssize(call.sent.bytes) <= limits.max_queue_bytes;
    ASSERT_FALSE(has_room && absl::IsResourceExhausted(call.result.status()));
    // No forecast refuses a request that finds an idle model.
    if (has_room && before.in_flight == 0 && call.urgency.deadline > sim.now) {
      ASSERT_EQ(call.replies, 0) << call.result.status();
    }
    const QueueState load = sim.queue_state();
    // Suspects have limits of their own, and a job that is retried never loses its place.
    ASSERT_TRUE(crashes || load.queued <= limits.max_queue);
    ASSERT_TRUE(crashes || load.queued_bytes <= limits.max_queue_bytes);
    ASSERT_EQ(load.in_flight, std::ranges::count(sim.calls, 0, &Simulation::Call::replies));
    if (OneIn(6)) sim.Cancel(*cancelled.insert(Between(std::max<int64_t>(i - 10, 0), i)).first);
    sim.Advance(Milliseconds(Between(0, longest_gap)));
    // It never idles while work waits, unless it was asked to.
    ASSERT_TRUE(sim.queue_state().queued == sim.queue_state().suspects ||
                sim.queue_state().busy_instances == instances ||
                limits.max_delay > absl::ZeroDuration());
  }
  // Without a drain, so that nothing but the policy gets the last ones out.
  sim.Advance(absl::Seconds(20));

  for (size_t i = 0; i < sim.calls.size(); ++i) {
    ExpectRightOutcome(sim.calls[i], cancelled.contains(i), /*shares=*/callers > 1);
  }
  const auto served = [](const Simulation::Call& call) { return call.result.ok(); };
  EXPECT_GE(std::ranges::count_if(sim.calls, served), 20);
  for (const Shape& run : sim.runs) {
    EXPECT_TRUE(rows.bounds.Contains(run[0]) &&
                run[0] <= std::max(limits.max_batch_size, rows.bounds.min))
        << ToString(run);
    EXPECT_TRUE(length.bounds.Contains(run[1]) && run[1] % length.step == 0) << ToString(run);
  }
  EXPECT_EQ(sim.queue_state().queued_bytes, 0);
}

INSTANTIATE_TEST_SUITE_P(Seeds, AnySchedule, testing::Range(0, 100));

}  // namespace
}  // namespace aotiserve
