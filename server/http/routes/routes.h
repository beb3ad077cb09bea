// Which call of the API each HTTP request stands for. docs/reference/api.md lists the routes.
#pragma once

#include "server/api/api.h"
#include "server/http/message.h"

namespace aotiserve {

// `api` must outlive every use of the handler.
HttpHandler RouteTo(Api& api);

// Refuses a request without a key, unless it asks about health. `api` must outlive it.
HttpGate IdentifyCallers(const Api& api);

}  // namespace aotiserve
