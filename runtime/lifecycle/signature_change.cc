#include "runtime/lifecycle/signature_change.h"

#include <algorithm>
#include <iterator>
#include <ranges>
#include <set>
#include <tuple>

#include <absl/status/status_macros.h>
#include <absl/strings/str_cat.h>

#include "config/text.h"
#include "runtime/signature/validate.h"

namespace aotiserve {
namespace {

using Names = std::set<std::string>;
using Dims = std::vector<int64_t>;

template <typename... Parts>
absl::Status Differs(const Parts&... parts) {
  return absl::FailedPreconditionError(absl::StrCat(parts...));
}

// The names that the edit gives, takes away or moves to another tensor.
Names EditedNames(std::span<const TensorConfig> before, std::span<const TensorConfig> after) {
  using Namings = std::set<std::pair<std::string, std::string>>;
  const auto namings = [](std::span<const TensorConfig> entries) {
    Namings all;
    for (const TensorConfig& entry : entries) {
      if (entry.name) all.emplace(*entry.name, entry.tensor);
    }
    return all;
  };
  Namings edited;
  std::ranges::set_symmetric_difference(namings(before), namings(after),
                                        std::inserter(edited, edited.end()));
  Names names;
  for (const auto& [name, tensor] : edited) names.insert(name);
  return names;
}

// A client may name a tensor by its position, so each must also keep its place.
absl::Status CompareNames(const TensorSpecs& before, const TensorSpecs& after,
                          const Names& edited) {
  for (size_t i = 0; i < before.size(); ++i) {
    if (i == after.size()) return Differs(before.Label(i), " is gone");
    std::vector<std::string> names = {before[i].name};
    names.insert(names.end(), before[i].aliases.begin(), before[i].aliases.end());
    for (const std::string& name : names) {
      if (edited.contains(name) || before.Find(name).value_or(SIZE_MAX) != i) continue;
      const absl::StatusOr<size_t> found = after.Find(name);
      if (!found.ok()) return Differs(before.Label(i), " no longer has the name ", Quote(name));
      if (*found != i) return Differs(Quote(name), " has moved from position ", i, " to ", *found);
    }
  }
  if (after.size() > before.size()) return Differs(after.Label(before.size()), " is new");
  return absl::OkStatus();
}

absl::Status ShapeDiffers(const Signature& before, const Signature& after,
                          TensorSpecs Signature::* role, size_t i) {
  return Differs((before.*role).Label(i), " had shape ", before.DescribeShape((before.*role)[i]),
                 ", and now has ", after.DescribeShape((after.*role)[i]));
}

// All that inputs and outputs have in common. After this, both signatures can be indexed alike.
absl::Status CompareTensors(const Signature& before, const Signature& after,
                            TensorSpecs Signature::* role, const Names& edited) {
  RETURN_IF_ERROR(CompareNames(before.*role, after.*role, edited));
  for (size_t i = 0; i < (before.*role).size(); ++i) {
    const TensorSpec& was = (before.*role)[i];
    const TensorSpec& is = (after.*role)[i];
    if (was.dtype != is.dtype) {
      return Differs((before.*role).Label(i), " was ", NameOf(was.dtype), ", and is now ",
                     NameOf(is.dtype));
    }
    if (was.shape.size() != is.shape.size()) return ShapeDiffers(before, after, role, i);
  }
  return absl::OkStatus();
}

// The manifest's range overrides the package's, so it can differ only through an edit.
absl::Status CompareRanges(const TensorSpecs& before, const TensorSpecs& after) {
  for (size_t i = 0; i < before.size(); ++i) {
    const std::optional<Interval>& is = after[i].range;
    if (!is || after[i].sources.range == Source::kManifest) continue;
    const Interval was = before[i].range.value_or(LimitsOf(before[i].dtype));
    if (is->Contains(was.min) && is->Contains(was.max)) continue;
    return Differs(before.Label(i), " took ", before[i].range ? was.ToString() : "any value",
                   ", and now takes ", is->ToString());
  }
  return absl::OkStatus();
}

bool SameStructure(const Tree& a, const Tree& b) {
  return a.kind == b.kind && a.key == b.key && a.key_is_number == b.key_is_number &&
         std::ranges::equal(a.children, b.children, SameStructure);
}

// What every reply has, whatever the request's sizes.
absl::Status CompareReplies(const Signature& before, const Signature& after, const Names& edited) {
  for (size_t i = 0; i < before.outputs.size(); ++i) {
    const TensorSpec& was = before.outputs[i];
    const TensorSpec& is = after.outputs[i];
    if (was.name != is.name && !edited.contains(was.name) && !edited.contains(is.name)) {
      return Differs(before.outputs.Label(i), " is now named ", Quote(is.name));
    }
    for (size_t axis = 0; axis < was.shape.size(); ++axis) {
      const std::optional<int64_t> size = was.shape[axis].AsConstant();
      // A manifest's `shape` corrects what probes saw, and changes no reply.
      const bool unknown =
          is.shape[axis].AsSymbol() == kUnknownDim && is.sources.shape != Source::kManifest;
      if (size && (unknown || is.shape[axis].AsConstant().value_or(*size) != *size)) {
        return ShapeDiffers(before, after, &Signature::outputs, i);
      }
    }
  }
  if (SameStructure(before.result, after.result) &&
      std::ranges::equal(before.outputs, after.outputs, {}, &TensorSpec::leaf, &TensorSpec::leaf)) {
    return absl::OkStatus();
  }
  return Differs("its result has another structure of tuples, lists, dicts and None");
}

// Without each bound that the manifest's `dims` set. One that the package sets more tightly stays.
Signature WithoutDeclaredBounds(Signature signature) {
  for (Dim& dim : signature.dims) {
    if (dim.declared_by != Source::kManifest) continue;
    const Interval accepted = dim.widened.value_or(dim.bounds);
    dim.may_be_empty = true;  // Only `dims` allows or forbids that.
    dim.widened = {accepted.min <= dim.declared->min ? 0 : accepted.min,
                   accepted.max >= dim.declared->max ? INT64_MAX : accepted.max};
  }
  return signature;
}

// Sizes grow with dims, so few requests stand for all: the smallest, a step up in each dim alone
// and in all together, and the largest likewise. A step shows a new multiple or a new tie between
// dims.
std::vector<Dims> TellingRequests(const Signature& signature) {
  constexpr int64_t kHuge = INT32_MAX;  // No message holds so many elements.
  Dims least;
  Dims stepped;
  Dims most;
  for (const Dim& dim : signature.dims) {
    const Interval accepted = dim.widened.value_or(dim.bounds);
    least.push_back(accepted.min);
    stepped.push_back(std::min(accepted.min + 1, accepted.max));
    most.push_back(std::min(accepted.max, kHuge));
  }
  std::vector<Dims> requests = {least, stepped};
  for (const Dims* values : {&stepped, &most}) {
    for (size_t dim = 0; dim < least.size(); ++dim) {
      requests.emplace_back(least)[dim] = (*values)[dim];
    }
  }
  for (size_t dim = 0; dim < least.size(); ++dim) {
    if (signature.dims[dim].may_be_empty) requests.emplace_back(least)[dim] = 0;
  }
  // A product of several unbounded dims would overflow.
  for (size_t dim = 0; dim < most.size(); ++dim) {
    if (most[dim] == kHuge) most[dim] = stepped[dim];
  }
  requests.push_back(most);
  return requests;
}

bool Accepts(const Signature& signature, const Dims& dims) {
  return std::ranges::equal(signature.dims, dims,
                            [](const Dim& dim, int64_t size) { return dim.Accepts(size); });
}

// Goes by the sizes of a request, so the two signatures may number and name their dims as they
// like. `lenient` is `after` with the bounds that count as a change.
absl::Status CompareAt(const Dims& dims, const Signature& before, const Signature& after,
                       const Signature& lenient) {
  std::vector<Tensor> inputs;
  for (const TensorSpec& spec : before.inputs) inputs.push_back({spec.dtype, spec.ShapeAt(dims)});
  for (size_t i = 0; i < inputs.size(); ++i) {
    const auto takes = [](int64_t fixed, int64_t size) { return fixed == -1 || fixed == size; };
    if (!std::ranges::equal(after.inputs[i].StaticShape(), inputs[i].shape, takes)) {
      return ShapeDiffers(before, after, &Signature::inputs, i);
    }
  }
  const absl::StatusOr<Dims> bound = BindDims(lenient, inputs);
  if (!bound.ok()) {
    const absl::Status why = BindDims(after, inputs).status();
    return Differs("a request that it takes would be refused: ", why.message());
  }
  if (!Accepts(after, *bound)) return absl::OkStatus();
  for (size_t i = 0; i < before.outputs.size(); ++i) {
    const auto agree = [](int64_t a, int64_t b) { return a == b || a == -1 || b == -1; };
    if (!std::ranges::equal(before.outputs[i].ShapeAt(dims), after.outputs[i].ShapeAt(*bound),
                            agree)) {
      return ShapeDiffers(before, after, &Signature::outputs, i);
    }
  }
  return absl::OkStatus();
}

// These settings decide what is filled, split and padded, and editing them is how wrong replies are
// stopped.
bool EditsBatching(const ModelConfig& before, const ModelConfig& after) {
  const auto settings = [](const ModelConfig& config) {
    std::set<std::string> padded_or_jagged;
    for (const TensorConfig& input : config.inputs) {
      if (input.pad || input.offsets_into) padded_or_jagged.insert(input.tensor);
    }
    const PackageConfig* package = config.As<PackageConfig>();
    return std::tuple(config.batching.enabled, package ? package->tolerance : std::nullopt,
                      padded_or_jagged);
  };
  return before.path == after.path && settings(before) != settings(after);
}

}  // namespace

absl::Status CheckSameInterface(const ModelInterface& before, const ModelInterface& after) {
  const Signature& was = before.signature;
  const Signature& is = after.signature;
  const Names edited_outputs = EditedNames(before.config.outputs, after.config.outputs);
  RETURN_IF_ERROR(CompareTensors(was, is, &Signature::inputs,
                                 EditedNames(before.config.inputs, after.config.inputs)));
  RETURN_IF_ERROR(CompareTensors(was, is, &Signature::outputs, edited_outputs));
  RETURN_IF_ERROR(CompareRanges(was.inputs, is.inputs));
  const Signature lenient =
      before.config.dims == after.config.dims ? is : WithoutDeclaredBounds(is);
  if (!EditsBatching(before.config, after.config)) {
    for (const Dims& dims : TellingRequests(was)) {
      RETURN_IF_ERROR(CompareAt(dims, was, is, lenient));
    }
  }
  return CompareReplies(was, is, edited_outputs);
}

}  // namespace aotiserve
