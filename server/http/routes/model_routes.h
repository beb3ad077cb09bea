// The routes whose meaning each model chooses. docs/reference/api.md describes them.
#pragma once

#include "server/http/routes/route.h"

namespace aotiserve {

// A POST to the model itself.
PendingCall AnswerMainRoute(RoutedRequest request, Respond respond);
// Any path that a model lists among its `routes`, and the table does not have.
PendingCall AnswerOwnRoute(RoutedRequest request, Respond respond);
PendingCall PredictInstances(RoutedRequest request, Respond respond);  // As Vertex AI asks.
PendingCall Transcribe(RoutedRequest request, Respond respond);
Answer GiveFacts(RoutedRequest& request);

}  // namespace aotiserve
