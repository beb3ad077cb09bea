#include "runtime/batching/gather.h"

#include <algorithm>
#include <ranges>

#include <absl/strings/str_cat.h>

#include "runtime/tensor/resize.h"

namespace aotiserve {
namespace {

Failure WrongShape(const auto&... parts) {
  return {Failure::Kind::kWrongShape, absl::StrCat(parts...)};
}

void Stage(Requests requests, size_t input, const std::optional<Tensor>& pad, bool by_rows,
           const StagedInput& staged) {
  std::span<std::byte> rest = staged.bytes;
  const size_t row_bytes = by_rows ? rest.size() / staged.shape[0] : 0;
  for (const ValidInputs* request : requests) {
    const Tensor& tensor = request->tensors[input];
    Shape shape = staged.shape;
    if (by_rows) shape[0] = tensor.shape[0];
    const size_t size = by_rows ? row_bytes * shape[0] : rest.size();
    CopyResized(tensor, shape, pad, rest.first(size));
    rest = rest.subspan(size);
  }
  for (; !rest.empty(); rest = rest.subspan(row_bytes)) {
    std::copy_n(rest.data() - row_bytes, row_bytes, rest.data());
  }
  if (staged.dtype != DType::kBool) return;
  // Clients may send any byte for true. Kernels assume 1.
  for (std::byte& flag : staged.bytes) flag = std::byte{flag != std::byte{0}};
}

// `predicted`, with the sizes of `actual` where it has none.
Shape WithActualSizes(Shape predicted, const Shape& actual) {
  for (size_t axis = 0; axis < std::min(predicted.size(), actual.size()); ++axis) {
    if (predicted[axis] < 0) predicted[axis] = actual[axis];
  }
  return predicted;
}

bool CanGrowTo(const Signature& signature, std::span<const int64_t> dims,
               std::span<const int64_t> target) {
  for (size_t i = 0; i < dims.size(); ++i) {
    const bool exact = signature.dims[i].role == Dim::Role::kExact;
    if (exact ? dims[i] != target[i] : dims[i] > target[i]) return false;
  }
  return true;
}

}  // namespace

int64_t RowsOf(const ValidInputs& request) {
  const bool has_rows = !request.tensors.empty() && !request.tensors[0].shape.empty();
  return has_rows ? request.tensors[0].shape[0] : 1;
}

int64_t BytesOf(const ValidInputs& request) {
  int64_t bytes = 0;
  for (const Tensor& tensor : request.tensors) bytes += std::ssize(tensor.bytes);
  return bytes;
}

std::vector<int64_t> RunDims(const Signature& signature, Requests requests) {
  std::vector<int64_t> dims(signature.dims.size());
  for (size_t i = 0; i < dims.size(); ++i) {
    const bool adds_up = signature.dims[i].role == Dim::Role::kRows;
    for (const ValidInputs* request : requests) {
      dims[i] = adds_up ? dims[i] + request->dims[i] : std::max(dims[i], request->dims[i]);
    }
    dims[i] = signature.dims[i].RoundUp(dims[i]);
  }
  for (const std::vector<int64_t>& graph : signature.graph_sizes) {
    if (CanGrowTo(signature, dims, graph)) return graph;
  }
  return dims;
}

int64_t InputBytes(const Signature& signature, std::span<const int64_t> dims) {
  int64_t bytes = 0;
  for (const TensorSpec& spec : signature.inputs) {
    bytes += ByteCount(spec.dtype, spec.ShapeAt(dims)).value_or(0);
  }
  return bytes;
}

Layout LayOut(const Signature& signature, std::span<const int64_t> dims) {
  Layout layout;
  layout.reserve(signature.inputs.size());
  size_t end = 0;
  for (const TensorSpec& spec : signature.inputs) {
    Placement input = {.dtype = spec.dtype, .shape = spec.ShapeAt(dims), .offset = end};
    for (const Formula& stride : spec.strides) input.strides.push_back(stride.Evaluate(dims));
    input.size = ByteCount(input.dtype, input.shape).value_or(0);
    end += AlignUp(input.size);
    layout.push_back(std::move(input));
  }
  return layout;
}

std::vector<StagedInput> Gather(const Signature& signature, Requests requests, const Layout& layout,
                                std::span<std::byte> staging) {
  std::vector<StagedInput> inputs = Locate(layout, staging);
  for (size_t i = 0; i < inputs.size(); ++i) {
    Stage(requests, i, signature.inputs[i].pad, signature.RowsDim().has_value(), inputs[i]);
  }
  return inputs;
}

Tensor Trim(const TensorSpec& spec, const Tensor& output, std::span<const int64_t> dims) {
  if (output.shape.size() != spec.shape.size()) return output;
  return Resized(output, WithActualSizes(spec.ShapeAt(dims), output.shape));
}

FailureOr<std::vector<std::vector<Tensor>>> Scatter(const Signature& signature,
                                                    const Outputs& outputs, Requests requests) {
  const std::vector<int64_t> dims = RunDims(signature, requests);
  const bool as_sent = requests.size() == 1 && requests[0]->dims == dims;
  std::vector<std::vector<Tensor>> results(requests.size());
  for (size_t i = 0; i < signature.outputs.size(); ++i) {
    const TensorSpec& spec = signature.outputs[i];
    const std::optional<Tensor>& output = outputs[spec.leaf];
    if (!output) return WrongShape(signature.outputs.Label(i), " is None");
    if (as_sent) {
      results[0].push_back(*output);
      continue;
    }
    if (WithActualSizes(spec.ShapeAt(dims), output->shape) != output->shape) {
      return WrongShape(signature.outputs.Label(i), " has shape ", ToString(output->shape),
                        ", not the predicted ", ToString(spec.ShapeAt(dims)));
    }
    int64_t first = 0;
    for (size_t r = 0; r < requests.size(); ++r) {
      const int64_t rows = RowsOf(*requests[r]);
      const Tensor own = signature.RowsDim() ? output->Rows(first, rows) : *output;
      results[r].push_back(Trim(spec, own, requests[r]->dims));
      first += rows;
    }
  }
  return results;
}

ValidInputs SliceRows(ValidInputs request, size_t rows_dim, int64_t first, int64_t count) {
  request.dims[rows_dim] = count;
  for (Tensor& tensor : request.tensors) tensor = tensor.Rows(first, count);
  return request;
}

FailureOr<std::vector<Tensor>> JoinRows(const Pieces& pieces, int64_t rows) {
  std::vector<Tensor> joined;
  for (const Tensor& first : pieces.begin()->second) {
    const size_t output = joined.size();
    Shape shape = first.shape;
    int64_t next_row = 0;
    for (const auto& [row, piece] : pieces) {
      const Shape& own = piece[output].shape;
      if (own.empty() || row != next_row ||
          !std::ranges::equal(own | std::views::drop(1), shape | std::views::drop(1))) {
        break;
      }
      next_row += own[0];
    }
    if (next_row != rows) {
      return WrongShape("its pieces gave results that cannot be joined; send fewer rows");
    }
    shape[0] = rows;
    joined.push_back(Tensor::Make(first.dtype, shape, [&](std::span<std::byte> to) {
      auto end = to.begin();
      for (const auto& [row, piece] : pieces) end = std::ranges::copy(piece[output].bytes, end).out;
    }));
  }
  return joined;
}

}  // namespace aotiserve
