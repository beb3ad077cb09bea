#include "runtime/batching/batch_queue.h"

#include "tests/unit/support.h"

namespace aotiserve {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;

absl::Time At(int milliseconds) { return absl::FromUnixMillis(milliseconds); }

constexpr BatchLimits kEager = {.batch_dim = 0, .max_batch_size = 8};
constexpr BatchLimits kPatient = {
    .batch_dim = 0, .max_batch_size = 8, .max_delay = absl::Milliseconds(10)};

void Push(BatchQueue& queue, int64_t rows, int64_t length = 1, int arrival = 0) {
  queue.Push({Rows(rows, length), At(arrival), Completion(+[](const Result&) {})});
}

// The rows of each request in the next batch. None if the queue would rather wait.
std::vector<int64_t> NextRows(BatchQueue& queue, int now = 0) {
  std::vector<int64_t> rows;
  const std::variant<Batch, absl::Time> next = queue.Next(At(now));
  if (const Batch* batch = std::get_if<Batch>(&next)) {
    for (const Request& request : *batch) rows.push_back(request.inputs.dims[0]);
  }
  return rows;
}

TEST(BatchQueue, JoinsRequestsInOrderUpToTheMaximum) {
  BatchQueue queue(kEager);
  for (const int64_t rows : {3, 4, 2, 20, 1}) Push(queue, rows);
  EXPECT_THAT(NextRows(queue), ElementsAre(3, 4));
  EXPECT_THAT(NextRows(queue), ElementsAre(2));
  EXPECT_THAT(NextRows(queue), ElementsAre(20));
  EXPECT_THAT(NextRows(queue), ElementsAre(1));
  EXPECT_EQ(queue.size(), 0);
}

TEST(BatchQueue, JoinsOnlyEqualShapesAndServesTheOldestFirst) {
  BatchQueue queue(kEager);
  Push(queue, 1, /*length=*/9);
  Push(queue, 2, /*length=*/5);
  Push(queue, 3, /*length=*/9);
  EXPECT_THAT(NextRows(queue), ElementsAre(1, 3));
  Push(queue, 4, /*length=*/9);
  EXPECT_THAT(NextRows(queue), ElementsAre(2));
}

TEST(BatchQueue, WaitsFromTheOldestArrival) {
  BatchQueue queue(kPatient);
  Push(queue, 1, 1, /*arrival=*/2);
  Push(queue, 2, 1, /*arrival=*/9);
  EXPECT_EQ(std::get<absl::Time>(queue.Next(At(11))), At(12));
  EXPECT_THAT(NextRows(queue, 12), ElementsAre(1, 2));
}

TEST(BatchQueue, DoesNotHoldAFullBatchBehindOneThatWaits) {
  BatchQueue queue(kPatient);
  Push(queue, 1, /*length=*/9);
  Push(queue, 8, /*length=*/5);
  EXPECT_THAT(NextRows(queue), ElementsAre(8));
  EXPECT_THAT(NextRows(queue), IsEmpty());
}

TEST(BatchQueue, DoesNotWaitWhenNoMoreCanArrive) {
  BatchLimits limits = kPatient;
  limits.max_queue = 2;
  BatchQueue queue(limits);
  Push(queue, 1);
  Push(queue, 1);
  EXPECT_TRUE(queue.full());
  EXPECT_THAT(NextRows(queue), ElementsAre(1, 1));
}

TEST(BatchQueue, RunsEachAloneWithoutABatchDim) {
  BatchQueue queue({});
  Push(queue, 1);
  Push(queue, 2);
  EXPECT_THAT(NextRows(queue), ElementsAre(1));
  EXPECT_THAT(NextRows(queue), ElementsAre(2));
}

}  // namespace
}  // namespace aotiserve
