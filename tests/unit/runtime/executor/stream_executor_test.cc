#include "runtime/executor/stream_executor.h"

#include <functional>

#include "runtime/batching/gather.h"
#include "tests/unit/support.h"

namespace aotiserve {
namespace {

using testing::Each;
using testing::ElementsAre;

// The slowest device that is allowed: nothing happens until someone waits for it. Its model is the
// identity.
class LazyStream final : public Stream {
 public:
  absl::StatusOr<std::span<std::byte>> Pin(size_t bytes) override {
    EXPECT_TRUE(idle()) << "the device may still read the buffer that this frees";
    calls.emplace_back("pin");
    pinned_ = std::vector<std::byte>(bytes);
    return pinned_;
  }

  absl::Status CopyIn(std::span<const StagedInput> inputs) override {
    input_ = inputs[0];
    EXPECT_EQ(input_.bytes.data(), pinned_.data()) << "a copy from pageable memory blocks";
    return Enqueue("in", [this] { device_.assign(input_.bytes.begin(), input_.bytes.end()); });
  }

  absl::Status Launch() override {
    return Enqueue("launch", [this] { result_ = device_; });
  }

  absl::StatusOr<Outputs> CopyOut() override {
    const auto host = std::make_shared<std::vector<std::byte>>(input_.bytes.size());
    absl::Status status =
        Enqueue("out", [this, host] { std::ranges::copy(result_, host->begin()); });
    if (!status.ok()) return status;
    return Outputs{Tensor{input_.dtype, input_.shape, *host, host}};
  }

  absl::Status Wait() override {
    for (const auto& work : std::exchange(pending_, {})) work();
    return Record("wait");
  }

  bool idle() const { return pending_.empty(); }

  std::vector<std::string> calls;
  std::string failing_call;

 private:
  absl::Status Enqueue(const std::string& call, std::function<void()> work) {
    pending_.push_back(std::move(work));
    return Record(call);
  }

  absl::Status Record(const std::string& call) {
    calls.push_back(call);
    return call == failing_call ? absl::InternalError(call) : absl::OkStatus();
  }

  std::vector<std::function<void()>> pending_;
  std::vector<std::byte> pinned_;
  StagedInput input_;
  std::vector<std::byte> device_;
  std::vector<std::byte> result_;
};

struct StreamExecutorTest : testing::Test {
  absl::StatusOr<Outputs> Infer(const ValidInputs& request) {
    return GatherAndRun(executor, RowsSignature(), std::array{&request});
  }

  LazyStream* stream = new LazyStream;
  StreamExecutor executor{std::unique_ptr<Stream>(stream)};
};

TEST_F(StreamExecutorTest, QueuesAWholeRunAndWaitsOnce) {
  const auto outputs = Infer(Rows(2, 3, 7));
  ASSERT_EQ(Outcome(outputs), "OK");
  EXPECT_THAT(Values(*outputs->at(0)), Each(7));
  EXPECT_THAT(stream->calls, ElementsAre("pin", "in", "launch", "out", "wait"));
}

TEST_F(StreamExecutorTest, ReusesItsPinnedBufferAndKeepsEarlierOutputs) {
  const auto first = Infer(Rows(8, 8, 1));
  const auto second = Infer(Rows(2, 8, 2));
  EXPECT_EQ(std::ranges::count(stream->calls, "pin"), 1);
  const auto third = Infer(Rows(64, 8, 3));
  EXPECT_THAT(Values(*first->at(0)), Each(1));
  EXPECT_THAT(Values(*second->at(0)), Each(2));
  EXPECT_THAT(Values(*third->at(0)), Each(3));
}

TEST_F(StreamExecutorTest, PinsInputsThatWereStagedElsewhere) {
  std::vector<float> shared(6, 7);
  const StagedInput input = {
      DType::kFloat32, {2, 3}, {}, std::as_writable_bytes(std::span(shared))};
  for (int run = 0; run < 2; ++run) {
    const auto outputs = executor.Run(std::array{input});
    ASSERT_EQ(Outcome(outputs), "OK");
    EXPECT_THAT(Values(*outputs->at(0)), ElementsAre(7, 7, 7, 7, 7, 7));
  }
  EXPECT_EQ(std::ranges::count(stream->calls, "pin"), 1);
}

TEST_F(StreamExecutorTest, LeavesNothingInFlightAfterAFailure) {
  for (const std::string call : {"in", "launch", "out", "wait"}) {
    stream->failing_call = call;
    EXPECT_EQ(Outcome(Infer(Rows(1))), "INTERNAL: " + call);
    EXPECT_TRUE(stream->idle());
  }
}

}  // namespace
}  // namespace aotiserve
