// What every protocol decodes to and encodes from.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include <absl/status/statusor.h>

#include "runtime/batching/request.h"

namespace aotiserve {

struct InferCall {
  std::string_view model;
  int64_t version = 0;  // 0 for the highest ready one.
  // They may borrow their bytes until the reply. An error here is counted against the model.
  absl::StatusOr<std::vector<NamedTensor>> inputs;
  std::vector<std::string> outputs;  // Empty for all.
  Urgency urgency;
  int64_t message_bytes = 0;  // All of it is held until the reply.
};

struct InferReply {
  int64_t version = 0;
  std::vector<NamedTensor> outputs;  // Under the names that were asked for.
  const Signature* signature = nullptr;
};

}  // namespace aotiserve
