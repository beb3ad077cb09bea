#include "server/api/api.h"

#include <absl/strings/str_cat.h>

#include "tests/unit/fake_servable.h"
#include "tests/unit/queued_tasks.h"

namespace aotiserve {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::StartsWith;

class ApiTest : public testing::Test {
 protected:
  explicit ApiTest(const Limits& limits = {.max_output_size = 1000,
                                           .max_queue_bytes = 1000,
                                           .max_concurrent_streams = 2})
      : api({.limits = limits}, registry, {}) {
    InstallFake(registry, {.name = "m"}, &model);
  }

  PendingCall Infer(std::string_view name = "m", int64_t rows = 1, int64_t length = 100) {
    return api.Infer({.model = name,
                      .inputs = std::vector<NamedTensor>{{"x", Rows(rows, length).tensors[0]}},
                      .trace = {.traceparent = "00-trace"},
                      .budget = budget->Open({1}, [](const absl::Status&) { FAIL(); }),
                      .slow_threads = slow_threads},
                     [this](const auto& reply) {
                       replies.push_back(Outcome(reply));
                       return absl::OkStatus();
                     });
  }

  double Counted(std::string_view name, std::string_view label) {
    return Count(*registry.Lookup("m")->metrics, name, label);
  }

  Backstage model;
  Registry registry;
  Api api;
  QueuedTasks tasks;
  const std::shared_ptr<Budget> budget = std::make_shared<Budget>(api.limits(), tasks.dispatch());
  const Dispatch* slow_threads = nullptr;
  std::vector<std::string> replies;
};

class ApiWithLargeRepliesTest : public ApiTest {
 protected:
  ApiWithLargeRepliesTest() : ApiTest(Limits()) {}
};

TEST_F(ApiWithLargeRepliesTest, EncodesOnlyALargeReplyOnTheSlowThreadsAndCountsItMeanwhile) {
  const Dispatch slow = tasks.dispatch();
  slow_threads = &slow;
  Signature long_rows = RowsSignature();
  long_rows.dims[1].bounds.max = 1000;
  registry.Install({{.name = "m"},
                    registry.Mark("m", 1, ModelState::kLoading),
                    {},
                    std::make_unique<FakeServable>(&model, long_rows)});
  Infer("m", /*rows=*/1);
  Infer("m", /*rows=*/64, /*length=*/1000);
  ASSERT_EQ(model.CountWaiting(), 2);
  model.Answer(1);
  model.Answer(0);
  EXPECT_THAT(replies, ElementsAre("OK"));
  EXPECT_GE(budget->totals().held[Budget::kResultBytes], 250'000);
  tasks.RunAll();
  EXPECT_THAT(replies, ElementsAre("OK", "OK"));
  EXPECT_EQ(budget->totals().held, Budget::Amounts{});
}

TEST_F(ApiTest, BelievesNoHeaderThatTheManifestDoesNotName) {
  const Caller peer = Caller::OfPeer("address", "");
  const auto anything = [](std::string_view /*name*/) { return "Bearer chosen"; };
  EXPECT_EQ(api.Identify(peer, anything).value().id, peer.id);
  const Api behind_proxy({.caller_header = "x-tenant"}, registry, {});
  EXPECT_NE(behind_proxy.Identify(peer, anything).value().id, peer.id);
}

TEST_F(ApiTest, HandsTheTraceContextToTheModelAndCountsTheReply) {
  Infer();
  EXPECT_EQ(model.TraceparentOf(0), "00-trace");
  model.Answer(0);
  EXPECT_THAT(replies, ElementsAre("OK"));
  EXPECT_EQ(Counted("aotiserve_requests_total", "OK"), 1);
}

TEST_F(ApiTest, RefusesWhatCannotBeAnsweredBeforeTheModelSeesIt) {
  Infer("other");
  Infer("m", /*rows=*/65);
  Infer("m", /*rows=*/3);
  EXPECT_THAT(replies, ElementsAre(StartsWith("NOT_FOUND"), StartsWith("INVALID_ARGUMENT: m: "),
                                   HasSubstr("over max_output_size")));
  EXPECT_EQ(model.CountWaiting(), 0);
}

TEST_F(ApiTest, GivesACancelledCallsRoomToAnother) {
  const PendingCall first = Infer();
  Infer();
  Infer();
  first.Cancel();
  Infer();
  model.Answer(1);
  model.Answer(2);
  EXPECT_THAT(replies,
              ElementsAre(HasSubstr("the server is full"), StartsWith("CANCELLED"), "OK", "OK"));
  EXPECT_EQ(Counted("aotiserve_refusals_total", "server_full"), 1);
}

TEST_F(ApiTest, GivesAllOfACallsBytesBack) {
  for (Ticket ticket = 0; ticket < 3; ++ticket) {
    Infer("m", /*rows=*/2);
    ASSERT_EQ(model.CountWaiting(), 1);
    Infer();
    model.Answer(ticket);
    EXPECT_THAT(std::exchange(replies, {}), ElementsAre(HasSubstr("max_queue_bytes"), "OK"));
  }
}

TEST_F(ApiTest, KeepsAModelForItsRequestsAndNotForTheirCallers) {
  const PendingCall answered = Infer();
  const PendingCall cancelled = Infer();
  std::jthread loader([&] { registry.Unload("m", 1); });
  model.AwaitDrain();
  model.Answer(0);
  cancelled.Cancel();
  loader.join();
  answered.Cancel();
  EXPECT_THAT(replies, ElementsAre("OK", StartsWith("CANCELLED")));
}

TEST_F(ApiTest, RefusesAndCountsACallDuringAShutdown) {
  registry.Drain();
  Infer();
  EXPECT_THAT(replies, ElementsAre("UNAVAILABLE: m: the server is shutting down"));
  EXPECT_EQ(Counted("aotiserve_refusals_total", "stopping"), 1);
}

TEST_F(ApiTest, LogsAModelsFailureDuringAnothersFloodAndThrottlesUnknownNamesTogether) {
  InstallFake(registry, {.name = "quiet"});
  testing::internal::CaptureStderr();
  for (int i = 0; i < 20; ++i) {
    Infer("m", /*rows=*/65);
    Infer(absl::StrCat("unknown", i));
  }
  Infer("quiet", /*rows=*/65);
  const std::string log = testing::internal::GetCapturedStderr();
  EXPECT_THAT(log, HasSubstr("quiet: input"));
  EXPECT_LE(std::ranges::count(log, '\n'), 15);
}

}  // namespace
}  // namespace aotiserve
