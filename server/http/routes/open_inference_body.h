// The bodies of the Open Inference Protocol's `infer` over HTTP: JSON, which raw tensors may
// follow.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "server/http/message.h"

namespace aotiserve {

// One request. It must stay where it is from Decode on, since the call borrows from it.
class OpenInferenceBody {
 public:
  // Sets the call's inputs and options. It takes the request's body.
  absl::Status Decode(HttpRequest& request, const Limits& limits, InferCall& call);
  absl::StatusOr<HttpResponse> Encode(std::string_view model, const InferReply& reply) const;
  bool RepliesInBinary() const;  // For every output.

 private:
  class Decoder;

  std::string body_;  // Kept only if it holds raw tensors.
  std::string id_;
  bool binary_by_default_ = false;
  std::vector<std::optional<bool>> binary_;  // For each output that was asked for.
};

}  // namespace aotiserve
