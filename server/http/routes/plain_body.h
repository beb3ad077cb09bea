// The bodies of `call`: JSON that nests like the arguments and the result of `forward`, with no
// dtypes or shapes. Its options are in the query.
#pragma once

#include <string>

#include "server/http/message.h"

namespace aotiserve {

// One request. It must stay where it is from Decode on, since the call borrows from it.
class PlainBody {
 public:
  // Sets the call's inputs and options. It frees the request's body.
  absl::Status Decode(HttpRequest& request, const Signature& signature, const Limits& limits,
                      InferCall& call);
  absl::StatusOr<HttpResponse> Encode(std::string_view model, const InferReply& reply) const;

 private:
  absl::Status ReadQuery(std::string_view query, const Signature& signature, InferCall& call);

  std::string id_;
  bool picks_outputs_ = false;
};

}  // namespace aotiserve
