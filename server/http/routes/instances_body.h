// Vertex AI's bodies: {"instances": [...]} and {"predictions": [...]}.
#pragma once

#include <string>

#include "server/http/routes/own_body.h"

namespace aotiserve {

// An instance is a row: an object with a value for each input, or the value of the only one. A
// model that takes a whole body gets them all as `inputs`. ChooseAndInfer describes the methods.
class InstancesBody {
 public:
  absl::StatusOr<std::string> Read(HttpRequest& request, const Limits& limits);
  absl::Status Fill(const Signature& signature, InferCall& call);
  absl::StatusOr<HttpResponse> Encode(std::string_view model, const InferReply& reply) const;

 private:
  // As a body for `call`.
  absl::StatusOr<std::string> JoinRows(const Signature& signature);

  const Limits* limits_ = nullptr;
  std::string instances_;  // Both as JSON.
  std::string parameters_ = "{}";
  int64_t rows_ = 0;  // 0 if the model took a whole body.
  OwnBody own_{"/"};
};

}  // namespace aotiserve
