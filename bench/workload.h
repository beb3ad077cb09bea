// Recorded requests, ready to send, and the replies that they should get.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include <grpcpp/support/byte_buffer.h>

#include "aotiserve/v1/inference.pb.h"
#include "bench/http_callers.h"

namespace aotiserve {

// The middle three are the Open Inference Protocol. The last is OpenAI's, for a request of one
// text.
enum class Protocol : uint8_t { kInfer, kModelInfer, kHttpBinary, kHttpJson, kEmbeddings };

inline bool IsHttp(Protocol protocol) { return protocol >= Protocol::kHttpBinary; }

struct Exchange {
  grpc::ByteBuffer grpc_request;
  std::string http_request;
  v1::InferResponse expected;  // It has no outputs if the request is a bad one.
};

class Workload {
 public:
  // The file holds length-delimited InferRequests, each followed by its InferResponse.
  // Throws if there is none, or if JSON is asked for and a tensor is neither float32 nor int64.
  Workload(const std::string& path, Protocol protocol, double tolerance);

  const std::string& grpc_method() const { return grpc_method_; }
  // They repeat without end.
  const Exchange& operator[](size_t i) const { return exchanges_[i % exchanges_.size()]; }
  bool IsRight(const Exchange& exchange, grpc::ByteBuffer& reply) const;
  bool IsRight(const Exchange& exchange, const HttpReply& reply) const;

 private:
  bool Matches(const v1::Tensor& expected, const auto& shape, std::string_view data) const;

  Protocol protocol_;
  double tolerance_;
  std::string grpc_method_;
  std::vector<Exchange> exchanges_;
};

}  // namespace aotiserve
