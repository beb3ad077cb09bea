#include "runtime/batching/gather.h"

#include <algorithm>

#include <absl/status/status_macros.h>
#include <absl/strings/str_cat.h>

namespace aotiserve {
namespace {

using Requests = std::span<const ValidInputs* const>;

int64_t TotalRows(Requests requests) {
  int64_t rows = 0;
  for (const ValidInputs* request : requests) rows += RowsOf(*request);
  return rows;
}

size_t BytesOfInput(Requests requests, size_t input) {
  size_t bytes = 0;
  for (const ValidInputs* request : requests) bytes += request->tensors[input].bytes.size();
  return bytes;
}

void Join(Requests requests, size_t input, const StagedInput& staged) {
  auto end = staged.bytes.begin();
  for (const ValidInputs* request : requests) {
    const std::span<const std::byte> bytes = request->tensors[input].bytes;
    end = std::copy(bytes.begin(), bytes.end(), end);
  }
  if (staged.dtype != DType::kBool) return;
  // Clients may send any byte for true. Kernels assume 1.
  for (std::byte& flag : staged.bytes) flag = std::byte{flag != std::byte{0}};
}

}  // namespace

int64_t RowsOf(const ValidInputs& request) {
  const bool has_rows = !request.tensors.empty() && !request.tensors[0].shape.empty();
  return has_rows ? request.tensors[0].shape[0] : 1;
}

absl::StatusOr<Outputs> GatherAndRun(Executor& executor, const Signature& signature,
                                     Requests requests) {
  std::vector<int64_t> dims = requests[0]->dims;
  if (requests.size() > 1) {
    dims.at(signature.inputs[0].shape[0].AsSymbol().value_or(-1)) = TotalRows(requests);
  }
  size_t total = 0;
  for (size_t i = 0; i < signature.inputs.size(); ++i) total += AlignUp(BytesOfInput(requests, i));
  ASSIGN_OR_RETURN(std::span<std::byte> staging, executor.Reserve(total));

  std::vector<StagedInput> inputs(signature.inputs.size());
  for (size_t i = 0; i < inputs.size(); ++i) {
    const TensorSpec& spec = signature.inputs[i];
    StagedInput& input = inputs[i];
    input.dtype = spec.dtype;
    for (const Formula& size : spec.shape) input.shape.push_back(size.Evaluate(dims));
    for (const Formula& stride : spec.strides) input.strides.push_back(stride.Evaluate(dims));
    input.bytes = staging.first(BytesOfInput(requests, i));
    staging = staging.subspan(AlignUp(input.bytes.size()));
    Join(requests, i, input);
  }
  return executor.Run(inputs);
}

absl::StatusOr<std::vector<std::vector<Tensor>>> Scatter(const Signature& signature,
                                                         const Outputs& outputs,
                                                         Requests requests) {
  const int64_t rows = TotalRows(requests);
  std::vector<std::vector<Tensor>> results(requests.size());
  for (size_t i = 0; i < signature.outputs.size(); ++i) {
    const std::optional<Tensor>& output = outputs[signature.outputs[i].leaf];
    if (!output) return absl::InternalError(absl::StrCat(signature.outputs.Label(i), " is None"));
    if (requests.size() == 1) {
      results[0].push_back(*output);
      continue;
    }
    if (output->shape.empty() || output->shape[0] != rows) {
      return absl::OutOfRangeError(absl::StrCat(signature.outputs.Label(i), " has shape ",
                                                ToString(output->shape), " for ", rows, " rows"));
    }
    int64_t first = 0;
    for (size_t r = 0; r < requests.size(); ++r) {
      results[r].push_back(output->Rows(first, RowsOf(*requests[r])));
      first += RowsOf(*requests[r]);
    }
  }
  return results;
}

}  // namespace aotiserve
