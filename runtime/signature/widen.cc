#include "runtime/signature/widen.h"

#include <algorithm>
#include <map>
#include <set>

#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>

#include "config/text.h"

namespace aotiserve {
namespace {

// What the manifest's `dims` says of an axis, under any of its names.
std::optional<Interval> Declared(std::span<const DimConfig> declared, const Signature& signature,
                                 size_t input, size_t axis) {
  const std::string suffix = absl::StrCat(".", axis);
  for (const DimConfig& entry : declared) {
    if (entry.dim == "batch" && input == 0 && axis == 0) return entry.bounds;
    if (!entry.dim.ends_with(suffix)) continue;
    const std::string tensor = entry.dim.substr(0, entry.dim.size() - suffix.size());
    if (signature.inputs.Find(tensor).value_or(SIZE_MAX) == input) return entry.bounds;
  }
  return std::nullopt;
}

std::string FreeName(const Signature& signature, std::string name) {
  while (std::ranges::count(signature.dims, name, &Dim::name) > 0) name += '_';
  return name;
}

int AddFixedDim(std::string name, int64_t size, std::optional<Interval> declared,
                Signature& signature) {
  if (declared) declared->min = std::max<int64_t>(declared->min, 1);
  signature.dims.push_back({.name = FreeName(signature, std::move(name)),
                            .bounds = {size, size},
                            .bounds_source = Source::kWrapper,
                            .declared = declared.value_or(Interval{1, size}),
                            .declared_by = declared ? Source::kManifest : Source::kDefault});
  return static_cast<int>(signature.dims.size()) - 1;
}

// Dim 0 is the batch, unless the input has no other or its rows lie elsewhere.
size_t FirstPaddedAxis(const Signature& signature, const TensorSpec& spec) {
  const std::optional<RowsAxis> rows = signature.RowsAxisOf(spec);
  return spec.shape.size() == 1 || (rows && rows->axis > 0) ? 0 : 1;
}

// Those that `dims` names, or else the first if none is dynamic. Equal sizes share a dim.
void MakeStaticLengthsDims(std::span<const DimConfig> declared, Signature& signature) {
  std::map<int64_t, int> dim_of_size;
  for (size_t i = 0; i < signature.inputs.size(); ++i) {
    const TensorSpec& spec = signature.inputs[i];
    if (!spec.pad) continue;
    const size_t first = FirstPaddedAxis(signature, spec);
    const std::optional<RowsAxis> rows = signature.RowsAxisOf(spec);
    bool chosen = false;
    for (size_t axis = first; axis < spec.shape.size(); ++axis) {
      if (rows && rows->axis == axis) continue;
      chosen |= !spec.shape[axis].AsConstant() || Declared(declared, signature, i, axis);
    }
    for (size_t axis = first; axis < spec.shape.size(); ++axis) {
      const int64_t size = spec.shape[axis].AsConstant().value_or(0);
      const std::optional<Interval> bounds = Declared(declared, signature, i, axis);
      if (size < 2 || (!bounds && chosen)) continue;
      chosen = true;
      if (!dim_of_size.contains(size)) {
        dim_of_size[size] =
            AddFixedDim(absl::StrCat(spec.name, ".", axis), size, bounds, signature);
      }
      signature.inputs.ShapeOf(i)[axis] = Formula::Symbol(dim_of_size[size]);
    }
  }
}

// If every axis that holds k is the same 4*k+1, then that size becomes the dim, in steps of 4.
void MakeDerivedSizeTheDim(int symbol, Signature& signature) {
  std::optional<Formula> size;
  std::string name;
  for (const TensorSpec& spec : signature.inputs) {
    for (size_t axis = 0; axis < spec.shape.size(); ++axis) {
      if (std::ranges::count(spec.shape[axis].Symbols(), symbol) == 0) continue;
      if (size && size != spec.shape[axis]) return;
      if (!size) name = absl::StrCat(spec.name, ".", axis);
      size = spec.shape[axis];
    }
  }
  const std::optional<Formula::Affine> affine = size->AsAffine();
  if (!affine || size->AsSymbol()) return;

  // Every size that rounds up into `values` of k.
  const auto sizes = [&](Interval values) -> Interval {
    return {values.min == 1 ? 1 : affine->At(values.min - 1) + 1,
            values.max == INT64_MAX ? INT64_MAX : affine->At(values.max)};
  };
  Dim& dim = signature.dims[symbol];
  dim.name = FreeName(signature, name);
  dim.step = affine->scale;
  dim.declared = sizes(dim.declared.value_or(dim.bounds));
  dim.bounds = {affine->At(dim.bounds.min), sizes(dim.bounds).max};
  const Formula k = (Formula::Symbol(symbol) - Formula(static_cast<double>(affine->offset))) *
                    Formula(1 / static_cast<double>(affine->scale));
  signature.inputs.Substitute(symbol, k);
  signature.outputs.Substitute(symbol, k);
}

// Why the compiler may have narrowed `bounds`. On a CPU, a convolution changes kernels at 16 rows
// and a sum at 4096 terms, and the example's size picks the side.
std::string_view NarrowedBy(const Signature& signature, int index, const WrapperFacts& wrapper) {
  const Dim& dim = signature.dims[index];
  const auto [min, max] = dim.bounds;
  if (dim.bounds_source != Source::kWrapper || min == max || dim.declared == dim.bounds) return "";
  const bool is_batch = signature.AxisName(index).ends_with(".0");
  if (wrapper.convolves && is_batch && (max == 15 || min == 16)) return "convolution";
  return wrapper.reductions.sums && (max == 4096 || min == 4097) ? "sum" : "";
}

// A batch has no more rows than max_batch_size, but nothing else limits a size.
std::optional<std::string> WarnOfNoBound(const Signature& signature) {
  std::vector<std::string> names;
  std::vector<std::string> entries;
  for (int i = 0; i < std::ssize(signature.dims); ++i) {
    const Dim& dim = signature.dims[i];
    if (dim.bounds.max < INT64_MAX || dim.role == Dim::Role::kRows) continue;
    names.push_back(Quote(dim.name));
    const std::string axis = signature.AxisName(i);
    const int64_t min = dim.Accepted().min;
    if (axis.empty()) continue;
    entries.push_back(
        absl::StrCat(Quote(axis), ": [", min, ", ", std::max<int64_t>(512, min), "]"));
  }
  if (names.empty()) return std::nullopt;
  return absl::StrCat("nothing bounds ", absl::StrJoin(names, " or "),
                      ", so a long input may read past a table in the model and get a wrong reply; "
                      "give the largest size that it was made for, as in `dims: {",
                      absl::StrJoin(entries, ", "), "}`");
}

}  // namespace

std::optional<int> MakeStaticBatchDim(std::span<const DimConfig> declared, Signature& signature) {
  if (signature.inputs.size() == 0 || signature.inputs[0].shape.empty()) return std::nullopt;
  const Formula rows = signature.inputs[0].shape[0];
  const int64_t size = rows.AsConstant().value_or(0);
  if (size < 2) return std::nullopt;  // A static 1 is no evidence of a batch.

  const int dim = AddFixedDim("batch", size, Declared(declared, signature, 0, 0), signature);
  for (TensorSpecs* specs : {&signature.inputs, &signature.outputs}) {
    for (size_t i = 0; i < specs->size(); ++i) {
      const std::span<Formula> shape = specs->ShapeOf(i);
      if (const auto axis = std::ranges::find(shape, rows); axis != shape.end()) {
        *axis = Formula::Symbol(dim);
      } else if ((*specs)[i].offsets_into && shape[0] == rows + Formula(1)) {
        shape[0] = Formula::Symbol(dim) + Formula(1);
      }
    }
  }
  return dim;
}

void MakeRows(int dim, bool convolves, Signature& signature) {
  const auto has_one_less = [&](const TensorSpec& spec) {
    return std::ranges::count(spec.shape, Formula::Symbol(dim) - Formula(1)) > 0;
  };
  const auto counts_offsets = [&](const TensorSpec& spec) {
    return spec.offsets_into && spec.Has(dim);
  };
  Dim& rows = signature.dims[dim];
  if (std::ranges::any_of(signature.outputs, has_one_less) &&
      std::ranges::any_of(signature.inputs, counts_offsets)) {
    const auto less = [](Interval sizes) -> Interval {
      return {std::max<int64_t>(sizes.min - 1, 1), sizes.max - (sizes.max < INT64_MAX ? 1 : 0)};
    };
    rows.name = FreeName(signature, "rows");
    rows.bounds = less(rows.bounds);
    if (rows.declared) rows.declared = less(*rows.declared);
    signature.inputs.Substitute(dim, Formula::Symbol(dim) + Formula(1));
    signature.outputs.Substitute(dim, Formula::Symbol(dim) + Formula(1));
  }
  Widen(Dim::Role::kRows, convolves, rows);
  for (const TensorSpec& spec : signature.inputs) {
    if (!spec.offsets_into || !spec.Has(dim)) continue;
    const int values = signature.inputs[*spec.offsets_into].shape[0].Symbols().at(0);
    if (values != dim) Widen(Dim::Role::kJagged, convolves, signature.dims[values]);
  }
}

absl::StatusOr<std::vector<int>> MakePaddedDims(std::span<const DimConfig> declared,
                                                Signature& signature) {
  MakeStaticLengthsDims(declared, signature);
  std::set<int> padded;
  std::map<int, size_t> unpadded;  // With an input that has the dim where it cannot be padded.
  for (size_t i = 0; i < signature.inputs.size(); ++i) {
    const TensorSpec& spec = signature.inputs[i];
    for (size_t axis = 0; axis < spec.shape.size(); ++axis) {
      for (const int dim : spec.shape[axis].Symbols()) {
        padded.insert(dim);
        const bool is_rows = signature.dims[dim].role != Dim::Role::kExact;
        if (!spec.pad || axis < FirstPaddedAxis(signature, spec) || is_rows) {
          unpadded.emplace(dim, i);
        }
      }
    }
  }
  std::erase_if(padded, [&](int dim) { return unpadded.contains(dim); });

  for (size_t i = 0; i < signature.inputs.size(); ++i) {
    const TensorSpec& spec = signature.inputs[i];
    std::string problem =
        absl::StrCat("its shape ", signature.DescribeShape(spec), " has no length; remove `pad`");
    bool has_length = false;
    for (const Formula& size : spec.shape) {
      for (const int dim : size.Symbols()) {
        has_length |= padded.contains(dim);
        if (padded.contains(dim) || size == spec.shape[0]) continue;
        problem = absl::StrCat("it shares ", Quote(signature.dims[dim].name), " with ",
                               signature.inputs.Label(unpadded[dim]), ", which needs a `pad` too");
      }
    }
    if (!spec.pad || has_length) continue;
    return Invalid(signature.inputs.Label(i), " cannot be padded: ", problem);
  }
  for (const int dim : padded) MakeDerivedSizeTheDim(dim, signature);
  return std::vector(padded.begin(), padded.end());
}

void Widen(Dim::Role role, bool convolves, Dim& dim) {
  Interval accepted = dim.bounds;
  if (role != Dim::Role::kJagged && (convolves || dim.declared)) {
    accepted.min = dim.declared ? dim.declared->min : 1;
  }
  if (role != Dim::Role::kPadded) {
    accepted.max = dim.declared_by == Source::kManifest ? dim.declared->max : INT64_MAX;
  }
  dim.role = role;
  dim.widened = accepted;
}

std::vector<std::string> WarnOfBounds(const Signature& signature, const WrapperFacts& wrapper) {
  std::vector<std::string> warnings;
  for (int i = 0; i < std::ssize(signature.dims); ++i) {
    const Dim& dim = signature.dims[i];
    const Interval accepted = dim.Accepted();
    const std::string compiled =
        absl::StrCat(Quote(dim.name), " was compiled for ", dim.bounds.ToString(), " only");
    if (dim.declared_by != Source::kDefault &&
        (dim.declared->min < accepted.min || dim.declared->max > accepted.max)) {
      warnings.push_back(absl::StrCat("the ", NameOf(dim.declared_by), " declares ",
                                      Quote(dim.name), " as ", dim.declared->ToString(),
                                      ", but only ", accepted.ToString(), " can be served"));
    } else if (const std::string_view cause = NarrowedBy(signature, i, wrapper); !cause.empty()) {
      warnings.push_back(absl::StrCat(compiled, ". If you declared more, a ", cause,
                                      " narrowed it to the side of the example's size"));
    } else if (dim.role == Dim::Role::kRows && accepted.min > 1 && !dim.declared) {
      warnings.push_back(absl::StrCat(compiled, ", and fewer rows are refused"));
    }
  }
  if (const auto unbounded = WarnOfNoBound(signature)) warnings.push_back(*unbounded);
  return warnings;
}

}  // namespace aotiserve
