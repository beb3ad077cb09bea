#include "runtime/batching/gather.h"

#include <algorithm>

#include <absl/strings/str_cat.h>

#include "runtime/batching/jagged.h"
#include "runtime/tensor/resize.h"

namespace aotiserve {
namespace {

Failure WrongShape(const auto&... parts) {
  return {Failure::Kind::kWrongShape, absl::StrCat(parts...)};
}

void Stage(const Signature& signature, Requests requests, size_t input, const StagedInput& staged) {
  const TensorSpec& spec = signature.inputs[input];
  if (const std::optional<RowsAxis> rows = signature.RowsAxisOf(spec)) {
    int64_t used = 0;
    for (const ValidInputs* request : requests) {
      const Tensor& tensor = request->tensors[input];
      CopyAlong(rows->axis, used, tensor, staged.shape, spec.pad, staged.bytes);
      used += tensor.shape[rows->axis];
    }
    RepeatAlong(rows->axis, used, staged.shape, staged.bytes);
  } else {
    CopyResized(requests[0]->tensors[input], staged.shape, spec.pad, staged.bytes);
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
    const Dim::Role role = signature.dims[i].role;
    const bool grows = dims[i] > 0 && (role == Dim::Role::kRows || role == Dim::Role::kPadded);
    if (grows ? dims[i] > target[i] : dims[i] != target[i]) return false;
  }
  return true;
}

}  // namespace

int64_t RowsOf(const Signature& signature, const ValidInputs& request) {
  if (const std::optional<size_t> rows_dim = signature.RowsDim()) return request.dims[*rows_dim];
  const bool has_rows = !request.tensors.empty() && !request.tensors[0].shape.empty();
  return has_rows ? request.tensors[0].shape[0] : 1;
}

std::vector<int64_t> RunDims(const Signature& signature, Requests requests) {
  std::vector<int64_t> dims(signature.dims.size());
  for (size_t i = 0; i < dims.size(); ++i) {
    const Dim::Role role = signature.dims[i].role;
    const bool adds_up = role == Dim::Role::kRows || role == Dim::Role::kJagged;
    for (const ValidInputs* request : requests) {
      dims[i] = adds_up ? dims[i] + request->dims[i] : std::max(dims[i], request->dims[i]);
    }
    if (role != Dim::Role::kJagged) dims[i] = signature.dims[i].RoundUp(dims[i]);
  }
  for (const std::vector<int64_t>& graph : signature.graph_sizes) {
    if (CanGrowTo(signature, dims, graph)) return graph;
  }
  return dims;
}

int64_t RowsWithin(int64_t max_tokens, const Signature& signature, std::span<const int64_t> dims) {
  int64_t length = 1;
  for (size_t i = 0; i < signature.dims.size(); ++i) {
    const Dim& dim = signature.dims[i];
    if (dim.role == Dim::Role::kRows || dim.role == Dim::Role::kJagged) continue;
    length = std::max(length, dim.RoundUp(dims[i]));
  }
  return std::max<int64_t>(max_tokens / length, 1);
}

Layout LayOut(const Signature& signature, std::span<const int64_t> dims,
              std::span<const Tensor> texts) {
  Layout layout;
  layout.reserve(signature.inputs.size());
  size_t end = 0;
  for (const TensorSpec& spec : signature.inputs) {
    Placement input = {.dtype = spec.dtype, .shape = spec.ShapeAt(dims), .offset = end};
    for (const Formula& stride : spec.strides) input.strides.push_back(stride.Evaluate(dims));
    input.size = IsText(input.dtype) && !texts.empty()
                     ? texts[layout.size()].bytes.size()
                     : ByteCount(input.dtype, input.shape).value_or(0);
    end += AlignUp(input.size);
    layout.push_back(std::move(input));
  }
  return layout;
}

std::vector<StagedInput> Gather(const Signature& signature, Requests requests, const Layout& layout,
                                std::span<std::byte> staging) {
  std::vector<StagedInput> inputs = Locate(layout, staging);
  const std::vector<JaggedFeature> features = JaggedFeatures(signature);
  for (size_t i = 0; i < inputs.size(); ++i) {
    const auto feature = std::ranges::find(features, i, &JaggedFeature::offsets);
    if (feature == features.end()) {
      Stage(signature, requests, i, inputs[i]);
    } else {
      StageOffsets(*feature, signature.RowsDim().value(), requests, inputs[i]);
    }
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
    const std::optional<RowsAxis> rows = signature.RowsAxisOf(spec);
    int64_t first = 0;
    for (size_t r = 0; r < requests.size(); ++r) {
      const int64_t count = rows ? requests[r]->dims[rows->dim] : 0;
      const Tensor own = rows ? output->Slice(rows->axis, first, count) : *output;
      results[r].push_back(Trim(spec, own, requests[r]->dims));
      first += count;
    }
  }
  return results;
}

ValidInputs SliceRows(const Signature& signature, const ValidInputs& request, int64_t first,
                      int64_t count) {
  ValidInputs part = request;
  std::vector<int64_t> starts(request.dims.size(), first);
  part.dims[signature.RowsDim().value()] = count;
  const std::vector<JaggedFeature> features = JaggedFeatures(signature);
  for (const JaggedFeature& feature : features) {
    starts[feature.dim] = feature.Start(request, first);
    part.dims[feature.dim] = feature.Start(request, first + count) - starts[feature.dim];
  }
  for (size_t i = 0; i < part.tensors.size(); ++i) {
    const TensorSpec& spec = signature.inputs[i];
    if (const std::optional<RowsAxis> rows = signature.RowsAxisOf(spec)) {
      part.tensors[i] = request.tensors[i].Slice(rows->axis, starts[rows->dim],
                                                 spec.shape[rows->axis].Evaluate(part.dims));
    }
  }
  for (const JaggedFeature& feature : features) {
    const Tensor offsets = part.tensors[feature.offsets];
    part.tensors[feature.offsets] = Tensor::Generate(offsets.dtype, offsets.shape, [&](size_t at) {
      return static_cast<double>(offsets.IntegerAt(at) - starts[feature.dim]);
    });
  }
  return part;
}

void CutToLength(const Signature& signature, int64_t length, ValidInputs& request) {
  request.dims[signature.LengthDim().value()] = length;
  for (size_t i = 0; i < request.tensors.size(); ++i) {
    request.tensors[i] = Resized(request.tensors[i], signature.inputs[i].ShapeAt(request.dims));
  }
}

FailureOr<std::vector<Tensor>> JoinRows(const Signature& signature, const Pieces& pieces,
                                        const ValidInputs& whole) {
  std::vector<Tensor> joined;
  for (const Tensor& first : pieces.begin()->second) {
    const size_t output = joined.size();
    const auto [axis, dim] = signature.RowsAxisOf(signature.outputs[output]).value();
    const Shape predicted = signature.outputs[output].ShapeAt(whole.dims);
    const Shape shape = WithActualSizes(predicted, first.shape);
    int64_t rows = 0;
    for (const auto& [row, piece] : pieces) {
      const Shape& own = piece[output].shape;
      const bool fits = own.size() == shape.size() && WithActualSizes(predicted, own) == shape &&
                        std::ranges::equal(own, shape, std::less_equal());
      if (!fits) break;
      rows += own[axis];
    }
    if (rows != whole.dims[dim]) {
      return WrongShape("its pieces gave results that cannot be joined; send fewer rows");
    }
    joined.push_back(Tensor::Make(first.dtype, shape, [&](std::span<std::byte> to) {
      int64_t used = 0;
      for (const auto& [row, piece] : pieces) {
        CopyAlong(axis, used, piece[output], shape, std::nullopt, to);
        used += piece[output].shape[axis];
      }
    }));
  }
  return joined;
}

}  // namespace aotiserve
