#include "server/grpc/call_tracker.h"

#include <absl/strings/str_cat.h>

#include "tests/unit/queued_tasks.h"
#include "tests/unit/support.h"

namespace aotiserve {
namespace {

using testing::ElementsAre;
using testing::EndsWith;
using testing::HasSubstr;
using testing::IsEmpty;
using enum FrameHeader::Type;
using enum FrameHeader::Flag;

std::string Number(uint32_t number) {
  return {static_cast<char>(number >> 24), static_cast<char>(number >> 16),
          static_cast<char>(number >> 8), static_cast<char>(number)};
}

std::string Frame(char type, char flags, StreamId stream, const std::string& body = "") {
  return Number(body.size()).substr(1) + type + flags + Number(stream) + body;
}

std::string Prefix(uint32_t length, char compressed = 0) { return compressed + Number(length); }

class CallTrackerTest : public testing::Test {
 protected:
  CallTrackerTest() { Receive(std::string(24, 'P')); }

  // What gRPC gets in its next read.
  std::string Receive(std::string_view bytes) {
    EXPECT_TRUE(tracker.OnReceived(bytes));
    tasks.RunAll();
    std::string input;
    tracker.TakeInput([&](const auto& slice) { input += slice.as_string_view(); });
    return input;
  }

  std::shared_ptr<OpenCall> Open(StreamId stream) {
    Receive(Frame(kHeaders, kEndHeaders, stream));
    return tracker.Find(stream);
  }

  void Tick(int times) {
    for (int i = 0; i < times; ++i) tracker.Tick();
  }

  int64_t Held() const { return budget->totals().held[Budget::kTransferBytes]; }

  const Limits limits = {.max_message_size = 1'000'000, .stall_timeout = absl::Seconds(5)};
  QueuedTasks tasks;
  const std::shared_ptr<Budget> budget = std::make_shared<Budget>(limits, tasks.dispatch());
  CallTracker tracker{
      7, {}, budget, limits, [this](StreamId id, const auto& why) { tracker.Drop(id, why); }};
};

TEST_F(CallTrackerTest, NamesEachCallInItsHeadersAndPassesOnlyWholeFramesInAnyChunks) {
  const std::string data = Frame(kData, kEndStream, 11, Prefix(3) + "abc");
  const std::string sent =
      Frame(kHeaders, 0, 11, "x") + Frame(kContinuation, kEndHeaders, 11, "y") + data;
  std::vector<std::string> reads;
  for (const char byte : sent) reads.push_back(Receive({&byte, 1}));
  std::erase(reads, "");
  EXPECT_THAT(reads, ElementsAre(Frame(kHeaders, 0, 11, "x") + Frame(kContinuation, 0, 11, "y") +
                                     LastHeaderFrame(11, "aotiserve-call", "0000000000000007b"),
                                 data));
  EXPECT_EQ(CallTracker::ParseHeader("0000000000000007b"),
            (std::pair<ConnectionId, StreamId>(7, 11)));
}

TEST_F(CallTrackerTest, ChargesARequestFromItsFirstByteToItsReplysLast) {
  Open(1);
  const int64_t idle = Held();
  Receive(Frame(kData, kPadded, 1, "\2" + Prefix(5000) + std::string(2000, 'x') + "pp"));
  EXPECT_EQ(Held(), idle + Budget::kOverhead + 5000);
  Receive(Frame(kData, 0, 1, std::string(3000, 'x')));
  EXPECT_EQ(tracker.requests(), 1);
  tracker.OnSending(Frame(kHeaders, kEndHeaders, 1) + Frame(kData, 0, 1, Prefix(2) + "a"));
  EXPECT_GT(Held(), idle);
  tracker.OnSending(Frame(kData, 0, 1, "b"));
  EXPECT_EQ(Held(), idle);
  tracker.OnSending(Frame(kHeaders, kEndHeaders | kEndStream, 1));
  Open(3);
  Receive(Frame(kReset, 0, 3, Number(8)));
  EXPECT_EQ(budget->totals().held[Budget::kOpenCalls], 1);
  tracker.OnSent();
  EXPECT_EQ(budget->totals().held, Budget::Amounts{});
}

TEST_F(CallTrackerTest, RefusesARequestThatIsTooLargeBeforeGrpcSeesAnyOfIt) {
  Open(1);
  const std::string data = Frame(kData, 0, 1, Prefix(1'000'001));
  EXPECT_EQ(Receive(data), CancelFrame(1) + data);
  EXPECT_EQ(tracker.Find(1), nullptr);
  EXPECT_THAT(tracker.TakeStatusFrames(),
              testing::AllOf(HasSubstr(":status"), HasSubstr("max_message_size")));
  EXPECT_EQ(Held(), 0);
}

TEST_F(CallTrackerTest, TimesOutOnlyTheCallsThatWaitForTheirClient) {
  Open(1);  // Its request never starts.
  Open(3)->has_handler = true;
  Open(5)->reading = false;
  Open(7);
  Open(9);
  Receive(Frame(kData, 0, 5, Prefix(100)) + Frame(kData, 0, 7, Prefix(100)) +
          Frame(kData, kEndStream, 9, Prefix(0)));
  for (int i = 0; i < 10; ++i) {
    Tick(1);
    EXPECT_THAT(Receive(Frame(kData, 0, 7, "x")), testing::StartsWith(Frame(kData, 0, 7, "x")));
  }
  Tick(1);
  EXPECT_EQ(Receive(""), CancelFrame(1));
  EXPECT_THAT(tracker.TakeStatusFrames(),
              HasSubstr("none of its request arrived for the stall_timeout of 5s"));

  Receive(Frame(kReset, 0, 7, Number(8)));
  tracker.Find(9)->writing = true;
  tracker.OnSending(Frame(kHeaders, kEndHeaders, 9));
  Tick(11);
  EXPECT_EQ(Receive(""), CancelFrame(9));
  EXPECT_THAT(tracker.TakeStatusFrames(), testing::Not(HasSubstr(":status")));
}

TEST_F(CallTrackerTest, DoesNotHoldItAgainstACallThatItWaitsItsTurnOnABusyLink) {
  for (const StreamId stream : {1, 3}) {
    Open(stream);
    Receive(Frame(kData, 0, stream, Prefix(900'000)));
  }
  for (const StreamId stream : {5, 7}) {
    Open(stream)->writing = true;
    Receive(Frame(kData, kEndStream, stream, Prefix(0)));
  }
  for (int i = 0; i < 20; ++i) {
    Receive(Frame(kData, 0, 1, std::string(16'000, 'x')));
    tracker.OnSending(Frame(kData, 0, 5, std::string(16'000, 'x')));
    Tick(1);
  }
  EXPECT_TRUE(tracker.Find(3) && tracker.Find(7));
  Tick(11);
  EXPECT_FALSE(tracker.Find(3) || tracker.Find(7));
}

TEST_F(CallTrackerTest, GivesTheRoomOfATrickleToACallThatNeedsIt) {
  Open(1);
  Receive(Frame(kData, 0, 1, Prefix(900'000)));
  Budget::Charge other(budget->Open({8}, nullptr), Budget::kTransferBytes);
  const int64_t needed = budget->totals().limits[Budget::kTransferBytes] - 100'000;
  for (int i = 0; i < 3; ++i) {
    EXPECT_FALSE(other.Resize(needed).ok());
    Receive(Frame(kData, 0, 1, std::string(2000, 'x')));
    Tick(1);
  }
  EXPECT_EQ(Outcome(other.Resize(needed)), "OK");
  EXPECT_EQ(Receive(""), CancelFrame(1));
}

TEST_F(CallTrackerTest, SaysNoFarewellToACallThatGrpcHasEndedMeanwhile) {
  Open(1);
  tracker.Drop(1, absl::ResourceExhaustedError("full"));
  tracker.OnSending(Frame(kHeaders, kEndHeaders | kEndStream, 1));
  EXPECT_THAT(tracker.TakeStatusFrames(), IsEmpty());
}

TEST_F(CallTrackerTest, GivesGrpcOneCompressedRequestAtATime) {
  Open(1);
  Open(3);
  const std::string first = Frame(kData, 0, 1, Prefix(1, /*compressed=*/1) + "z");
  const std::string second = Frame(kData, 0, 3, Prefix(1, /*compressed=*/1) + "z");
  EXPECT_THAT(Receive(first + second), EndsWith(first));
  EXPECT_EQ(Receive(""), second);
}

TEST_F(CallTrackerTest, GivesUpOnAFrameThatItWouldHaveToBufferWithoutEnd) {
  EXPECT_FALSE(tracker.OnReceived(Number(16385).substr(1) + "\1\1" + Number(1)));
}

}  // namespace
}  // namespace aotiserve
