#include "server/grpc/reflection.h"

#include <google/protobuf/descriptor.pb.h>

#include "grpc/reflection/v1/reflection.grpc.pb.h"
#include "grpc/reflection/v1alpha/reflection.grpc.pb.h"
#include "server/grpc/rpc.h"

namespace aotiserve {
namespace {

using google::protobuf::FileDescriptor;
using Question = grpc::reflection::v1::ServerReflectionRequest;
using Reply = grpc::reflection::v1::ServerReflectionResponse;
using Names = std::vector<std::string>;

// That file has no message of its own, so nothing else would link its description in.
[[gnu::used]] constexpr const void* kOlderFile =
    &descriptor_table_grpc_2freflection_2fv1alpha_2freflection_2eproto;

void AddWithImports(const FileDescriptor& file, Reply& reply) {
  google::protobuf::FileDescriptorProto described;
  file.CopyTo(&described);
  reply.mutable_file_descriptor_response()->add_file_descriptor_proto(
      described.SerializeAsString());
  for (int i = 0; i < file.dependency_count(); ++i) AddWithImports(*file.dependency(i), reply);
}

// None of our messages has extensions.
Reply Describe(const Question& question, const Names& services) {
  const google::protobuf::DescriptorPool& pool =
      *google::protobuf::DescriptorPool::generated_pool();
  Reply reply;
  reply.set_valid_host(question.host());
  *reply.mutable_original_request() = question;
  const std::string& extended = question.all_extension_numbers_of_type();
  const FileDescriptor* file =
      question.has_file_by_filename()
          ? pool.FindFileByName(question.file_by_filename())
          : pool.FindFileContainingSymbol(question.file_containing_symbol());
  if (question.has_list_services()) {
    for (const std::string& name : services) {
      reply.mutable_list_services_response()->add_service()->set_name(name);
    }
  } else if (file != nullptr) {
    AddWithImports(*file, reply);
  } else if (pool.FindMessageTypeByName(extended) != nullptr) {
    reply.mutable_all_extension_numbers_response()->set_base_type_name(extended);
  } else {
    reply.mutable_error_response()->set_error_code(grpc::NOT_FOUND);
    reply.mutable_error_response()->set_error_message("there is no such file, symbol or extension");
  }
  return reply;
}

// Answers each question before it reads the next. It deletes itself.
class Conversation final : public Stream {
 public:
  Conversation(std::shared_ptr<OpenCall> call, const Names& services)
      : call_(std::move(call)), services_(services), room_(call_->budget) {
    StartRead(&bytes_);
  }

  void OnReadDone(bool ok) override {
    if (!ok) return Finish(grpc::Status::OK);
    Question question;
    absl::Status status = Parse(bytes_, Limits(), question);
    if (status.ok()) status = Serialize(Describe(question, services_), room_, bytes_);
    if (!status.ok()) return Finish(ToGrpc(status));
    call_->writing = true;
    StartWrite(&bytes_);
  }

  void OnWriteDone(bool ok) override {
    call_->writing = false;
    bytes_.Clear();
    room_.SetReplySize(0).IgnoreError();
    ok ? StartRead(&bytes_) : Finish(grpc::Status::CANCELLED);
  }

  void OnDone() override { delete this; }

 private:
  const std::shared_ptr<OpenCall> call_;
  const Names& services_;
  Budget::Results room_;
  Bytes bytes_;
};

template <typename Rpcs>
class Reflection final
    : public Rpcs::template WithRawCallbackMethod_ServerReflectionInfo<typename Rpcs::Service> {
 public:
  Reflection(Names services, const Api& api) : services_(std::move(services)), api_(api) {}

  Stream* ServerReflectionInfo(Context* context) override {
    if (const absl::Status key = CheckKey(*context, api_); !key.ok()) return Ended<Stream>(key);
    std::shared_ptr<OpenCall> call = ClaimCall(*context);
    return call != nullptr ? new Conversation(std::move(call), services_) : Ended<Stream>();
  }

 private:
  const Names services_;
  const Api& api_;
};

}  // namespace

std::vector<std::unique_ptr<grpc::Service>> MakeReflectionServices(Names services, const Api& api) {
  using Current = grpc::reflection::v1::ServerReflection;
  using Older = grpc::reflection::v1alpha::ServerReflection;
  services.insert(services.end(), {Current::service_full_name(), Older::service_full_name()});
  std::vector<std::unique_ptr<grpc::Service>> both;
  both.push_back(std::make_unique<Reflection<Current>>(services, api));
  both.push_back(std::make_unique<Reflection<Older>>(services, api));
  return both;
}

}  // namespace aotiserve
