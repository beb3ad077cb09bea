// Recorded requests, ready to send, and the replies that they should get.
#pragma once

#include <string>
#include <vector>

#include <grpcpp/support/byte_buffer.h>

#include "aotiserve/v1/inference.pb.h"

namespace aotiserve {

struct Exchange {
  grpc::ByteBuffer request;
  v1::InferResponse expected;  // It has no outputs if the request is a bad one.
};

class Workload {
 public:
  // The file holds length-delimited InferRequests, each followed by its InferResponse. With
  // `open_inference`, they are sent as ModelInfer calls. Throws if there is none.
  Workload(const std::string& path, bool open_inference, double tolerance);

  const std::string& method() const { return method_; }
  // They repeat without end.
  const Exchange& operator[](size_t i) const { return exchanges_[i % exchanges_.size()]; }
  bool IsRight(const Exchange& exchange, grpc::ByteBuffer& reply) const;

 private:
  bool Matches(const v1::Tensor& expected, const auto& shape, std::string_view data) const;

  bool open_inference_;
  double tolerance_;
  std::string method_;
  std::vector<Exchange> exchanges_;
};

}  // namespace aotiserve
