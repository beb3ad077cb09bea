#include "runtime/serving/sequence/sequence_model.h"

#include "server/net/event_loop.h"
#include "tests/unit/fake_servable.h"
#include "tests/unit/queued_tasks.h"

namespace aotiserve {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::StartsWith;

// The inner model echoes (state, x) as (y, next). So each step answers with the x of the one
// before.
LoadedModel MakeDelay(Backstage* backstage, SequenceConfig config, Dispatch dispatch) {
  Signature signature = RowsSignature();
  const std::vector<Formula> shape = signature.inputs[0].shape;
  signature.inputs = {"input", {{.name = "state", .shape = shape}, {.name = "x", .shape = shape}}};
  signature.outputs = {"output", {{.name = "y", .shape = shape}, {.name = "next", .shape = shape}}};
  config.states = {{"state", "next"}};
  return *KeepState({{.batching = {.max_queue = 3}},
                     std::make_shared<ModelMetrics>("m", 1),
                     {},
                     std::make_unique<FakeServable>(backstage, signature)},
                    config, std::move(dispatch));
}

class SequenceModelTest : public testing::Test {
 protected:
  void Load(Backstage* backstage, const SequenceConfig& config = {}) {
    model = MakeDelay(backstage, config, tasks.dispatch());
  }

  Ticket Send(double x, SequenceStep step, Urgency urgency = {}) {
    return model.servable->Submit(
        {Rows(1, 1, x),
         MonotonicNow(),
         urgency,
         {},
         Completion([this](const Result& result) {
           replies.push_back(result.ok() ? std::to_string(static_cast<int>(result->at(0).At(0)))
                                         : Outcome(result));
         }),
         caller,
         nullptr,
         {},
         std::move(step)});
  }

  Caller caller;
  Backstage inner;
  QueuedTasks tasks;
  LoadedModel model;
  std::vector<std::string> replies;
};

TEST_F(SequenceModelTest, RunsOneStepOfEachSequenceAtATimeAndBoundsThoseThatWait) {
  Load(&inner);
  Send(1, {"a", true});
  Send(2, {"a"});
  const Ticket third = Send(3, {"a"});
  Send(4, {"a"});
  Send(5, {"a"});
  Send(6, {"b", true});
  EXPECT_EQ(inner.CountWaiting(), 2);
  model.servable->Cancel(third);
  for (const Ticket ticket : {0, 2, 1}) {
    inner.Answer(ticket);
    tasks.RunAll();
  }
  EXPECT_THAT(replies, ElementsAre(HasSubstr("max_queue of 3"), StartsWith("CANCELLED"), "0", "1",
                                   HasSubstr("an earlier step"), "0"));
}

TEST_F(SequenceModelTest, RefusesAStartOnAnotherCallersIdButLetsAClientMove) {
  Load(nullptr);
  Send(1, {"a", true});
  caller.id = 2;
  Send(2, {"a", true});
  Send(3, {"a"});
  EXPECT_THAT(replies, ElementsAre("0", HasSubstr("another caller is using"), "1"));
}

TEST_F(SequenceModelTest, KeepsTheSequencesOfEachCredentialApart) {
  Load(nullptr);
  caller = {1, 1};
  Send(1, {"a", true});
  caller = {2, 2};
  Send(2, {"a"});
  Send(3, {"a", true});
  caller = {1, 1};
  Send(4, {"a"});
  EXPECT_THAT(replies, ElementsAre("0", HasSubstr("is not here"), "0", "1"));
}

TEST_F(SequenceModelTest, FailsTheStepsThatWaitBehindAFailedOneUntilANewStart) {
  Load(&inner);
  Send(1, {"a", true});
  Send(2, {"a"}, {.deadline = MonotonicNow() - absl::Seconds(1)});
  Send(3, {"a"});
  Send(4, {"a", true});
  for (const Ticket ticket : {0, 1, 2}) {
    inner.Answer(ticket);
    tasks.RunAll();
  }
  EXPECT_THAT(replies, ElementsAre("0", StartsWith("DEADLINE"), HasSubstr("an earlier step"), "0"));
}

TEST_F(SequenceModelTest, DoesNotAdvanceForAStepThatIsLateOrWhoseReplyCannotBeSent) {
  Load(nullptr);
  const auto lost = std::make_shared<bool>(true);
  Send(1, {"a", true, false, lost});
  Send(2, {"a"});
  Send(3, {"a", true});
  Send(4, {"a", false, true, lost});
  Send(5, {"a"}, {.deadline = MonotonicNow() - absl::Seconds(1)});
  Send(6, {"a"});
  EXPECT_THAT(replies,
              ElementsAre("0", HasSubstr("never started"), "0", "3", StartsWith("DEADLINE"), "3"));
}

TEST_F(SequenceModelTest, DoesNotExpireASequenceWhileAStepOfItRuns) {
  Load(&inner, {.max_idle = absl::Nanoseconds(-1)});
  Send(1, {"a", true});
  Send(2, {"a"});
  inner.Answer(0);
  model.servable->health();
  tasks.RunAll();
  inner.Answer(1);
  Send(3, {"a"});
  EXPECT_THAT(replies, ElementsAre("0", "1", HasSubstr("has expired")));
}

TEST(SequenceModel, KeepsEachSequenceWholeAmongThreadsThatSubmitAndCancel) {
  EventLoop loop(2);
  const LoadedModel model = MakeDelay(nullptr, {}, [&](auto task) { loop.Post(std::move(task)); });
  double last = 0;  // Steps of one sequence never overlap, so it needs no lock.
  const auto step = [&](double x, bool starts) {
    std::promise<void> promise;
    const std::future<void> answered = promise.get_future();
    const Ticket ticket = model.servable->Submit(
        {Rows(1, 1, x),
         MonotonicNow(),
         {},
         {},
         Completion([&, x, promise = std::move(promise)](const Result& result) mutable {
           if (result.ok()) {
             EXPECT_EQ(result->at(0).At(0), std::exchange(last, x));
           }
           promise.set_value();
         }),
         {},
         nullptr,
         {},
         {"a", starts}});
    if (static_cast<int>(x) % 3 == 0) model.servable->Cancel(ticket);
    answered.wait();
  };
  step(1, /*starts=*/true);
  std::vector<std::jthread> callers;
  for (const int first : {1000, 2000, 3000}) {
    callers.emplace_back([&, first] {
      for (int i = 0; i < 500; ++i) step(first + i, /*starts=*/false);
    });
  }
  callers.clear();
  EXPECT_GE(last, 1000);
}

}  // namespace
}  // namespace aotiserve
