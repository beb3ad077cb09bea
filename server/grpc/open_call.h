// What a call's handler shares with the connection that the call came over.
#pragma once

#include <atomic>
#include <memory>

#include "runtime/request/budget.h"

namespace aotiserve {

// The connection judges from these whether the server is waiting for the client.
struct OpenCall {
  const std::shared_ptr<Budget::Call> budget;
  std::atomic<bool> has_handler = false;
  std::atomic<bool> reading = true;  // False while the handler has no room for another request.
  std::atomic<bool> writing = false;
};

}  // namespace aotiserve
