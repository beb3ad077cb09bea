// The routes under /v1, which OpenAI's clients and those for reranking call. They serve any model
// that has the right inputs and outputs. docs/embeddings.md describes them.
#pragma once

#include "server/api/api.h"
#include "server/http/message.h"

namespace aotiserve {

PendingCall Embed(Api& api, HttpRequest request, Respond respond);
PendingCall Rerank(Api& api, HttpRequest request, Respond respond);

// All the models that those two serve, or just the one that `name` stands for.
HttpResponse ListTextModels(const Api& api, std::string_view name);

// An error as OpenAI's clients read it: {"error": {"message": ...}}.
HttpResponse OpenAiError(int status, std::string_view message);

}  // namespace aotiserve
