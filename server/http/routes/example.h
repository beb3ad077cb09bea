// A first request for a model, with made-up values.
#pragma once

#include <string>
#include <string_view>

#include "runtime/serving/servable.h"

namespace aotiserve {

// A body for `call` that has the smallest sizes.
absl::StatusOr<std::string> ExampleBody(const Signature& signature);

// A shell command that sends such a request to the server at `url`.
std::string ExampleCommand(std::string_view url, std::string_view model,
                           const Signature& signature);
// The same, but in the model's own form if it takes one.
std::string ExampleCommand(std::string_view url, const LoadedModel& model);

}  // namespace aotiserve
