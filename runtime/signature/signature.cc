#include "runtime/signature/signature.h"

#include <algorithm>
#include <set>

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>

#include "config/text.h"

namespace aotiserve {

Interval Dim::Accepted() const {
  const Interval sizes = widened.value_or(bounds);
  return {may_be_empty ? 0 : sizes.min, sizes.max};
}

int64_t Dim::RoundUp(int64_t size) const {
  if (size == 0) return 0;  // Padding or filling nothing would make up data.
  return bounds.min + (std::max(size, bounds.min) - bounds.min + step - 1) / step * step;
}

bool TensorSpec::Has(int dim) const {
  return std::ranges::any_of(
      shape, [&](const Formula& size) { return std::ranges::count(size.Symbols(), dim) > 0; });
}

Shape TensorSpec::StaticShape() const {
  Shape sizes;
  for (const Formula& size : shape) sizes.push_back(size.AsConstant().value_or(-1));
  return sizes;
}

Shape TensorSpec::ShapeAt(std::span<const int64_t> dims) const {
  Shape sizes;
  for (const Formula& size : shape) {
    sizes.push_back(size.AsSymbol() == kUnknownDim ? -1 : size.Evaluate(dims));
  }
  return sizes;
}

TensorSpecs::TensorSpecs(std::string role, std::vector<TensorSpec> specs)
    : role_(std::move(role)), specs_(std::move(specs)) {
  for (size_t i = 0; i < size(); ++i) index_.emplace(specs_[i].name, i);
  // An alias that could mean two tensors means neither.
  absl::flat_hash_map<std::string, std::optional<size_t>> aliases;
  for (size_t i = 0; i < size(); ++i) {
    for (const std::string& alias : specs_[i].aliases) {
      std::optional<size_t>& owner = aliases.emplace(alias, i).first->second;
      if (owner != i) owner.reset();
    }
  }
  for (const auto& [alias, owner] : aliases) {
    if (owner) index_.emplace(alias, *owner);
  }
}

absl::StatusOr<size_t> TensorSpecs::Find(std::string_view name) const {
  auto found = index_.find(name);
  if (found == index_.end() && absl::StartsWithIgnoreCase(name, role_ + "__")) {
    found = index_.find(absl::AsciiStrToLower(name));
  }
  if (found != index_.end()) return found->second;
  std::vector<std::string> names;
  names.reserve(size());
  for (const TensorSpec& spec : specs_) names.push_back(spec.name);
  return Invalid("there is no ", role_, " ", Quote(name), "; ", Suggest(name, names));
}

bool TensorSpecs::HasNameStartingWith(std::string_view prefix) const {
  return std::ranges::any_of(index_, [&](const auto& it) { return it.first.starts_with(prefix); });
}

std::string TensorSpecs::Label(size_t i) const {
  return absl::StrCat(role_, " ", Quote(specs_[i].name));
}

void TensorSpecs::Substitute(int dim, const Formula& replacement) {
  Substitute([&](int symbol) { return symbol == dim ? replacement : Formula::Symbol(symbol); });
}

void TensorSpecs::Substitute(absl::FunctionRef<Formula(int dim)> replacement) {
  const auto replace = [&](int symbol) {
    return symbol == kUnknownDim ? Formula::Symbol(symbol) : replacement(symbol);
  };
  for (TensorSpec& spec : specs_) {
    for (Formula& size : spec.shape) size = size.Substitute(replace);
    for (Formula& stride : spec.strides) stride = stride.Substitute(replace);
  }
}

std::optional<size_t> Signature::RowsDim() const {
  const size_t dim = std::ranges::find(dims, Dim::Role::kRows, &Dim::role) - dims.begin();
  return dim < dims.size() ? std::optional(dim) : std::nullopt;
}

std::optional<RowsAxis> Signature::RowsAxisOf(const TensorSpec& spec) const {
  for (size_t axis = 0; axis < spec.shape.size(); ++axis) {
    const std::optional<Formula::Affine> size = spec.shape[axis].AsAffine();
    if (!size || size->symbol == kUnknownDim) continue;
    const Dim::Role role = dims[size->symbol].role;
    if (role == Dim::Role::kRows || role == Dim::Role::kJagged) return {{axis, size->symbol}};
  }
  return std::nullopt;
}

bool Signature::Merges() const {
  const auto has_rows = [&](const TensorSpec& spec) { return RowsAxisOf(spec).has_value(); };
  return RowsDim() && std::ranges::all_of(inputs, has_rows);
}

bool Signature::LeadsWithRows() const {
  const auto leads = [&](const TensorSpec& spec) {
    const int dim =
        spec.shape.empty() ? kUnknownDim : spec.shape[0].AsSymbol().value_or(kUnknownDim);
    return dim != kUnknownDim && dims[dim].role == Dim::Role::kRows;
  };
  return RowsDim() && std::ranges::all_of(inputs, leads) && std::ranges::all_of(outputs, leads);
}

std::optional<int> Signature::LengthDim() const {
  std::optional<int> length;
  for (const TensorSpec& spec : inputs) {
    if (spec.shape.size() < 2 || spec.shape[1] == spec.shape[0]) continue;
    const std::optional<int> dim = spec.shape[1].AsSymbol();
    if (dim && length && dim != length) return std::nullopt;
    if (dim) length = dim;
  }
  return length && LeadsWithRows() ? length : std::nullopt;
}

bool Signature::KnowsOutputSizes() const {
  return std::ranges::none_of(
      outputs, [](const TensorSpec& spec) { return IsText(spec.dtype) || spec.Has(kUnknownDim); });
}

bool Signature::Allows(std::span<const int64_t> values) const {
  const auto size = [&](size_t input, size_t axis) {
    return inputs[input].shape[axis].Evaluate(values);
  };
  return std::ranges::all_of(conditions, [&](const SizeCondition& one) { return one.Holds(size); });
}

std::optional<std::string> Signature::ConditionOn(int dim) const {
  constexpr int64_t kSizesTried = 1024;
  for (const SizeCondition& condition : conditions) {
    std::set<int> named;
    for (const SizeCondition::Term& term : condition.terms) {
      if (term.kind != SizeCondition::Term::Kind::kSize) continue;
      for (const int one : inputs[term.value].shape[term.axis].Symbols()) named.insert(one);
    }
    if (!named.contains(dim)) continue;
    // Where its dims are tied into one, it may hold at every size.
    bool is_safe = named.size() == 1;
    std::vector<int64_t> values(dims.size(), dims[dim].bounds.min);
    const auto size = [&](size_t input, size_t axis) {
      return inputs[input].shape[axis].Evaluate(values);
    };
    for (int64_t i = 0; is_safe && i < kSizesTried && values[dim] <= dims[dim].bounds.max; ++i) {
      is_safe = condition.Holds(size);
      values[dim] += dims[dim].step;
    }
    if (!is_safe) return "it assumes that " + Describe(condition);
  }
  return std::nullopt;
}

std::string Signature::Describe(const SizeCondition& condition) const {
  return condition.Describe([&](size_t input) { return inputs[input].name; });
}

std::string Signature::AxisName(int dim) const {
  for (const TensorSpec& spec : inputs) {
    const size_t axis = std::ranges::find(spec.shape, Formula::Symbol(dim)) - spec.shape.begin();
    if (axis < spec.shape.size()) return absl::StrCat(spec.name, ".", axis);
  }
  return "";
}

std::string Signature::Describe(const Formula& size) const {
  return size.ToString([&](int dim) { return dim == kUnknownDim ? "?" : dims[dim].name; });
}

std::string Signature::DescribeShape(const TensorSpec& spec) const {
  const auto describe = [&](std::string* out, const auto& size) { *out += Describe(size); };
  return absl::StrCat("[", absl::StrJoin(spec.shape, ", ", describe), "]");
}

int64_t InputBytes(const Signature& signature, std::span<const int64_t> dims) {
  int64_t bytes = 0;
  for (const TensorSpec& spec : signature.inputs) {
    bytes += ByteCount(spec.dtype, spec.ShapeAt(dims)).value_or(0);
  }
  return bytes;
}

double OutputBytes(const Signature& signature, std::span<const int64_t> dims) {
  double bytes = 0;
  for (const TensorSpec& spec : signature.outputs) {
    bytes += static_cast<double>(ByteCount(spec.dtype, spec.ShapeAt(dims)).value_or(0));
  }
  return bytes;
}

}  // namespace aotiserve
