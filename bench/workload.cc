#include "bench/workload.h"

#include <simdjson.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <fstream>
#include <utility>

#include <absl/strings/escaping.h>
#include <google/protobuf/io/zero_copy_stream_impl.h>
#include <google/protobuf/util/delimited_message_util.h>
#include <grpcpp/impl/proto_utils.h>
#include <nlohmann/json.hpp>

#include "inference/open_inference.pb.h"
#include "server/api/open_inference.h"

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

template <typename T>
std::vector<T> ValuesOf(const std::string& bytes) {
  std::vector<T> values(bytes.size() / sizeof(T));
  std::memcpy(values.data(), bytes.data(), bytes.size());
  return values;
}

// As tritonclient writes it, with each float in all the digits of a double.
std::string ToHttp(const v1::InferRequest& request, bool as_binary) {
  nlohmann::ordered_json json;
  std::string binary;
  for (const v1::Tensor& tensor : request.inputs()) {
    auto& input = json["inputs"].emplace_back();
    input["name"] = tensor.name();
    input["shape"] = tensor.shape();
    input["datatype"] = DatatypeOf(ParseDType(tensor.dtype()).value());
    if (as_binary) {
      input["parameters"]["binary_data_size"] = tensor.data().size();
      binary += tensor.data();
    } else if (tensor.dtype() == "float32") {
      input["data"] = ValuesOf<float>(tensor.data());
    } else if (tensor.dtype() == "int64") {
      input["data"] = ValuesOf<int64_t>(tensor.data());
    } else {
      throw std::runtime_error("it sends only float32 and int64 as JSON, not " + tensor.dtype());
    }
  }
  if (as_binary) json["parameters"]["binary_data_output"] = true;
  return HttpPost("/v2/models/" + request.model() + "/infer", json.dump(), binary);
}

std::string ToEmbeddings(const v1::InferRequest& request) {
  const std::string text = request.inputs(0).data().substr(sizeof(uint32_t));
  const nlohmann::json json = {{"model", request.model()},
                               {"input", nlohmann::json::array({text})},
                               {"encoding_format", "base64"}};
  return HttpPost("/v1/embeddings", json.dump(), "");
}

// The bytes of a flat list of numbers.
template <typename Stored, typename Parsed>
std::string BytesOf(simdjson::dom::array list) {
  std::string bytes(list.size() * sizeof(Stored), '\0');
  for (size_t at = 0; const simdjson::dom::element element : list) {
    const auto value = static_cast<Stored>(element.get<Parsed>().value());
    std::memcpy(&bytes.at(at), &value, sizeof(value));
    at += sizeof(value);
  }
  return bytes;
}

template <typename Message>
bool Parse(grpc::ByteBuffer& bytes, Message& message) {
  return grpc::SerializationTraits<Message>::Deserialize(&bytes, &message).ok();
}

}  // namespace

Workload::Workload(const std::string& path, Protocol protocol, double tolerance)
    : protocol_(protocol),
      tolerance_(tolerance),
      grpc_method_(protocol == Protocol::kModelInfer ? "/inference.GRPCInferenceService/ModelInfer"
                                                     : "/aotiserve.v1.Inference/Infer") {
  std::ifstream file(path, std::ios::binary);
  google::protobuf::io::IstreamInputStream stream(&file);
  const auto read = [&](auto& message) {
    message.Clear();
    return google::protobuf::util::ParseDelimitedFromZeroCopyStream(&message, &stream, nullptr);
  };
  v1::InferRequest request;
  for (v1::InferResponse expected; read(request) && read(expected);) {
    if (IsHttp(protocol)) {
      exchanges_.push_back({{},
                            protocol == Protocol::kEmbeddings
                                ? ToEmbeddings(request)
                                : ToHttp(request, protocol == Protocol::kHttpBinary),
                            expected});
      continue;
    }
    const grpc::Slice bytes(protocol == Protocol::kModelInfer
                                ? ToOpenInference(request).SerializeAsString()
                                : request.SerializeAsString());
    exchanges_.push_back({grpc::ByteBuffer(&bytes, 1), {}, expected});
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
  if (protocol_ == Protocol::kInfer) {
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

bool Workload::IsRight(const Exchange& exchange, const HttpReply& reply) const try {
  thread_local simdjson::dom::parser parser;
  const simdjson::dom::element body = parser.parse(reply.json.data(), reply.json.size());
  if (protocol_ == Protocol::kEmbeddings) {
    const v1::Tensor& want = exchange.expected.outputs(0);
    std::string bytes;
    return absl::Base64Unescape(body["data"].at(0)["embedding"].get_string().value(), &bytes) &&
           Matches(want, want.shape(), bytes);
  }
  const simdjson::dom::array outputs = body["outputs"];
  std::string_view binary = reply.binary;
  const auto matches = [&](const v1::Tensor& want, simdjson::dom::element got) {
    std::vector<int64_t> shape;
    for (const int64_t size : simdjson::dom::array(got["shape"])) shape.push_back(size);
    if (protocol_ == Protocol::kHttpJson) {
      const auto read =
          want.dtype() == "float32" ? BytesOf<float, double> : BytesOf<int64_t, int64_t>;
      return Matches(want, shape, read(got["data"]));
    }
    const uint64_t size = got["parameters"]["binary_data_size"];
    return size <= binary.size() &&
           Matches(want, shape, std::exchange(binary, binary.substr(size)).substr(0, size));
  };
  const auto& expected = exchange.expected.outputs();
  return std::equal(expected.begin(), expected.end(), outputs.begin(), outputs.end(), matches) &&
         binary.empty();
} catch (const simdjson::simdjson_error&) {
  return false;
}

}  // namespace aotiserve
