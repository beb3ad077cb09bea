// The page that a browser gets at /, and what it asks the server.
#pragma once

#include "server/http/routes/route.h"

namespace aotiserve {

Answer GiveFrontPage(RoutedRequest& request);  // The same for every server, so it needs no key.
Answer GiveOverview(RoutedRequest& request);   // Every version's state and totals.
Answer GiveForm(RoutedRequest& request);       // What one version takes, gives and merges.

}  // namespace aotiserve
