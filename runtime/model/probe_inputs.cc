#include "runtime/model/probe_inputs.h"

#include <algorithm>
#include <cmath>
#include <random>

#include <absl/status/status_macros.h>
#include <absl/strings/str_cat.h>

#include "runtime/package/npz.h"
#include "runtime/tensor/resize.h"

namespace aotiserve {
namespace {

Tensor Floats(DType dtype, const Shape& shape, Fill fill, std::mt19937_64& random) {
  const double huge = dtype == DType::kFloat16 ? 3e4 : 1e6;
  std::uniform_real_distribution<double> uniform(0.01, 0.99);
  return Tensor::Generate(dtype, shape, [&](size_t) -> double {
    if (fill == Fill::kUniform) return uniform(random);
    if (fill == Fill::kNegative) return -uniform(random);
    if (fill == Fill::kHuge) return huge * uniform(random);
    if (fill == Fill::kHugeNegative) return -huge * uniform(random);
    if (fill == Fill::kNaN) return NAN;
    return fill == Fill::kZeros ? 0 : 1;
  });
}

Tensor Integers(const TensorSpec& spec, const Shape& shape, Fill fill, std::mt19937_64& random) {
  const Interval limits = LimitsOf(spec.dtype);
  const Interval huge = spec.range.value_or(Interval{std::max<int64_t>(limits.min, -1'000'000),
                                                     std::min<int64_t>(limits.max, 1'000'000)});
  const Interval range = spec.range.value_or(Interval{0, 1});
  const int64_t constant = std::clamp<int64_t>(fill == Fill::kZeros ? 0 : 1, range.min, range.max);
  // Random values keep off the ends of a wide range, so that a neighbour can exceed them.
  const int64_t margin = range.max / 4 - range.min / 4;
  std::uniform_int_distribution<int64_t> uniform(range.min + margin, range.max - margin);
  const size_t row = shape.size() > 1 ? shape.back() : 1;
  const auto element = [&](size_t i) {
    if (fill == Fill::kHugeIntegers) return i % 2 == 0 ? huge.max : huge.min;
    if (fill != Fill::kUniform && fill != Fill::kNegative) return constant;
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

}  // namespace

absl::StatusOr<ValidInputs> ProbeInputs::Make(const std::vector<int64_t>& dims, Fill fill,
                                              int seed) const {
  ValidInputs inputs{.dims = dims};
  std::mt19937_64 random(seed);
  size_t total = 0;
  for (const TensorSpec& spec : signature_.inputs) {
    const Shape shape = spec.ShapeAt(dims);
    total += ByteCount(spec.dtype, shape).value_or(kMostBytes + 1);
    if (total > kMostBytes) {
      return absl::ResourceExhaustedError(
          absl::StrCat("its inputs take over ", kMostBytes >> 30, " GiB, which no message holds"));
    }
    if (fill == Fill::kSample && sample_) {
      const Tensor& sample = sample_->tensors[inputs.tensors.size()];
      inputs.tensors.push_back(
          Tensor::Make(spec.dtype, shape, [&](auto to) { CopyTiled(sample, shape, to, seed); }));
    } else {
      inputs.tensors.push_back(IsFloat(spec.dtype) ? Floats(spec.dtype, shape, fill, random)
                                                   : Integers(spec, shape, fill, random));
    }
  }
  return inputs;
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
    // Numpy has no bfloat16.
    if (signature.inputs[i].dtype == DType::kBFloat16 && array.dtype == DType::kFloat32) {
      array = Tensor::Generate(DType::kBFloat16, array.shape,
                               [wide = array](size_t at) { return wide.At(at); });
    }
    given.push_back({name, array});
  }
  return ValidateInputs(signature, std::move(given));
}

}  // namespace aotiserve
