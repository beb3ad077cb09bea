#include "server/grpc/health_service.h"

namespace aotiserve {
namespace {

using Query = grpc::health::v1::HealthCheckRequest;
using Response = grpc::health::v1::HealthCheckResponse;
using Question = bool (Api::*)() const;  // Null for a name that is unknown.

Question QuestionIn(const Query& request) {
  const std::string_view name = request.service();
  if (name.empty() || std::ranges::count(kInferenceServices, name) > 0) return &Api::IsReady;
  return name == "liveness" || name == grpc::health::v1::Health::service_full_name() ? &Api::IsLive
                                                                                     : nullptr;
}

Response::ServingStatus Ask(const Api& api, Question question) {
  if (question == nullptr) return Response::SERVICE_UNKNOWN;
  return (api.*question)() ? Response::SERVING : Response::NOT_SERVING;
}

}  // namespace

// Sends each change, until its client leaves. It deletes itself.
class HealthService::Watcher final : public grpc::ServerWriteReactor<Bytes> {
 public:
  Watcher(HealthService& service, std::shared_ptr<OpenCall> call, const Bytes& in)
      : service_(service), call_(std::move(call)), room_(call_->budget) {
    Query request;
    const absl::Status parsed = Parse(in, service.api_.limits(), request);
    question_ = QuestionIn(request);
    const MutexLock lock(service_.mutex_);
    service_.watchers_.insert(this);
    parsed.ok() ? SendNews() : End(ToGrpc(parsed));
  }

  // Call it under the service's mutex.
  void SendNews() {
    const Response::ServingStatus status = Ask(service_.api_, question_);
    if (call_->writing || status == sent_.status()) return;
    sent_.set_status(status);
    bytes_.Clear();
    if (const absl::Status made = Serialize(sent_, room_, bytes_); !made.ok()) {
      return End(ToGrpc(made));
    }
    call_->writing = true;
    StartWrite(&bytes_);
  }

  void OnWriteDone(bool ok) override {
    const MutexLock lock(service_.mutex_);
    call_->writing = false;
    ok && !cancelled_ ? SendNews() : End(grpc::Status::CANCELLED);
  }

  void OnCancel() override {
    const MutexLock lock(service_.mutex_);
    cancelled_ = true;
    if (!call_->writing) End(grpc::Status::CANCELLED);
  }

  void OnDone() override { delete this; }

 private:
  void End(const grpc::Status& status) {
    if (service_.watchers_.erase(this) > 0) Finish(status);
  }

  HealthService& service_;
  const std::shared_ptr<OpenCall> call_;
  Budget::Results room_;
  Question question_ = nullptr;
  Response sent_;
  Bytes bytes_;
  bool cancelled_ = false;
};

void HealthService::Publish() {
  const MutexLock lock(mutex_);
  for (Watcher* watcher : std::set(watchers_)) watcher->SendNews();
}

Reactor* HealthService::Check(Context* context, const Bytes* in, Bytes* out) {
  return AnswerAnyone<Query, Response>(
      context, in, out, api_, [&](const auto& request, auto& response) {
        const Question question = QuestionIn(request);
        response.set_status(Ask(api_, question));
        return question != nullptr
                   ? absl::OkStatus()
                   : absl::NotFoundError(
                         R"(ask for "", for "liveness" or for one of the services)");
      });
}

grpc::ServerWriteReactor<Bytes>* HealthService::Watch(Context* context, const Bytes* in) {
  std::shared_ptr<OpenCall> call = ClaimCall(*context);
  if (call == nullptr) return Ended<grpc::ServerWriteReactor<Bytes>>();
  return new Watcher(*this, std::move(call), *in);
}

}  // namespace aotiserve
