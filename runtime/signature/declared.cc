#include "runtime/signature/declared.h"

#include <algorithm>
#include <cmath>

#include <absl/status/status_macros.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>

#include "config/text.h"
#include "runtime/tensor/text_tensor.h"

namespace aotiserve {
namespace {

constexpr size_t kLargestDefault = 1 << 20;  // In elements.

// Adds a dim for each new name, and for each -1.
absl::StatusOr<Formula> ReadSize(const std::string& text, const std::string& axis_name,
                                 std::vector<Dim>& dims) {
  const size_t known = dims.size();
  const auto number = [&](std::string_view name) {
    const size_t dim = std::ranges::find(dims, name, &Dim::name) - dims.begin();
    if (dim == dims.size()) dims.push_back({.name = std::string(name)});
    return static_cast<int>(dim);
  };
  if (text == "-1") return Formula::Symbol(number(axis_name));
  const std::optional<Formula> size = ParseFormula(text, number);
  // A dim is read from the first axis that has it, which takes a size like `2*n + 1`.
  if (size && size->AsConstant().value_or(0) >= 0 && (dims.size() == known || size->AsAffine())) {
    return *size;
  }
  return Invalid("its `shape` has ", Quote(text), "; write a size, a name such as length, or -1");
}

absl::StatusOr<Tensor> MakeDefault(const TensorSpec& spec, const std::string& text) {
  const Shape shape = spec.StaticShape();
  const size_t count = ByteCount(DType::kUInt8, shape).value_or(SIZE_MAX);
  if (count > kLargestDefault) return Invalid("a `default` needs a small `shape` of fixed sizes");
  if (IsText(spec.dtype)) {
    std::string bytes;
    for (size_t i = 0; i < count; ++i) AppendText(bytes, text);
    return AdoptBytes(spec.dtype, shape, std::move(bytes));
  }
  double value = 0;
  bool valid = absl::SimpleAtod(text, &value);
  if (bool flag = false; spec.dtype == DType::kBool) {
    valid = absl::SimpleAtob(text, &flag);
    value = flag ? 1 : 0;
  } else if (int64_t whole = 0; IsInteger(spec.dtype)) {
    valid = absl::SimpleAtoi(text, &whole) && std::abs(value) < 0x1p53 &&
            LimitsOf(spec.dtype).Contains(whole);
  }
  if (!valid) return Invalid("its `default` of ", Quote(text), " is no ", NameOf(spec.dtype));
  return Tensor::Generate(spec.dtype, shape, [&](size_t) { return value; });
}

absl::StatusOr<TensorSpec> ReadSpec(const TensorConfig& config, std::vector<Dim>& dims) {
  if (!IsPrintableName(config.tensor)) return Invalid("its name must be printable UTF-8");
  const bool is_json = config.dtype == NameOf(DType::kJson);
  const std::vector<std::string> shape = config.shape.value_or(std::vector<std::string>());
  if (is_json && !shape.empty()) return Invalid("json is one value; remove its `shape`");
  if (!config.dtype || (!config.shape && !is_json)) {
    return Invalid("a Python step needs its dtype and shape, as in {dtype: string, shape: [n]}");
  }
  TensorSpec spec = {.name = config.tensor, .range = config.range};
  ASSIGN_OR_RETURN(spec.dtype, ParseDType(*config.dtype));
  if (spec.dtype == DType::kBFloat16) return Invalid("numpy has no bfloat16; use float32");
  if (spec.range && !IsInteger(spec.dtype)) return Invalid("only integers have a `range`");
  for (const std::string& size : shape) {
    const std::string axis_name = absl::StrCat(spec.name, ".", spec.shape.size());
    ASSIGN_OR_RETURN(Formula formula, ReadSize(size, axis_name, dims));
    spec.shape.push_back(std::move(formula));
  }
  if (config.default_value) {
    ASSIGN_OR_RETURN(spec.fallback, MakeDefault(spec, *config.default_value));
  }
  return spec;
}

absl::StatusOr<std::vector<TensorSpec>> ReadSpecs(std::span<const TensorConfig> configs,
                                                  std::string_view role, std::vector<Dim>& dims) {
  std::vector<TensorSpec> specs;
  for (const TensorConfig& config : configs) {
    ASSIGN_OR_RETURN(
        specs.emplace_back(), ReadSpec(config, dims),
        WithContext(absl::StrCat(config.origin, ": ", role, " ", Quote(config.tensor)), _));
  }
  return specs;
}

absl::Status Bound(const DimConfig& config, Signature& signature) {
  std::vector<std::string> names;
  for (int i = 0; i < std::ssize(signature.dims); ++i) {
    Dim& dim = signature.dims[i];
    names.push_back(dim.name);
    if (dim.name != config.dim && signature.AxisName(i) != config.dim) continue;
    dim.may_be_empty = config.bounds.min == 0;
    dim.bounds = {std::max<int64_t>(config.bounds.min, 1), config.bounds.max};
    return absl::OkStatus();
  }
  return Invalid(config.origin, ": there is no dim ", Quote(config.dim), "; ",
                 Suggest(config.dim, names));
}

// Sets each dim that the axis is the first to have.
bool Fits(const Signature& signature, const Formula& size, int64_t actual,
          std::vector<int64_t>& dims) {
  if (const auto affine = size.AsAffine(); affine && dims[affine->symbol] < 0) {
    dims[affine->symbol] = (actual - affine->offset) / affine->scale;
    if (!signature.dims[affine->symbol].Accepts(dims[affine->symbol])) return false;
  }
  return size.Evaluate(dims) == actual;
}

}  // namespace

absl::Status DeclaredSignature::CheckOutputs(std::vector<int64_t> input_dims,
                                             std::span<const Tensor> outputs) const {
  const TensorSpecs& specs = complete.outputs;
  std::vector<int64_t> dims = std::move(input_dims);
  dims.resize(complete.dims.size(), -1);
  for (size_t i = 0; i < specs.size(); ++i) {
    const Tensor& output = outputs[i];
    const std::vector<Formula>& shape = specs[i].shape;
    if (output.dtype != specs[i].dtype) {
      return Invalid(specs.Label(i), " is ", NameOf(output.dtype), ", but is declared as ",
                     NameOf(specs[i].dtype));
    }
    const auto misfit = [&](std::string_view detail) {
      return Invalid(specs.Label(i), " has shape ", ToString(output.shape), ", but is declared as ",
                     complete.DescribeShape(specs[i]), detail);
    };
    if (output.shape.size() != shape.size()) return misfit("");
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      if (Fits(complete, shape[axis], output.shape[axis], dims)) continue;
      if (shape[axis].AsConstant()) return misfit("");
      const int symbol = shape[axis].Symbols().front();
      const Dim& dim = complete.dims[symbol];
      return misfit(absl::StrCat(
          ", where ", dim.name, " is ",
          dim.Accepts(dims[symbol]) ? absl::StrCat(dims[symbol]) : dim.Accepted().ToString()));
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<DeclaredSignature> ReadDeclaredSignature(const ModelConfig& config) {
  if (config.outputs.empty()) {
    return Invalid("a Python step needs `outputs`, as in {score: {dtype: float32, shape: [n]}}");
  }
  Signature complete;
  ASSIGN_OR_RETURN(auto inputs, ReadSpecs(config.inputs, "input", complete.dims));
  complete.inputs = {"input", std::move(inputs)};
  const int input_dims = static_cast<int>(complete.dims.size());
  ASSIGN_OR_RETURN(auto outputs, ReadSpecs(config.outputs, "output", complete.dims));
  SetNamedOutputs(std::move(outputs), complete);
  for (Dim& dim : std::span(complete.dims).subspan(input_dims)) dim.may_be_empty = true;
  for (const DimConfig& dim : config.dims) RETURN_IF_ERROR(Bound(dim, complete));

  Signature visible = complete;
  visible.dims.resize(input_dims);
  for (size_t i = 0; i < visible.outputs.size(); ++i) {
    for (Formula& size : visible.outputs.ShapeOf(i)) {
      const std::vector<int> symbols = size.Symbols();
      if (!symbols.empty() && symbols.back() >= input_dims) size = Formula::Symbol(kUnknownDim);
    }
  }
  return DeclaredSignature{std::move(visible), std::move(complete)};
}

void SetNamedOutputs(std::vector<TensorSpec> specs, Signature& signature) {
  signature.result = {.kind = Tree::Kind::kDict};
  for (TensorSpec& spec : specs) {
    spec.leaf = signature.result.children.size();
    signature.result.children.push_back({.key = spec.name, .key_is_number = false});
  }
  signature.outputs = {"output", std::move(specs)};
}

}  // namespace aotiserve
