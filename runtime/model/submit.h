// Takes one request from the model that it names to that model's queue, and its result back.
#pragma once

#include "runtime/model/registry.h"

namespace aotiserve {

// Validates `call`, counts it against `capacity`, and calls `reply` exactly once, on any thread.
PendingCall Submit(const Registry::Listing& listing, Capacity& capacity, InferCall call,
                   ReplyCallback reply);

}  // namespace aotiserve
