// What answers each route under /v2.
#pragma once

#include "server/http/routes/route.h"

namespace aotiserve {

PendingCall InferByOpenInference(RoutedRequest request, Respond respond);
PendingCall InferByPlainJson(RoutedRequest request, Respond respond);
PendingCall LoadModel(RoutedRequest request, Respond respond);
PendingCall UnloadModel(RoutedRequest request, Respond respond);

// These answer at once.
Answer DescribeServer(RoutedRequest& request);
Answer TellIfLive(RoutedRequest& request);
Answer TellIfReady(RoutedRequest& request);
Answer TellIfModelIsReady(RoutedRequest& request);
Answer ListModels(RoutedRequest& request);
Answer DescribeModel(RoutedRequest& request);
Answer DescribeConfig(RoutedRequest& request);
Answer GiveStatistics(RoutedRequest& request);
Answer GiveExample(RoutedRequest& request);

}  // namespace aotiserve
