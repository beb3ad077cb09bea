#include "server/http/routes/own_body.h"

#include <absl/status/status_macros.h>

#include "runtime/tensor/text_tensor.h"
#include "server/http/routes/text_body.h"

namespace aotiserve {

const TensorSpec* FindBodyInput(const Signature& signature) {
  for (const TensorSpec& spec : signature.inputs) {
    const bool fits =
        spec.dtype == DType::kJson || (spec.dtype == DType::kBytes && spec.shape.size() <= 1);
    if (fits && NeedsOnly(signature, {spec.name})) return &spec;
  }
  return nullptr;
}

absl::StatusOr<std::string> OwnBody::Read(HttpRequest& request, const Limits& limits) {
  request_.body = std::move(request.body);
  request_.query = std::move(request.query);
  request_.content_type = std::move(request.content_type);
  limits_ = &limits;
  return "";
}

absl::Status OwnBody::Fill(const Signature& signature, InferCall& call) {
  const TensorSpec* input = FindBodyInput(signature);
  if (input == nullptr) return plain_.Decode(request_, signature, *limits_, call);
  const std::string body = std::exchange(request_.body, "");
  RETURN_IF_ERROR(plain_.Decode(request_, signature, *limits_, call));  // For the query.
  if (!body.empty() || !input->fallback) {
    Tensor whole = TextScalar(input->dtype, body);
    whole.shape.resize(input->shape.size(), 1);
    call.inputs->push_back({input->name, std::move(whole)});
  }
  for (const auto& [name, text] :
       {std::pair("route", route_), {"content_type", request_.content_type}}) {
    if (name == input->name || !TakesText(signature, name, 0)) continue;
    call.inputs->push_back(TextInput(name, text));
  }
  return absl::OkStatus();
}

absl::StatusOr<HttpResponse> OwnBody::Encode(std::string_view model,
                                             const InferReply& reply) const {
  if (reply.outputs.size() == 1 && reply.outputs[0].tensor.shape.empty()) {
    const Tensor& only = reply.outputs[0].tensor;
    if (only.dtype == DType::kJson) return HttpResponse{.body = std::string(OnlyText(only))};
    if (only.dtype == DType::kBytes) {
      return HttpResponse{.body = std::string(OnlyText(only)),
                          .content_type = "application/octet-stream"};
    }
  }
  return plain_.Encode(model, reply);
}

}  // namespace aotiserve
