#include "runtime/executor/worker/worker.h"

#include <sys/stat.h>

#include <fstream>
#include <thread>

#include "runtime/batching/gather.h"
#include "runtime/package/scratch_folder.h"
#include "tests/unit/runtime/executor/worker/fake_library.h"
#include "tests/unit/support.h"

namespace aotiserve {
namespace {

using enum Failure::Kind;
using testing::HasSubstr;

class WorkerTest : public testing::Test {
 protected:
  WorkerTest() { std::ofstream(library) << "weights"; }

  absl::Status Start(int instances = 1, absl::Duration time_limit = absl::Minutes(1)) {
    const auto worker =
        Worker::Start({.executor = {.library = {.file = library}, .instances = instances},
                       .time_limit = time_limit,
                       .faults = &faults_});
    if (worker.ok()) executors = (*worker)->MakeExecutors();
    return worker.status();
  }

  // Sends `rows` of `value`, and gives what comes back.
  FailureOr<std::vector<double>> Run(double value, int64_t rows = 1, int instance = 0) {
    const ValidInputs request = Rows(rows, 100, value);
    const Layout layout = LayOut(signature_, request.dims);
    Executor& executor = *executors[instance];
    ASSIGN_OR_FAIL(const auto, staging, executor.Reserve(Extent(layout)));
    ASSIGN_OR_FAIL(const Outputs, outputs,
                   executor.Run(Gather(signature_, std::array{&request}, layout, staging)));
    return Values(*outputs[0]);
  }

  double Restarts() const { return Count(metrics_, "aotiserve_worker_restarts_total"); }

 private:
  const Signature signature_ = RowsSignature();
  const std::unique_ptr<ScratchFolder> folder_ = *ScratchFolder::Create();
  ModelMetrics metrics_{"m", 1};
  FaultLog faults_{"m", /*stateful=*/false, metrics_};

 protected:
  const std::filesystem::path library = folder_->path() / "model.so";
  std::vector<std::unique_ptr<Executor>> executors;
};

TEST_F(WorkerTest, CarriesTensorsBothWaysAsTheyGrow) {
  ASSERT_EQ(Outcome(Start()), "OK");
  for (const int rows : {1, 64, 2}) {
    EXPECT_EQ(Run(rows, rows).value(), std::vector<double>(size_t{100} * rows, rows));
  }
}

TEST_F(WorkerTest, PassesAModelsErrorOnAndKeepsItsProcess) {
  ASSERT_EQ(Outcome(Start()), "OK");
  const Failure failure = Run(kThrow).failure();
  EXPECT_EQ(failure.kind, kModelError);
  EXPECT_EQ(failure.safe_values, (Interval{0, 99}));
  EXPECT_TRUE(Run(1).ok());
  EXPECT_EQ(Restarts(), 0);
}

TEST_F(WorkerTest, TellsACrashFromAKillAndRestartsAfterEither) {
  ASSERT_EQ(Outcome(Start()), "OK");
  EXPECT_EQ(Run(kAbort).failure().kind, kCrashed);
  EXPECT_EQ(Run(kGetKilled).failure().kind, kWorkerLost);
  EXPECT_EQ(Run(kLoseGpu).failure().kind, kCrashed);  // A new process gets the GPU back.
  EXPECT_TRUE(Run(1).ok());
  EXPECT_EQ(Restarts(), 3);
}

TEST_F(WorkerTest, KillsARunAtItsTimeLimit) {
  ASSERT_EQ(Outcome(Start(1, absl::Milliseconds(20))), "OK");
  const Failure failure = Run(kHang).failure();
  EXPECT_EQ(failure.kind, kCrashed);
  EXPECT_THAT(failure.message, HasSubstr("time limit of 20ms"));
}

TEST_F(WorkerTest, DoesNotBlameARunForTheTimeThatItsProcessWasStopped) {
  ASSERT_EQ(Outcome(Start(1, absl::Milliseconds(500))), "OK");
  EXPECT_EQ(Run(kGetStopped).failure().kind, kWorkerLost);
}

TEST_F(WorkerTest, CarriesTensorsAfterItHasGivenItsMemoryBack) {
  ASSERT_EQ(Outcome(Start()), "OK");
  ASSERT_TRUE(executors[0]->Reserve(4 * kKeptStaging).ok());
  EXPECT_TRUE(Run(1).ok());
  executors[0]->Shrink();
  EXPECT_EQ(Run(2, 64).value(), std::vector<double>(6400, 2));
  EXPECT_EQ(Restarts(), 0);
}

TEST_F(WorkerTest, SaysWhyItCannotStartOrRestartAndTriesAgain) {
  ASSERT_EQ(Outcome(Start()), "OK");
  std::filesystem::remove(library);
  EXPECT_EQ(Outcome(Start()), "FAILED_PRECONDITION: it is gone");
  EXPECT_EQ(Run(kAbort).failure().kind, kCrashed);
  EXPECT_EQ(Run(1).failure().kind, kCannotRestart);
  std::ofstream(library) << "weights";
  EXPECT_TRUE(executors[0]->RestartIfDead().ok());
}

TEST_F(WorkerTest, BlamesNeitherOfTwoRunsThatShareACrash) {
  const std::string fifo = library.string() + ".hangs";
  ASSERT_EQ(mkfifo(fifo.c_str(), 0600), 0);
  ASSERT_EQ(Outcome(Start(2)), "OK");
  const std::jthread other([&] { EXPECT_TRUE(Run(kHang, 1, /*instance=*/1).Is(kWorkerLost)); });
  std::ifstream(fifo).close();
  EXPECT_TRUE(Run(kAbort).Is(kWorkerLost));
}

TEST_F(WorkerTest, NeverBlamesOrMixesUpAnInstanceWhileAnotherCrashes) {
  ASSERT_EQ(Outcome(Start(3)), "OK");
  std::atomic<bool> crashing = true;
  const auto bystander = [&](int instance) {
    for (int i = 0; crashing; ++i) {
      const double value = i % 1000 * 10 + instance;
      FailureOr<std::vector<double>> ran = Run(value, 1, instance);
      EXPECT_TRUE(ran.ok() ? ran.value() == std::vector(100, value) : ran.Is(kWorkerLost))
          << ran.status();
    }
  };
  const std::jthread first(bystander, 1);
  const std::jthread second(bystander, 2);
  executors[0]->SetExclusive(true);
  for (int i = 0; i < 5; ++i) EXPECT_TRUE(Run(kAbort).Is(kCrashed));
  crashing = false;
}

}  // namespace
}  // namespace aotiserve
