#include "runtime/probing/padding.h"

#include <algorithm>
#include <set>

#include <absl/status/status_macros.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>

#include "config/text.h"
#include "runtime/batching/gather.h"
#include "runtime/probing/probes.h"
#include "runtime/tensor/resize.h"

namespace aotiserve {
namespace {

// A value that equals the pad would hide what padding does, and in a mask it would hide a row.
Tensor AvoidPad(const TensorSpec& spec, const Tensor& tensor) {
  if (!spec.pad) return tensor;
  const double pad = spec.pad->At(0);
  const Interval range = spec.range.value_or(Interval{0, 1});
  const auto other =
      static_cast<double>(pad == static_cast<double>(range.max) ? range.min : range.max);
  return Tensor::Generate(tensor.dtype, tensor.shape,
                          [&](size_t i) { return tensor.At(i) == pad ? other : tensor.At(i); });
}

// The first and the last index along `axis` at which two tensors of one shape differ.
std::optional<Interval> ChangedAlong(size_t axis, const Tensor& a, const Tensor& b) {
  const size_t block =
      ByteCount(a.dtype, Shape(a.shape.begin() + axis + 1, a.shape.end())).value_or(0);
  std::set<int64_t> changed;
  for (size_t i = 0; a.shape == b.shape && i * block < a.bytes.size(); ++i) {
    if (!std::ranges::equal(a.bytes.subspan(i * block, block), b.bytes.subspan(i * block, block))) {
      changed.insert(static_cast<int64_t>(i) % a.shape[axis]);
    }
  }
  if (changed.empty()) return std::nullopt;
  return Interval{*changed.begin(), *changed.rbegin()};
}

struct Example {
  ValidInputs inputs;
  Outputs outputs;
};

class PaddingProber {
 public:
  PaddingProber(int dim, const ProbeTarget& target, Dims base, Signature& signature)
      : dim_(dim), target_(target), base_(std::move(base)), signature_(signature) {}

  absl::Status Verify() && {
    const Interval bounds = signature_.dims[dim_].bounds;
    const auto verify = [&] {
      return bounds.min < bounds.max ? VerifyAgainstUnpadded() : VerifyAtTheOnlyLength();
    };
    absl::Status status = verify();
    if (status != Unverified()) return status;
    // A mask whose pad is the wrong way round leaves no valid value to avoid it with. Values that
    // equal the pad prove nothing, but can still show which output moves.
    avoids_pad_ = false;
    absl::Status refutation = verify();
    return refutation.ok() ? status : refutation;
  }

 private:
  // Runs requests as they are and padded by half, and compares.
  absl::Status VerifyAgainstUnpadded() const {
    const Dim& dim = signature_.dims[dim_];
    bool verified = false;
    for (const int64_t wanted : {base_[dim_], int64_t{41}}) {
      const int64_t length = std::min(dim.RoundUp(wanted), dim.bounds.max - dim.step);
      const int64_t longer = std::min(dim.RoundUp(length + (length + 1) / 2), dim.bounds.max);
      for (const ProbeValues values :
           {ProbeValues::kSample, ProbeValues::kUniform, ProbeValues::kNegative}) {
        const std::optional<Example> example = Run(length, values);
        if (!example) continue;
        ASSIGN_OR_RETURN(const Outputs padded, RunPadded(example->inputs, length, longer));
        RETURN_IF_ERROR(Compare(example->outputs, padded, length));
        verified = true;
      }
    }
    return verified ? absl::OkStatus() : Unverified();
  }

  // There is no unpadded result to compare with. What can be seen is whether one input masks
  // another, and where in an output a change at some position lands.
  absl::Status VerifyAtTheOnlyLength() {
    const int64_t full = base_[dim_];
    std::optional<Example> example = Run(full, ProbeValues::kUniform);
    if (!example) example = Run(full, ProbeValues::kSample);
    if (!example) return Unverified();

    const int64_t length = full / 2 + (full > 2 ? 1 : 0);
    ASSIGN_OR_RETURN(const Outputs padded, RunPadded(example->inputs, length, full));
    const absl::StatusOr<Outputs> shorter =
        RunPadded(example->inputs, std::max<int64_t>(length - 1, 1), full);
    std::vector<Outputs> exposed;  // Each with one input's padding left as real values.
    for (size_t i = 0; i < signature_.inputs.size(); ++i) {
      if (std::ranges::count(signature_.inputs[i].shape, Formula::Symbol(dim_)) == 0) continue;
      ASSIGN_OR_RETURN(exposed.emplace_back(), RunPadded(example->inputs, length, full, i));
    }
    FindOutputAxes(length, padded, shorter.value_or(padded), exposed);

    if (exposed.size() == 1) {
      Warn(
          "padding cannot be verified, since it runs at one length only: a reply is its result for "
          "the padded input");
      return absl::OkStatus();
    }
    absl::Status first_failure;
    for (const Outputs& outputs : exposed) {
      const absl::Status status = Compare(padded, outputs, length);
      if (status.ok()) return status;
      first_failure.Update(status);
    }
    return first_failure;
  }

  Dims At(int64_t length) const {
    Dims dims = base_;
    dims[dim_] = length;
    return dims;
  }

  // Nothing if the model fails, or gives NaNs that no padding could change.
  std::optional<Example> Run(int64_t length, ProbeValues values) const {
    const auto is_float = [](const TensorSpec& spec) { return IsFloat(spec.dtype); };
    if (values == ProbeValues::kSample && !target_.sample) return std::nullopt;
    if (values == ProbeValues::kNegative && std::ranges::none_of(signature_.inputs, is_float)) {
      return std::nullopt;
    }
    absl::StatusOr<ValidInputs> made = target_.MakeInputs(signature_, At(length), values);
    if (!made.ok()) return std::nullopt;
    for (size_t i = 0; avoids_pad_ && values != ProbeValues::kSample && i < made->tensors.size();
         ++i) {
      made->tensors[i] = AvoidPad(signature_.inputs[i], made->tensors[i]);
    }
    absl::StatusOr<Outputs> outputs = target_.run(signature_, *made);
    if (!outputs.ok() || HasOnlyNaNs(*outputs)) return std::nullopt;
    return Example{*std::move(made), *std::move(outputs)};
  }

  // Cuts `request` to `length` and pads it to `longer`, but for the input `spared`.
  absl::StatusOr<Outputs> RunPadded(ValidInputs request, int64_t length, int64_t longer,
                                    std::optional<size_t> spared = {}) const {
    request.dims = At(longer);
    for (size_t i = 0; i < request.tensors.size(); ++i) {
      if (i == spared) continue;
      const TensorSpec& spec = signature_.inputs[i];
      const Tensor cut = Resized(request.tensors[i], spec.ShapeAt(At(length)));
      request.tensors[i] = Resized(cut, spec.ShapeAt(request.dims), spec.pad);
    }
    ASSIGN_OR_RETURN(Outputs outputs, target_.run(signature_, request),
                     WithContext("it fails on padded inputs; check each `pad`", _));
    return outputs;
  }

  absl::Status Compare(const Outputs& expected, const Outputs& actual, int64_t length) const {
    std::vector<std::string> moved;
    for (size_t i = 0; i < signature_.outputs.size(); ++i) {
      const TensorSpec& spec = signature_.outputs[i];
      const auto trimmed = [&](const Outputs& outputs) {
        return Trim(spec, outputs[spec.leaf].value_or(Tensor()), At(length));
      };
      if (!Same(trimmed(expected), trimmed(actual), target_.tolerance)) {
        moved.push_back(signature_.outputs.Label(i));
      }
    }
    if (moved.empty()) return absl::OkStatus();
    return absl::InvalidArgumentError(absl::StrCat(
        "padding ", Quote(signature_.dims[dim_].name), " changes ", absl::StrJoin(moved, " and "),
        "; give each input the `pad` that the model ignores, such as 0 for a mask, or remove "
        "`pad`"));
  }

  // An axis of the right size may be a coincidence. It runs along the length if a change in the
  // padding lands only from `length` on, or if one in the last real position starts or ends there.
  void FindOutputAxes(int64_t length, const Outputs& padded, const Outputs& shorter,
                      std::span<const Outputs> exposed) {
    for (size_t i = 0; i < signature_.outputs.size(); ++i) {
      const size_t leaf = signature_.outputs[i].leaf;
      const std::span<Formula> shape = signature_.outputs.ShapeOf(i);
      for (size_t axis = 0; axis < shape.size(); ++axis) {
        if (shape[axis].AsConstant() != base_[dim_]) continue;
        const auto changed = [&](const Outputs& other) {
          return ChangedAlong(axis, padded[leaf].value_or(Tensor()), other[leaf].value_or(Tensor()))
              .value_or(Interval{-1, -1});
        };
        const auto beyond = [&](const Outputs& other) { return changed(other).min == length; };
        if (changed(shorter).min == length - 1 || changed(shorter).max == length - 1 ||
            std::ranges::any_of(exposed, beyond)) {
          shape[axis] = Formula::Symbol(dim_);
        } else {
          Warn(absl::StrCat("dim ", axis, " of ", signature_.outputs.Label(i),
                            " is not trimmed, since no probe shows that it is the length"));
        }
      }
    }
  }

  void Warn(std::string warning) { signature_.warnings.push_back(std::move(warning)); }

  static absl::Status Unverified() {
    return absl::FailedPreconditionError(
        "no probe could verify its padding; add a `sample`, or remove `pad`");
  }

  const int dim_;
  const ProbeTarget& target_;
  const Dims base_;
  Signature& signature_;
  bool avoids_pad_ = true;
};

}  // namespace

absl::StatusOr<Signature> ProbePadding(Signature signature, int dim, const ProbeTarget& target,
                                       const Dims& base) {
  RETURN_IF_ERROR(PaddingProber(dim, target, base, signature).Verify());
  return signature;
}

}  // namespace aotiserve
