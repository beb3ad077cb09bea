// The bodies of a model's own routes, whose form the server need not know.
#pragma once

#include <string>

#include "server/http/routes/plain_body.h"

namespace aotiserve {

// The only input that a request needs, if that is `json` or one file. Otherwise null.
const TensorSpec* FindBodyInput(const Signature& signature);

// Passes the body to such an input, and a lone `json` or file back. Whatever else the model takes
// or gives is plain JSON. ChooseAndInfer describes the methods.
class OwnBody {
 public:
  explicit OwnBody(std::string route) : route_(std::move(route)) {}

  absl::StatusOr<std::string> Read(HttpRequest& request, const Limits& limits);
  absl::Status Fill(const Signature& signature, InferCall& call);
  absl::StatusOr<HttpResponse> Encode(std::string_view model, const InferReply& reply) const;

 private:
  std::string route_;
  HttpRequest request_;
  const Limits* limits_ = nullptr;
  PlainBody plain_;
};

}  // namespace aotiserve
