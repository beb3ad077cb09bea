#include "runtime/probing/padding.h"

#include <algorithm>
#include <set>

#include <absl/status/status_macros.h>
#include <absl/strings/str_cat.h>

#include "config/text.h"
#include "runtime/probing/winning_pads.h"

namespace aotiserve {
namespace {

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

class PaddingProber {
 public:
  PaddingProber(Signature& signature, int dim, const ProbedModel& model)
      : signature_(signature),
        dim_(dim),
        runs_{signature, dim, model, Rebind(signature, model.results.inputs).dims},
        differences_(model) {}

  absl::StatusOr<Finding> Probe() && {
    const Interval bounds = signature_.dims[dim_].bounds;
    const auto probe = [&](bool avoids_pad) {
      return bounds.min < bounds.max ? TryAgainstUnpadded(avoids_pad)
                                     : TryTheOnlyLength(avoids_pad);
    };
    ASSIGN_OR_RETURN(std::string tried, probe(/*avoids_pad=*/true));
    // A mask whose pad is the wrong way round leaves no valid value to avoid it with. Values that
    // equal the pad prove nothing, but can still show which output moves.
    if (tried.empty()) {
      RETURN_IF_ERROR(probe(/*avoids_pad=*/false).status());
    }
    if (differences_.FoundPlainly()) {
      return Invalid(differences_.Describe(),
                     "; give each input the `pad` that the model ignores, such as 0 for a mask, "
                     "or remove `pad`");
    }
    if (tried.empty()) {
      return absl::FailedPreconditionError(
          "no probe could test its padding; add a `sample`, or remove `pad`");
    }
    if (bounds.min < bounds.max) {
      const WinningPadProbes more = ProbeWinningPads(runs_, differences_);
      if (!more.tried.empty()) tried = more.tried;
      Interval& accepted = signature_.dims[dim_].widened.value();
      accepted.min = std::max(accepted.min, more.shortest);
    }
    if (differences_.FoundPlainly()) {
      return Finding{false, "for some values, " + differences_.Describe(),
                     "Mask the pad out in the model, or pad with a value that never wins, such as "
                     "-.inf before a maximum"};
    }
    if (differences_.Found()) {
      return Finding{false, differences_.Describe(), differences_.SuggestTolerance()};
    }
    return Finding{
        true, absl::StrCat("no difference found with ", tried, differences_.DescribeRounding())};
  }

 private:
  // Runs requests as they are and padded by half, and compares. Both of these say what they tried,
  // which is nothing if no request ran.
  absl::StatusOr<std::string> TryAgainstUnpadded(bool avoids_pad) {
    const Dim& dim = signature_.dims[dim_];
    std::string tried;
    for (const int64_t wanted : {runs_.base[dim_], int64_t{41}}) {
      const int64_t length = std::min(dim.RoundUp(wanted), dim.bounds.max - dim.step);
      const int64_t longer = std::min(dim.RoundUp(length + (length + 1) / 2), dim.bounds.max);
      for (const ProbeValues values :
           {ProbeValues::kSample, ProbeValues::kUniform, ProbeValues::kNegative}) {
        const auto example = runs_.Run(runs_.Make(runs_.At(length), values, avoids_pad));
        if (!example) continue;
        ASSIGN_OR_RETURN(const Outputs padded, runs_.RunPadded(example->inputs, length, longer));
        runs_.Compare(example->outputs, padded, example->inputs.dims, differences_);
        if (tried.empty()) tried = absl::StrCat("lengths from ", length);
      }
    }
    return tried;
  }

  // There is no unpadded result to compare with. What can be seen is whether one input masks
  // another, and where in an output a change at some position lands.
  absl::StatusOr<std::string> TryTheOnlyLength(bool avoids_pad) {
    const int64_t full = runs_.base[dim_];
    auto example = runs_.Run(runs_.Make(runs_.base, ProbeValues::kUniform, avoids_pad));
    if (!example) example = runs_.Run(runs_.Make(runs_.base, ProbeValues::kSample));
    if (!example) return "";

    const int64_t length = full / 2 + (full > 2 ? 1 : 0);
    ASSIGN_OR_RETURN(const Outputs padded, runs_.RunPadded(example->inputs, length, full));
    const absl::StatusOr<Outputs> shorter =
        runs_.RunPadded(example->inputs, std::max<int64_t>(length - 1, 1), full);
    std::vector<Outputs> exposed;  // Each with one input's padding left as real values.
    for (size_t i = 0; i < signature_.inputs.size(); ++i) {
      if (!signature_.inputs[i].Has(dim_)) continue;
      ASSIGN_OR_RETURN(exposed.emplace_back(), runs_.RunPadded(example->inputs, length, full, i));
    }
    FindOutputAxes(length, padded, shorter.value_or(padded), exposed);

    if (exposed.size() == 1) {
      Warn(
          "padding cannot be tested, since it runs at one length only: a reply is its result for "
          "the padded input");
      return "nothing to compare";
    }
    const auto is_masked = [&](const Outputs& outputs) {
      Differences own(runs_.model);
      runs_.Compare(padded, outputs, runs_.At(length), own);
      return !own.Found();
    };
    const auto masked = std::ranges::find_if(exposed, is_masked);
    runs_.Compare(padded, masked == exposed.end() ? exposed[0] : *masked, runs_.At(length),
                  differences_);
    return "real values under the mask";
  }

  // An axis of the right size may be a coincidence. It runs along the length if a change in the
  // padding lands only from `length` on, or if one in the last real position starts or ends there.
  void FindOutputAxes(int64_t length, const Outputs& padded, const Outputs& shorter,
                      std::span<const Outputs> exposed) {
    for (size_t i = 0; i < signature_.outputs.size(); ++i) {
      const size_t leaf = signature_.outputs[i].leaf;
      const std::span<Formula> shape = signature_.outputs.ShapeOf(i);
      for (size_t axis = 0; axis < shape.size(); ++axis) {
        if (shape[axis].AsConstant() != runs_.base[dim_]) continue;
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

  Signature& signature_;
  const int dim_;
  const PaddedRuns runs_;
  Differences differences_;
};

}  // namespace

absl::StatusOr<Finding> ProbePadding(Signature& signature, int dim, const ProbedModel& model) {
  return PaddingProber(signature, dim, model).Probe();
}

}  // namespace aotiserve
