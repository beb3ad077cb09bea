#include "runtime/signature/validate.h"

#include <algorithm>
#include <numeric>
#include <ranges>
#include <utility>

#include <absl/status/status_macros.h>
#include <absl/strings/str_cat.h>

#include "config/text.h"
#include "runtime/tensor/text_tensor.h"

namespace aotiserve {
namespace {

template <typename... Parts>
absl::Status InvalidTensor(const TensorSpecs& specs, size_t i, const Parts&... parts) {
  return Invalid(specs.Label(i), " ", parts...);
}

absl::StatusOr<std::vector<Tensor>> Order(const TensorSpecs& specs,
                                          std::vector<NamedTensor> given) {
  std::vector<Tensor> tensors(specs.size());
  std::vector<bool> seen(specs.size());
  for (NamedTensor& input : given) {
    ASSIGN_OR_RETURN(const size_t i, specs.Find(input.name));
    if (seen[i]) return InvalidTensor(specs, i, "is given twice");
    seen[i] = true;
    tensors[i] = std::move(input.tensor);
    // The Open Inference Protocol has one name for both kinds of text.
    if (IsText(tensors[i].dtype) && IsText(specs[i].dtype)) tensors[i].dtype = specs[i].dtype;
  }
  for (size_t i = 0; i < specs.size(); ++i) {
    if (seen[i]) continue;
    const std::optional<Tensor>& fallback = specs[i].fallback;
    if (!fallback) return InvalidTensor(specs, i, "is missing");
    tensors[i] = *fallback;
  }
  return tensors;
}

Shape Position(size_t flat, Shape shape) {
  for (int64_t& size : shape | std::views::reverse) {
    size = static_cast<int64_t>(std::exchange(flat, flat / size) % size);
  }
  return shape;
}

absl::Status CheckAlone(const Signature& signature, size_t i, const Tensor& tensor) {
  const TensorSpecs& specs = signature.inputs;
  const TensorSpec& spec = specs[i];
  if (tensor.dtype != spec.dtype) {
    return InvalidTensor(specs, i, "is ", NameOf(tensor.dtype), ", but the model takes ",
                         NameOf(spec.dtype));
  }
  bool fits = tensor.shape.size() == spec.shape.size();
  for (size_t axis = 0; fits && axis < spec.shape.size(); ++axis) {
    const int64_t size = tensor.shape[axis];
    fits = spec.shape[axis].AsConstant().value_or(size) == size;
  }
  if (!fits) {
    return InvalidTensor(specs, i, "has shape ", ToString(tensor.shape), ", but the model takes ",
                         signature.DescribeShape(spec));
  }
  if (std::ranges::any_of(tensor.shape, [](int64_t size) { return size < 0; })) {
    return InvalidTensor(specs, i, "has shape ", ToString(tensor.shape),
                         ", but no size may be negative");
  }
  if (IsText(tensor.dtype)) return WithContext(specs.Label(i), CheckText(tensor));
  const std::optional<size_t> needed = ByteCount(tensor.dtype, tensor.shape);
  if (needed != tensor.bytes.size()) {
    return InvalidTensor(specs, i, "has ", tensor.bytes.size(), " bytes of data, but ",
                         NameOf(spec.dtype), ToString(tensor.shape), " takes ",
                         needed ? absl::StrCat(*needed) : "more than 2^63");
  }
  if (!spec.range) return absl::OkStatus();
  if (const std::optional<size_t> at = FindOutside(tensor, *spec.range)) {
    return InvalidTensor(specs, i, "holds ", tensor.IntegerAt(*at), " at ",
                         ToString(Position(*at, tensor.shape)), ", but its range is ",
                         spec.range->ToString());
  }
  return absl::OkStatus();
}

// In a batch, values outside a request's own rows would fall to another caller's.
absl::Status CheckOffsets(const TensorSpecs& specs, size_t i, const Tensor& offsets, size_t into,
                          int64_t count) {
  int64_t last = 0;
  for (size_t at = 0; at < offsets.size(); ++at) {
    const int64_t offset = offsets.IntegerAt(at);
    const bool closes = at + 1 == offsets.size() && specs[i].HasClosingOffset();
    if (offset < (closes ? count : last) || offset > (at == 0 ? 0 : count)) {
      return InvalidTensor(specs, i, "holds ", offset, " at [", at,
                           "], but offsets start at 0, never fall",
                           specs[i].HasClosingOffset() ? ", and end at " : ", and go up to ", count,
                           ", the length of ", specs.Label(into));
    }
    last = offset;
  }
  return absl::OkStatus();
}

// Why a size of `value` is refused for that dim.
std::string StateBounds(const Signature& signature, const Formula::Affine& size, int64_t value) {
  constexpr int64_t kLargeBound = 1'000'000;
  const Dim& dim = signature.dims[size.symbol];
  const Interval sizes = dim.widened.value_or(dim.bounds);
  const std::string bounds = absl::StrCat(dim.may_be_empty ? "0 or " : "", sizes.ToString());
  if (size.scale != 1 || size.offset != 0) {
    return absl::StrCat("needs a whole ", dim.name, " of ", bounds);
  }
  if (value != 0 || dim.bounds.min > 1) return absl::StrCat("must be ", bounds);
  return absl::StrCat(
      "must be ", bounds, "; if the model is right for an empty input, add `dims: {",
      Quote(signature.AxisName(size.symbol)), ": [0, ",
      sizes.max == INT64_MAX ? kLargeBound : sizes.max, "]}` to its manifest entry");
}

}  // namespace

absl::StatusOr<std::vector<int64_t>> BindDims(const Signature& signature,
                                              std::span<const Tensor> tensors) {
  const TensorSpecs& specs = signature.inputs;
  const auto wrong = [&](size_t i, size_t axis, std::string_view rule) {
    return InvalidTensor(specs, i, "has shape ", ToString(tensors[i].shape), ", but dim ", axis,
                         " (", signature.Describe(specs[i].shape[axis]), ") ", rule);
  };
  std::vector<int64_t> dims(signature.dims.size(), -1);
  std::vector<size_t> bound_by(dims.size());
  for (size_t i = 0; i < specs.size(); ++i) {
    for (size_t axis = 0; axis < specs[i].shape.size(); ++axis) {
      const auto affine = specs[i].shape[axis].AsAffine();
      if (!affine || dims[affine->symbol] >= 0) continue;
      const Dim& dim = signature.dims[affine->symbol];
      const int64_t value = (tensors[i].shape[axis] - affine->offset) / affine->scale;
      if (!dim.Accepts(value) || affine->At(value) != tensors[i].shape[axis]) {
        return wrong(i, axis, StateBounds(signature, *affine, value));
      }
      dims[affine->symbol] = value;
      bound_by[affine->symbol] = i;
    }
  }
  for (size_t i = 0; i < specs.size(); ++i) {
    for (size_t axis = 0; axis < specs[i].shape.size(); ++axis) {
      const Formula& size = specs[i].shape[axis];
      if (size.Evaluate(dims) == tensors[i].shape[axis]) continue;
      if (size.AsConstant()) return wrong(i, axis, "is fixed");
      const size_t other = bound_by[size.Symbols().front()];
      return wrong(i, axis,
                   absl::StrCat("must be ", size.Evaluate(dims), ", since ", specs.Label(other),
                                " has shape ", ToString(tensors[other].shape)));
    }
  }
  for (const SizeCondition& condition : signature.conditions) {
    if (condition.Holds([&](size_t input, size_t axis) { return tensors[input].shape[axis]; })) {
      continue;
    }
    std::string shapes;
    for (const SizeCondition::Term& term : condition.terms) {
      if (term.kind != SizeCondition::Term::Kind::kSize) continue;
      absl::StrAppend(&shapes, shapes.empty() ? "" : " and ", specs.Label(term.value),
                      " has shape ", ToString(tensors[term.value].shape));
    }
    return Invalid(shapes, ", but the model takes only sizes for which ",
                   signature.Describe(condition));
  }
  return dims;
}

absl::StatusOr<ValidInputs> ValidateInputs(const Signature& signature,
                                           std::vector<NamedTensor> given) {
  ValidInputs valid;
  ASSIGN_OR_RETURN(valid.tensors, Order(signature.inputs, std::move(given)));
  for (size_t i = 0; i < valid.tensors.size(); ++i) {
    RETURN_IF_ERROR(CheckAlone(signature, i, valid.tensors[i]));
  }
  ASSIGN_OR_RETURN(valid.dims, BindDims(signature, valid.tensors));
  for (size_t i = 0; i < valid.tensors.size(); ++i) {
    if (const std::optional<size_t> into = signature.inputs[i].offsets_into) {
      RETURN_IF_ERROR(CheckOffsets(signature.inputs, i, valid.tensors[i], *into,
                                   valid.tensors[*into].shape[0]));
    }
  }
  return valid;
}

absl::StatusOr<std::vector<size_t>> SelectOutputs(const Signature& signature,
                                                  std::span<const std::string> names) {
  std::vector<size_t> selected(names.empty() ? signature.outputs.size() : 0);
  std::iota(selected.begin(), selected.end(), 0);
  for (const std::string& name : names) {
    ASSIGN_OR_RETURN(const size_t i, signature.outputs.Find(name));
    if (std::ranges::count(selected, i) > 0) {
      return InvalidTensor(signature.outputs, i, "is asked for twice");
    }
    selected.push_back(i);
  }
  return selected;
}

}  // namespace aotiserve
