#include "bench/workload.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <fstream>

#include <google/protobuf/io/zero_copy_stream_impl.h>
#include <google/protobuf/util/delimited_message_util.h>
#include <grpcpp/impl/proto_utils.h>

#include "inference/open_inference.pb.h"
#include "server/grpc/open_inference_codec.h"

namespace aotiserve {
namespace {

inference::ModelInferRequest ToOpenInference(const v1::InferRequest& request) {
  inference::ModelInferRequest converted;
  converted.set_model_name(request.model());
  for (const v1::Tensor& tensor : request.inputs()) {
    auto& input = *converted.add_inputs();
    input.set_name(tensor.name());
    input.set_datatype(DatatypeOf(ParseDType(tensor.dtype()).value()));
    *input.mutable_shape() = tensor.shape();
    converted.add_raw_input_contents(tensor.data());
  }
  return converted;
}

template <typename Message>
bool Parse(grpc::ByteBuffer& bytes, Message& message) {
  return grpc::SerializationTraits<Message>::Deserialize(&bytes, &message).ok();
}

}  // namespace

Workload::Workload(const std::string& path, bool open_inference, double tolerance)
    : open_inference_(open_inference),
      tolerance_(tolerance),
      method_(open_inference ? "/inference.GRPCInferenceService/ModelInfer"
                             : "/aotiserve.v1.Inference/Infer") {
  std::ifstream file(path, std::ios::binary);
  google::protobuf::io::IstreamInputStream stream(&file);
  const auto read = [&](auto& message) {
    message.Clear();
    return google::protobuf::util::ParseDelimitedFromZeroCopyStream(&message, &stream, nullptr);
  };
  v1::InferRequest request;
  for (v1::InferResponse expected; read(request) && read(expected);) {
    const grpc::Slice bytes(open_inference ? ToOpenInference(request).SerializeAsString()
                                           : request.SerializeAsString());
    exchanges_.push_back({grpc::ByteBuffer(&bytes, 1), expected});
  }
  if (exchanges_.empty()) throw std::runtime_error(path + " holds no request with its reply");
}

bool Workload::Matches(const v1::Tensor& expected, const auto& shape, std::string_view data) const {
  if (!std::ranges::equal(expected.shape(), shape) || expected.data().size() != data.size()) {
    return false;
  }
  if (expected.dtype() != "float32") return expected.data() == data;
  for (size_t i = 0; i < data.size(); i += sizeof(float)) {
    float x = 0;
    float y = 0;
    std::memcpy(&x, &expected.data()[i], sizeof(x));
    std::memcpy(&y, &data[i], sizeof(y));
    if (!(std::abs(x - y) <= tolerance_ * (1 + std::abs(x)))) return false;
  }
  return true;
}

bool Workload::IsRight(const Exchange& exchange, grpc::ByteBuffer& reply) const {
  const auto& expected = exchange.expected.outputs();
  if (!open_inference_) {
    v1::InferResponse response;
    return Parse(reply, response) &&
           std::ranges::equal(expected, response.outputs(), [&](const auto& want, const auto& got) {
             return Matches(want, got.shape(), got.data());
           });
  }
  inference::ModelInferResponse response;
  bool right = Parse(reply, response) && response.outputs_size() == expected.size() &&
               response.raw_output_contents_size() == expected.size();
  for (int i = 0; right && i < expected.size(); ++i) {
    right = Matches(expected[i], response.outputs(i).shape(), response.raw_output_contents(i));
  }
  return right;
}

}  // namespace aotiserve
