// The floor for any gRPC server: it answers every call with the same bytes, and looks at none.
#include <iostream>

#include <CLI/CLI.hpp>
#include <grpcpp/grpcpp.h>

#include "aotiserve/v1/inference.grpc.pb.h"

namespace {

using Rpcs = aotiserve::v1::Inference;

class BareService final : public Rpcs::WithRawCallbackMethod_Infer<Rpcs::Service> {
 public:
  explicit BareService(size_t reply_bytes) : reply_(std::string(reply_bytes, '\0')) {}

  grpc::ServerUnaryReactor* Infer(grpc::CallbackServerContext* context,
                                  const grpc::ByteBuffer* /*in*/, grpc::ByteBuffer* out) override {
    *out = grpc::ByteBuffer(&reply_, 1);
    grpc::ServerUnaryReactor* reactor = context->DefaultReactor();
    reactor->Finish(grpc::Status::OK);
    return reactor;
  }

 private:
  const grpc::Slice reply_;
};

}  // namespace

int main(int argc, char** argv) try {
  std::string address;
  size_t reply_bytes = 0;
  CLI::App app("Answers aotiserve.v1.Inference/Infer with zeros, until it is killed.");
  app.add_option("address", address)->required();
  app.add_option("reply-bytes", reply_bytes)->required();
  CLI11_PARSE(app, argc, argv);

  BareService service(reply_bytes);
  const std::unique_ptr<grpc::Server> server =
      grpc::ServerBuilder()
          .AddListeningPort(address, grpc::InsecureServerCredentials())
          .RegisterService(&service)
          .BuildAndStart();
  if (server == nullptr) return 1;
  server->Wait();
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
