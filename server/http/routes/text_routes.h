// The routes under /v1, which OpenAI's clients and those for reranking call. They serve any model
// that has the right inputs and outputs. docs/reference/api.md describes them.
#pragma once

#include "server/http/routes/route.h"

namespace aotiserve {

PendingCall Embed(RoutedRequest request, Respond respond);
PendingCall Rerank(RoutedRequest request, Respond respond);

// Whether one of those two can serve such a model.
bool ServesText(const Signature& signature);

// All the models that those two serve, or just the one that the path names.
absl::StatusOr<HttpResponse> ListTextModels(RoutedRequest& request);

// An error as OpenAI's clients read it: {"error": {"message": ...}}.
HttpResponse OpenAiError(int status, std::string_view message);

}  // namespace aotiserve
