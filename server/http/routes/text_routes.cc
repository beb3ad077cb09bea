#include "server/http/routes/text_routes.h"

#include <absl/status/status_macros.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>

#include "server/http/json_writer.h"
#include "server/http/routes/embeddings_body.h"
#include "server/http/routes/inference.h"
#include "server/http/routes/rerank_body.h"

namespace aotiserve {
namespace {

constexpr const char* kEmbed = "/embed";
constexpr const char* kRerank = "/rerank";

bool ServesText(const LoadedModel& model) { return Embeds(model) || Reranks(model); }

void AppendModel(std::string* json, const ServableHandle& model) {
  absl::StrAppend(json, R"({"id":)", JsonString(model->config.name),
                  R"(,"object":"model","created":0,"owned_by":"aotiserve"})");
}

}  // namespace

bool Embeds(const LoadedModel& model) {
  return EmbeddingsBody::Fits(model.For(kEmbed).servable->signature());
}

bool Reranks(const LoadedModel& model) {
  return RerankBody::Fits(model.For(kRerank).servable->signature());
}

PendingCall Embed(RoutedRequest request, Respond respond) {
  using enum EmbeddingsBody::Form;
  EmbeddingsBody::Form form = request.route == kEmbed ? kTei : kHub;
  if (request.route.ends_with("/embeddings")) form = kOpenAi;
  if (request.route == "/v2/embed") form = kCohere;
  return ChooseAndInfer(request, EmbeddingsBody(form), {kEmbed, Embeds, EmbeddingsBody::kNeeds},
                        std::move(respond));
}

PendingCall Rerank(RoutedRequest request, Respond respond) {
  const bool is_cohere = request.route.starts_with("/v");
  return ChooseAndInfer(request,
                        RerankBody(is_cohere ? RerankBody::Form::kCohere : RerankBody::Form::kTei),
                        {kRerank, Reranks, RerankBody::kNeeds}, std::move(respond));
}

Answer ListTextModels(RoutedRequest& request) {
  std::vector<ServableHandle> models = request.api.FindAllReady();
  std::erase_if(models, [&](const ServableHandle& model) {
    return !ServesText(*model) || (!request.model.empty() && model->config.name != request.model);
  });
  return HttpResponse{.body = absl::StrCat(R"({"object":"list","data":[)",
                                           absl::StrJoin(models, ",", AppendModel), "]}")};
}

Answer DescribeTextModel(RoutedRequest& request) {
  ASSIGN_OR_RETURN(const ServableHandle model,
                   ChooseModel(request, "", {"", ServesText, "a model that embeds or reranks"}));
  HttpResponse response;
  AppendModel(&response.body, model);
  return response;
}

}  // namespace aotiserve
