// Tells whether a model's replacement would break its callers. docs/deploying.md gives the rules.
#pragma once

#include <absl/status/status.h>

#include "config/manifest.h"
#include "runtime/signature/signature.h"

namespace aotiserve {

// What a model's callers rely on, and the manifest entry that shaped it. It borrows both.
struct ModelInterface {
  const ModelConfig& config;
  const Signature& signature;
};

// Names the first way in which `after` would refuse a request that `before` takes, or would reply
// in another form. What an edit of the entry itself asks for does not count.
absl::Status CheckSameInterface(const ModelInterface& before, const ModelInterface& after);

}  // namespace aotiserve
