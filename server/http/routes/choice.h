// Finds the model for a request that names it in its path, in its body, or not at all.
#pragma once

#include <functional>
#include <string_view>
#include <vector>

#include "server/http/routes/route.h"

namespace aotiserve {

// What a route needs of a model.
struct Need {
  std::string route;  // A model that has this among its own routes answers through it.
  std::function<bool(const LoadedModel&)> is_met_by;
  std::string words;
};

// The path wins over `named_in_body`. A name may be a hub id, and none stands for the only model
// that meets the need.
absl::StatusOr<ServableHandle> ChooseModel(const RoutedRequest& request,
                                           std::string_view named_in_body, const Need& need);

// The ready models that are no other's step or route.
std::vector<ServableHandle> FindOutermost(const Api& api);

}  // namespace aotiserve
