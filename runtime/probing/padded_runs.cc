#include "runtime/probing/padded_runs.h"

#include <algorithm>

#include <absl/status/status_macros.h>
#include <absl/strings/str_cat.h>

#include "config/text.h"
#include "runtime/batching/gather.h"
#include "runtime/tensor/resize.h"

namespace aotiserve {
namespace {

Tensor AvoidPad(const TensorSpec& spec, const Tensor& tensor) {
  if (!spec.pad) return tensor;
  const double pad = spec.pad->At(0);
  const Interval range = spec.range.value_or(Interval{0, 1});
  const auto other =
      static_cast<double>(pad == static_cast<double>(range.max) ? range.min : range.max);
  return Tensor::Generate(tensor.dtype, tensor.shape,
                          [&](size_t i) { return tensor.At(i) == pad ? other : tensor.At(i); });
}

bool AreOwnPositions(const Tensor& a, const Tensor& b, int64_t length) {
  return IsInteger(a.dtype) && a.dtype == b.dtype && a.shape == b.shape &&
         !FindOutside(a, {0, length - 1}) && !FindOutside(b, {0, length - 1});
}

}  // namespace

Dims PaddedRuns::At(int64_t length) const {
  Dims dims = base;
  dims[dim] = length;
  return dims;
}

std::optional<ValidInputs> PaddedRuns::Make(const Dims& dims, ProbeValues values, bool avoids_pad,
                                            int seed) const {
  const auto is_float = [](const TensorSpec& spec) { return IsFloat(spec.dtype); };
  if (values == ProbeValues::kSample && !model.target.sample) return std::nullopt;
  if (values == ProbeValues::kNegative && std::ranges::none_of(signature.inputs, is_float)) {
    return std::nullopt;
  }
  absl::StatusOr<ValidInputs> made = model.target.MakeInputs(signature, dims, values, seed);
  if (!made.ok()) return std::nullopt;
  for (size_t i = 0; avoids_pad && values != ProbeValues::kSample && i < made->tensors.size();
       ++i) {
    made->tensors[i] = AvoidPad(signature.inputs[i], made->tensors[i]);
  }
  return *std::move(made);
}

std::optional<Example> PaddedRuns::Run(std::optional<ValidInputs> inputs) const {
  if (!inputs) return std::nullopt;
  absl::StatusOr<Outputs> outputs = model.target.run(signature, *inputs);
  if (!outputs.ok() || HasOnlyNaNs(*outputs)) return std::nullopt;
  return Example{*std::move(inputs), *std::move(outputs)};
}

absl::StatusOr<Outputs> PaddedRuns::RunPadded(ValidInputs request, int64_t length, int64_t longer,
                                              std::optional<size_t> spared) const {
  Dims cut = request.dims;
  cut[dim] = length;
  request.dims[dim] = longer;
  for (size_t i = 0; i < request.tensors.size(); ++i) {
    if (i == spared) continue;
    const TensorSpec& spec = signature.inputs[i];
    request.tensors[i] = Resized(Resized(request.tensors[i], spec.ShapeAt(cut)),
                                 spec.ShapeAt(request.dims), spec.pad);
  }
  ASSIGN_OR_RETURN(Outputs outputs, model.target.run(signature, request),
                   WithContext("it fails on padded inputs; check each `pad`", _));
  return outputs;
}

void PaddedRuns::Compare(const Outputs& expected, const Outputs& actual, const Dims& dims,
                         Differences& differences, bool ties) const {
  for (size_t i = 0; i < signature.outputs.size(); ++i) {
    const TensorSpec& spec = signature.outputs[i];
    const Tensor a = Trim(spec, expected[spec.leaf].value_or(Tensor()), dims);
    const Tensor b = Trim(spec, actual[spec.leaf].value_or(Tensor()), dims);
    if (ties && AreOwnPositions(a, b, dims[dim])) continue;
    differences.Note(a, Difference(a, b, TypicalSize(a)),
                     absl::StrCat("padding ", Quote(signature.dims[dim].name), " changes ",
                                  signature.outputs.Label(i)));
  }
}

}  // namespace aotiserve
