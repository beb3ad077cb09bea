#include <deque>

#include <absl/strings/str_cat.h>

#include "inference/open_inference.pb.h"
#include "server/grpc/open_inference_service.h"
#include "tests/unit/fake_servable.h"

namespace aotiserve {
namespace {

// Plays gRPC's part in one call. The prebuilt library hides its own locking from TSan.
class FakeCall final : public grpc::ServerCallbackReaderWriter<Bytes, Bytes> {
 public:
  explicit FakeCall(Api& api) : stream_(StartInferStream(context_, open_, api)) {
    BindReactor(stream_);
  }
  ~FakeCall() override { stream_->OnDone(); }

  // Each of these three waits until the stream is ready for it.
  void Send(int id, const std::string& model = "m") {
    inference::ModelInferRequest request;
    request.set_model_name(model);
    request.set_id(absl::StrCat(id));
    auto& input = *request.add_inputs();
    input.set_name("x");
    input.set_datatype("FP32");
    for (const int size : {1, 1}) input.add_shape(size);
    input.mutable_contents()->add_fp32_contents(static_cast<float>(id));
    Budget::Results room(open_->budget);
    ASSERT_TRUE(Serialize(request, room, *Take(read_)).ok());
    stream_->OnReadDone(true);
  }

  void EndRequests() {
    Take(read_);
    stream_->OnReadDone(false);
  }

  // The reply's id, and its error if it has one.
  std::string Receive() {
    inference::ModelStreamInferResponse reply;
    EXPECT_EQ(Outcome(Parse(Bytes(*Take(write_)), Limits(), reply)), "OK");
    stream_->OnWriteDone(true);
    return absl::StrCat(reply.infer_response().id(), reply.error_message());
  }

  void Cancel() { stream_->OnCancel(); }
  bool IsReading() { return Get(read_) != nullptr && open_->reading; }
  bool IsWriting() { return Get(write_) != nullptr || open_->writing; }
  std::optional<grpc::StatusCode> end() { return Get(end_); }

 private:
  void Read(Bytes* into) override { Set(read_, into); }
  void Write(const Bytes* from, grpc::WriteOptions /*options*/) override { Set(write_, from); }
  void Finish(grpc::Status status) override { Set(end_, status.error_code()); }
  void SendInitialMetadata() override { FAIL(); }
  void WriteAndFinish(const Bytes*, grpc::WriteOptions, grpc::Status) override { FAIL(); }
  grpc::internal::ServerReactor* reactor() override { return stream_; }
  grpc_call* call() override { return nullptr; }
  void CallOnDone() override {}

  void Set(auto& slot, auto value) {
    const std::lock_guard lock(mutex_);
    EXPECT_FALSE(slot || end_)
        << "gRPC allows one read and one write at a time, and none at the end";
    slot = value;
    changed_.notify_all();
  }

  template <typename T>
  T Get(const T& slot) {
    const std::lock_guard lock(mutex_);
    return slot;
  }

  template <typename T>
  T* Take(T*& slot) {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return slot != nullptr; });
    return std::exchange(slot, nullptr);
  }

  std::mutex mutex_;
  std::condition_variable changed_;
  Bytes* read_ = nullptr;
  const Bytes* write_ = nullptr;
  std::optional<grpc::StatusCode> end_;
  const Context context_;
  const std::shared_ptr<OpenCall> open_ =
      std::make_shared<OpenCall>(std::make_shared<Budget>(Limits(), nullptr)->Open({1}, nullptr));
  grpc::ServerBidiReactor<Bytes, Bytes>* const stream_;
};

class InferStreamTest : public testing::Test {
 protected:
  InferStreamTest() { InstallFake(registry, {.name = "m", .batching = {.max_queue = 3}}, &model); }

  Backstage model;
  Registry registry;
  Api api{{.limits = {.max_message_size = 1000}}, registry, {}};
  std::optional<FakeCall> call{std::in_place, api};
};

TEST_F(InferStreamTest, CancelsItsNewestRequestFirst) {
  for (const int id : {0, 1, 2}) call->Send(id);
  call->Cancel();
  call.reset();
  EXPECT_THAT(model.cancelled, testing::ElementsAre(2, 1, 0));
}

TEST_F(InferStreamTest, RepliesInTheOrderOfTheRequestsAndGoesOnAfterAnError) {
  call->Send(0);
  call->Send(1, "other");
  call->Send(2);
  model.Answer(1);
  EXPECT_FALSE(call->IsWriting());
  model.Answer(0);
  EXPECT_EQ(call->Receive(), "0");
  call->EndRequests();
  EXPECT_THAT(call->Receive(), testing::StartsWith("1there is no model"));
  EXPECT_EQ(call->end(), std::nullopt);
  EXPECT_EQ(call->Receive(), "2");
  EXPECT_EQ(call->end(), grpc::OK);
}

TEST_F(InferStreamTest, StopsReadingAtTheModelsMaxQueueUntilAReplyIsTaken) {
  for (int i = 0; i < 3; ++i) call->Send(i);
  model.Answer(0);
  EXPECT_FALSE(call->IsReading());
  call->Receive();
  EXPECT_TRUE(call->IsReading());
}

TEST_F(InferStreamTest, StopsReadingAtMaxMessageSizeUntilAReplyIsTaken) {
  call->Send(0, std::string(1000, 'x'));
  EXPECT_FALSE(call->IsReading());
  call->Receive();
  EXPECT_TRUE(call->IsReading());
}

TEST_F(InferStreamTest, GivesUpItsRequestsWhenItsCallerLeaves) {
  for (int i = 0; i < 3; ++i) call->Send(i);
  call->Cancel();
  EXPECT_EQ(call->end(), grpc::CANCELLED);
  call.reset();
  EXPECT_EQ(model.CountWaiting(), 0);
}

TEST_F(InferStreamTest, AnswersWhatItAcceptedBeforeAShutdownAndThenEnds) {
  call->Send(0);
  const std::jthread stopper([&] { registry.Drain(); });
  model.AwaitDrain();
  call->Send(1);
  model.Answer(0);
  EXPECT_EQ(call->Receive(), "0");
  EXPECT_EQ(call->end(), grpc::UNAVAILABLE);
}

TEST_F(InferStreamTest, KeepsOrderWhileReadsRepliesAndWritesComeFromDifferentThreads) {
  constexpr int kRequests = 600;
  const std::jthread sender([&] {
    for (int i = 0; i < kRequests; ++i) call->Send(i);
    call->EndRequests();
  });
  const auto answer_every_other = [&](int first) {
    for (int i = first; i < kRequests; i += 2) model.Answer(i);
  };
  const std::jthread even(answer_every_other, 0);
  const std::jthread odd(answer_every_other, 1);
  for (int i = 0; i < kRequests; ++i) EXPECT_EQ(call->Receive(), absl::StrCat(i));
}

}  // namespace
}  // namespace aotiserve
