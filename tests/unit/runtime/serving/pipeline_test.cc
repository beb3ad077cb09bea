#include "runtime/serving/pipeline/pipeline.h"

#include "tests/unit/declared.h"
#include "tests/unit/fake_servable.h"

namespace aotiserve {
namespace {

using testing::Each;
using testing::ElementsAre;
using testing::HasSubstr;

// a and b both take the request, and c takes a's output.
constexpr const char* kFork = R"(outputs: [from_b, y], steps: [
    {model: a, outputs: {y: from_a}}, {model: b, outputs: {y: from_b}}, {model: c, inputs: {x: from_a}}])";

class PipelineTest : public testing::Test {
 protected:
  PipelineTest() {
    InstallFake(registry, {.name = "a"}, &a);
    InstallFake(registry, {.name = "b"}, &b);
    InstallFake(registry, {.name = "c"}, &c);
    const auto step = [&](const char* name) { return registry.Share(name, {}).value(); };
    pipeline = LoadPipeline(Entry(kFork), {step("a"), step("b"), step("c")}, 1000, metrics_)
                   .value()
                   .servable;
  }

  Ticket Submit(int64_t rows = 2, int64_t length = 1) {
    const auto keep = [this](Result result) {
      const MutexLock lock(mutex_);
      results.push_back(std::move(result));
    };
    return pipeline->Submit(
        {Rows(rows, length, 7), {}, {}, {.traceparent = "trace"}, Completion(keep)});
  }

  Backstage a, b, c;
  Registry registry;
  std::unique_ptr<Servable> pipeline;
  std::vector<Result> results;

 private:
  const std::shared_ptr<ModelMetrics> metrics_ = std::make_shared<ModelMetrics>("m", 1);
  Mutex mutex_;
};

TEST_F(PipelineTest, StartsEachStepAsSoonAsItsInputsAreThere) {
  Submit();
  EXPECT_THAT((std::array{a.CountWaiting(), b.CountWaiting(), c.CountWaiting()}),
              ElementsAre(1, 1, 0));
  a.Answer(0);
  EXPECT_EQ(c.TraceparentOf(0), "trace");
  c.Answer(0);
  EXPECT_TRUE(results.empty());
  b.Answer(0);
  ASSERT_EQ(results.at(0).value().size(), 2);
  EXPECT_THAT(Values(results[0]->at(1)), ElementsAre(7, 7));
}

TEST_F(PipelineTest, TakesItsStepsOutOfTheirQueuesWhenItsCallerLeaves) {
  const Ticket ticket = Submit();
  pipeline->Cancel(ticket);
  pipeline->Cancel(ticket);
  EXPECT_EQ(a.cancelled.size() + b.cancelled.size(), 2);
  EXPECT_EQ(c.CountWaiting(), 0);
  ASSERT_EQ(results.size(), 1);
  EXPECT_TRUE(absl::IsCancelled(results[0].status()));
}

TEST_F(PipelineTest, GivesUpTheOtherStepsWhenOneFails) {
  Submit();
  registry.FindReady("b", {}).value()->servable->Cancel(0);
  EXPECT_THAT(a.cancelled, ElementsAre(0));
  EXPECT_THAT(Outcome(results.at(0)), HasSubstr(R"(step "b": )"));
}

TEST_F(PipelineTest, HoldsEachStepToTheLimitOnOutputs) {
  Submit(3, 100);
  EXPECT_THAT(Outcome(results.at(0)), HasSubstr(R"(step "a": its outputs take 1200 bytes)"));
}

TEST_F(PipelineTest, RepliesOnceToEachRequestWhicheverThreadsFinishItsSteps) {
  constexpr Ticket kCount = 300;
  {
    std::vector<std::jthread> steps;
    for (Backstage* step : {&a, &b, &c}) {
      steps.emplace_back([step] {
        for (Ticket ticket = 0; ticket < kCount; ++ticket) step->Answer(ticket);
      });
    }
    for (Ticket ticket = 0; ticket < kCount; ++ticket) Submit();
  }
  EXPECT_EQ(results.size(), kCount);
  EXPECT_THAT(results, Each(testing::Property(&Result::ok, true)));
}

TEST_F(PipelineTest, KeepsAStepThatIsReplacedAndHasItsHealth) {
  InstallFake(registry, {.name = "a"});
  pipeline->Cancel(Submit());
  EXPECT_THAT(a.cancelled, ElementsAre(0));
  a.health = Health::kDown;
  EXPECT_EQ(pipeline->health(), Health::kDown);
  EXPECT_EQ(a.destroyed_on, std::thread::id());
  pipeline.reset();
  EXPECT_EQ(a.destroyed_on, std::this_thread::get_id());
}

}  // namespace
}  // namespace aotiserve
