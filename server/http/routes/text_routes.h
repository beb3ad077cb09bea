// The routes that embed and rerank, in the forms of OpenAI, Cohere and Text Embeddings Inference.
// They serve any model that has the right inputs and outputs. docs/reference/api.md describes them.
#pragma once

#include "server/http/routes/route.h"

namespace aotiserve {

bool Embeds(const LoadedModel& model);
bool Reranks(const LoadedModel& model);

// Each takes the form of the request's route.
PendingCall Embed(RoutedRequest request, Respond respond);
PendingCall Rerank(RoutedRequest request, Respond respond);

// In OpenAI's form, for the models that embed or rerank.
Answer ListTextModels(RoutedRequest& request);
Answer DescribeTextModel(RoutedRequest& request);

}  // namespace aotiserve
