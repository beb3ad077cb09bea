#include "runtime/probing/variants.h"

#include <algorithm>
#include <cmath>
#include <set>

#include <absl/status/status_macros.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>

#include "config/text.h"
#include "runtime/probing/probes.h"
#include "runtime/probing/warm_up_planner.h"

namespace aotiserve {
namespace {

constexpr int64_t kUnbounded = 1 << 20;

// Each dim as near to `size` as its bounds allow.
std::vector<Tensor> ShapesNear(const Signature& signature, int64_t size) {
  Dims dims;
  for (const Dim& dim : signature.dims) {
    dims.push_back(std::clamp(size, dim.bounds.min, dim.bounds.max));
  }
  std::vector<Tensor> shapes;
  for (const TensorSpec& spec : signature.inputs) {
    shapes.push_back({spec.dtype, spec.ShapeAt(dims)});
  }
  return shapes;
}

// The manifest may have renamed the model's dims.
Signature WithNamesOf(const Signature& model, Signature variant) {
  for (size_t i = 0; i < std::min(variant.inputs.size(), model.inputs.size()); ++i) {
    const auto& own = variant.inputs[i].shape;
    const auto& general = model.inputs[i].shape;
    for (size_t axis = 0; axis < std::min(own.size(), general.size()); ++axis) {
      const std::optional<int> dim = own[axis].AsSymbol();
      const std::optional<int> named = general[axis].AsSymbol();
      if (dim && named) variant.dims[*dim].name = model.dims[*named].name;
    }
  }
  return variant;
}

// Then a run that is valid for the model is valid for the variant, if each axis is within bounds.
bool OnlyFixesSizes(const Signature& variant, const Signature& model) {
  const auto same_axis = [&](const Formula& own, const Formula& general) {
    return own.AsConstant() || variant.Describe(own) == model.Describe(general);
  };
  return std::ranges::equal(variant.inputs, model.inputs,
                            [&](const auto& own, const auto& general) {
                              return own.dtype == general.dtype &&
                                     std::ranges::equal(own.shape, general.shape, same_axis);
                            });
}

InputSizes SizesOf(const Signature& signature) {
  const std::vector<Tensor> least = ShapesNear(signature, 1);
  const std::vector<Tensor> most = ShapesNear(signature, kUnbounded);
  InputSizes sizes(least.size());
  for (size_t i = 0; i < least.size(); ++i) {
    for (size_t axis = 0; axis < least[i].shape.size(); ++axis) {
      sizes[i].push_back({least[i].shape[axis], most[i].shape[axis]});
    }
  }
  return sizes;
}

// By the model's own names for its dims.
std::string Describe(const Signature& compiled, const InputSizes& sizes) {
  std::vector<std::string> parts;
  std::set<std::string> named;
  for (size_t i = 0; i < sizes.size(); ++i) {
    for (size_t axis = 0; axis < sizes[i].size(); ++axis) {
      if (compiled.inputs[i].StaticShape()[axis] >= 0) continue;
      const std::string name = compiled.Describe(compiled.inputs[i].shape[axis]);
      if (!named.insert(name).second) continue;
      const Interval size = sizes[i][axis];
      parts.push_back(
          absl::StrCat(name, "=", size.min == size.max ? absl::StrCat(size.min) : size.ToString()));
    }
  }
  return absl::StrJoin(parts, ", ");
}

absl::Status Compare(const Signature& compiled, const Outputs& expected, const Outputs& actual,
                     Tolerance tolerance) {
  for (const TensorSpec& spec : compiled.outputs) {
    const Tensor& wanted = *expected[spec.leaf];
    const bool present = actual.size() == expected.size() && actual[spec.leaf];
    const double difference =
        present ? Difference(wanted, *actual[spec.leaf], TypicalSize(wanted)) : INFINITY;
    if (difference <= tolerance.For(wanted)) continue;
    return Invalid("it changes output ", Quote(spec.name),
                   DescribeExcess(difference, tolerance.For(wanted)),
                   "; if that is only rounding, raise `tolerance`");
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<CheckedVariant> CheckVariant(const Signature& compiled, const ProbeTarget& model,
                                            const Signature& inputs, const ProbeTarget& variant) {
  if (!OnlyFixesSizes(WithNamesOf(compiled, inputs), compiled)) {
    return absl::InvalidArgumentError(
        "its inputs differ from the model's in more than fixed sizes");
  }
  CheckedVariant checked = {.sizes = SizesOf(inputs)};
  checked.description = Describe(compiled, checked.sizes);
  std::set<Dims> tried;
  for (const int64_t size : {19, 1}) {
    const absl::StatusOr<Dims> dims = BindDims(compiled, ShapesNear(inputs, size));
    if (!dims.ok() || !tried.insert(*dims).second) continue;
    for (const ProbeValues values :
         {model.sample ? ProbeValues::kSample : ProbeValues::kOnes, ProbeValues::kUniform}) {
      const absl::StatusOr<ValidInputs> request = model.MakeInputs(compiled, *dims, values);
      const auto expected = request.ok() ? model.run(compiled, *request) : request.status();
      if (!expected.ok() || HasOnlyNaNs(*expected)) continue;
      ASSIGN_OR_RETURN(const Outputs actual, variant.run(compiled, *request));
      RETURN_IF_ERROR(Compare(compiled, *expected, actual, model.tolerance));
      checked.warm_up = StageForWarmUp(compiled, *request, /*on_gpu=*/false);
    }
  }
  if (!checked.warm_up.layout.empty()) return checked;
  return absl::InvalidArgumentError("no probe of the model runs at its sizes");
}

bool IsNarrower(const InputSizes& a, const InputSizes& b) {
  const auto width = [](const InputSizes& sizes) {
    double sum = 0;
    for (const std::vector<Interval>& axes : sizes) {
      for (const auto [min, max] : axes) sum += std::log1p(static_cast<double>(max - min));
    }
    return sum;
  };
  return width(a) < width(b);
}

}  // namespace aotiserve
