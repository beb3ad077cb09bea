#include "runtime/probing/target.h"

#include <algorithm>
#include <cmath>
#include <random>

#include <absl/status/status_macros.h>
#include <absl/strings/str_cat.h>

#include "runtime/package/npz.h"
#include "runtime/tensor/resize.h"

namespace aotiserve {
namespace {

Tensor Floats(DType dtype, const Shape& shape, ProbeValues values, std::mt19937_64& random) {
  const double huge = dtype == DType::kFloat16 ? 3e4 : 1e6;
  std::uniform_real_distribution<double> uniform(0.01, 0.99);
  return Tensor::Generate(dtype, shape, [&](size_t) -> double {
    if (values == ProbeValues::kUniform) return uniform(random);
    if (values == ProbeValues::kNegative) return -uniform(random);
    if (values == ProbeValues::kHuge) return huge * uniform(random);
    if (values == ProbeValues::kHugeNegative) return -huge * uniform(random);
    if (values == ProbeValues::kNaN) return NAN;
    return values == ProbeValues::kZeros ? 0 : 1;
  });
}

Tensor Integers(const TensorSpec& spec, const Shape& shape, ProbeValues values,
                std::mt19937_64& random) {
  const Interval limits = LimitsOf(spec.dtype);
  const Interval huge = spec.range.value_or(Interval{std::max<int64_t>(limits.min, -1'000'000),
                                                     std::min<int64_t>(limits.max, 1'000'000)});
  const Interval range = spec.range.value_or(Interval{0, 1});
  const int64_t constant =
      std::clamp<int64_t>(values == ProbeValues::kZeros ? 0 : 1, range.min, range.max);
  // Random values keep off the ends of a wide range, so that a neighbour can exceed them.
  const int64_t margin = range.max / 4 - range.min / 4;
  std::uniform_int_distribution<int64_t> uniform(range.min + margin, range.max - margin);
  const size_t row = shape.size() > 1 ? shape.back() : 1;
  const auto element = [&](size_t i) {
    if (values == ProbeValues::kHugeIntegers) return i % 2 == 0 ? huge.max : huge.min;
    if (values != ProbeValues::kUniform && values != ProbeValues::kNegative) return constant;
    const bool may_be_mask = range == Interval{0, 1};  // It must not hide a whole row.
    return may_be_mask && row > 1 && i % row == 0 ? 1 : uniform(random);
  };
  const size_t width = SizeOf(spec.dtype);
  return Tensor::Make(spec.dtype, shape, [&](std::span<std::byte> to) {
    for (size_t i = 0; i < to.size() / width; ++i) {
      const int64_t value = element(i);
      std::copy_n(reinterpret_cast<const std::byte*>(&value), width, &to[i * width]);
    }
  });
}

Tensor Offsets(const TensorSpec& spec, const Shape& shape, int64_t values) {
  const int64_t rows = std::max<int64_t>(shape[0] - (spec.HasClosingOffset() ? 1 : 0), 1);
  return Tensor::Generate(spec.dtype, shape, [&](size_t row) {
    const int64_t start = (values * static_cast<int64_t>(row) + rows - 1) / rows;
    return static_cast<double>(start);
  });
}

}  // namespace

absl::StatusOr<ValidInputs> ProbeTarget::MakeInputs(const Signature& signature, const Dims& dims,
                                                    ProbeValues values, int seed) const {
  constexpr size_t kMostBytes = size_t{2} << 30;
  if (!signature.Allows(dims)) return absl::OutOfRangeError("those sizes break a condition");
  ValidInputs inputs{.dims = dims};
  std::mt19937_64 random(seed);
  size_t total = 0;
  for (const TensorSpec& spec : signature.inputs) {
    const Shape shape = spec.ShapeAt(dims);
    total += ByteCount(spec.dtype, shape).value_or(kMostBytes + 1);
    if (total > kMostBytes) {
      return absl::ResourceExhaustedError(
          absl::StrCat("its inputs take over ", kMostBytes >> 30, " GiB, which no message holds"));
    }
    if (spec.offsets_into) {
      const int64_t count = signature.inputs[*spec.offsets_into].ShapeAt(dims)[0];
      inputs.tensors.push_back(Offsets(spec, shape, count));
    } else if (values == ProbeValues::kSample && sample) {
      const Tensor& real = sample->tensors[inputs.tensors.size()];
      inputs.tensors.push_back(
          Tensor::Make(spec.dtype, shape, [&](auto to) { CopyTiled(real, shape, to, seed); }));
    } else {
      inputs.tensors.push_back(IsFloat(spec.dtype) ? Floats(spec.dtype, shape, values, random)
                                                   : Integers(spec, shape, values, random));
    }
  }
  return inputs;
}

absl::StatusOr<Outputs> ProbeTarget::RunAt(const Signature& signature, const Dims& dims,
                                           ProbeValues values) const {
  ASSIGN_OR_RETURN(const ValidInputs inputs, MakeInputs(signature, dims, values));
  return run(signature, inputs);
}

ValidInputs Rebind(const Signature& signature, const ValidInputs& inputs) {
  return {inputs.tensors, BindDims(signature, inputs.tensors).value()};
}

absl::StatusOr<ValidInputs> ReadSample(const Signature& signature,
                                       const std::filesystem::path& npz) {
  ASSIGN_OR_RETURN(auto arrays, ReadNpz(npz));
  std::vector<NamedTensor> given;
  for (auto& [name, array] : arrays) {
    // numpy.savez numbers the arrays that it is given without a name.
    if (name.starts_with("arr_") && !signature.inputs.Find(name).ok()) {
      name.replace(0, 4, "input__");
    }
    ASSIGN_OR_RETURN(const size_t i, signature.inputs.Find(name));
    given.push_back({name, NarrowTo(signature.inputs[i].dtype, array)});
  }
  return ValidateInputs(signature, std::move(given));
}

}  // namespace aotiserve
