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

// The first step gives the lengths. The second takes only rows of at least 3.
class LengthsTest : public testing::Test {
 protected:
  void Submit(const std::vector<double>& lengths) {
    Signature counts = RowsSignature();
    const std::vector rows = {Formula::Symbol(0)};
    counts.inputs = {"input", {{.name = "n", .dtype = DType::kInt64, .shape = rows}}};
    counts.outputs = {"output", {{.name = "count", .dtype = DType::kInt64, .shape = rows}}};
    counts.dims.pop_back();
    Signature cut = RowsSignature(Dim::Role::kRows);
    cut.conditions = {SizeCondition::Parse(std::vector<std::string>{"3", "0.1", "<="}).value()};
    const auto load = [&](const char* name, Backstage* backstage, const Signature& signature) {
      return std::make_shared<const LoadedModel>(
          ModelConfig{.name = name}, metrics_, ServableInfo(),
          std::make_unique<FakeServable>(backstage, signature));
    };
    pipeline_ = LoadPipeline(Entry("steps: [a, {model: b, lengths: count}]"),
                             {load("a", nullptr, counts), load("b", &second, cut)}, 1000, metrics_)
                    .value()
                    .servable;
    const auto value = [&](size_t i) { return lengths[i]; };
    const absl::StatusOr<ValidInputs> inputs = ValidateInputs(
        pipeline_->signature(),
        {{"n", Tensor::Generate(DType::kInt64, {3}, value)}, {"x", Rows(3, 5).tensors[0]}});
    pipeline_->Submit({inputs.value(), {}, {}, {}, Completion([this](const Result& result) {
                         reply = Outcome(result);
                       })});
  }

  Backstage second;
  std::string reply;

 private:
  const std::shared_ptr<ModelMetrics> metrics_ = std::make_shared<ModelMetrics>("m", 1);
  std::unique_ptr<Servable> pipeline_;
};

TEST_F(LengthsTest, CutsNoRowToASizeThatTheModelForbids) {
  Submit({2, 3, 4});
  ASSERT_EQ(second.CountWaiting(), 1) << reply;
  EXPECT_THAT(second.LengthsOf(0), ElementsAre(5, 3, 4));
  second.Answer(0);
}

TEST_F(LengthsTest, RefusesLengthsThatDoNotFitTheRows) {
  Submit({2, 6, 4});
  EXPECT_THAT(reply, HasSubstr("a length from 0 to 5 for each of 3 rows"));
}

}  // namespace
}  // namespace aotiserve
