#include "runtime/probing/winning_pads.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>
#include <random>

#include <absl/strings/str_cat.h>

#include "runtime/base/clock.h"

namespace aotiserve {
namespace {

constexpr absl::Duration kLongestSweep = absl::Seconds(2);  // For each input.
constexpr int64_t kLargestExactDouble = int64_t{1} << 53;
// Where no range is declared, and no id makes the model fail.
constexpr int64_t kMostIdsGuessed = 1 << 20;

// Every value of `range` once, with both ends first and any number of them evenly spread.
class SpreadIds {
 public:
  explicit SpreadIds(Interval range)
      : first_(std::max(range.min, -kLargestExactDouble)),
        count_(std::min(range.max, kLargestExactDouble) - first_ + 1),
        stride_(std::llround(static_cast<double>(count_) / std::numbers::phi)) {
    while (std::gcd(stride_, std::max<int64_t>(count_ - 1, 1)) != 1) ++stride_;
  }

  int64_t count() const { return count_; }
  int64_t Next() {
    if (count_ < 2 || std::exchange(is_first_, false)) return first_ + count_ - 1;
    return first_ + std::exchange(at_, (at_ + stride_) % (count_ - 1));
  }

 private:
  const int64_t first_;
  const int64_t count_;
  int64_t stride_;
  int64_t at_ = 0;
  bool is_first_ = true;
};

class WinningPadProber {
 public:
  WinningPadProber(const PaddedRuns& runs, Differences& differences)
      : runs_(runs),
        signature_(runs.signature),
        differences_(differences),
        selects_(runs.model.wrapper.inputs.empty() ||
                 !runs.model.wrapper.reductions.selection.empty()),
        dims_(runs.base) {
    if (const std::optional<size_t> rows = signature_.RowsDim()) {
      const Interval bounds = signature_.dims[*rows].bounds;
      const int64_t wanted = runs.model.results.slow ? 2 : selects_ ? 64 : 8;
      dims_[*rows] = std::clamp(wanted, bounds.min, bounds.max);
    }
  }

  WinningPadProbes TryAll() && {
    const Dim& dim = signature_.dims[runs_.dim];
    const auto runs_at = [&](int64_t length) {
      dims_[runs_.dim] = length;
      return Try(Usual());
    };
    int64_t shortest = dim.bounds.min;
    if (!runs_at(shortest)) {
      int64_t too_short = std::exchange(shortest, runs_.base[runs_.dim]);
      if (!runs_at(shortest)) return {};
      while (too_short + dim.step < shortest) {
        const int64_t middle = dim.RoundUp(std::midpoint(too_short, shortest));
        (runs_at(middle) ? shortest : too_short) = middle;
      }
      dims_[runs_.dim] = shortest;
    }
    const bool needs_so_many = runs_.model.wrapper.reductions.selection == "topk" ||
                               (selects_ && shortest > dim.bounds.min);
    bool far = false;
    int64_t ids = 0;
    for (size_t i = 0; i < signature_.inputs.size(); ++i) {
      const TensorSpec& spec = signature_.inputs[i];
      if (!spec.pad || !spec.Has(runs_.dim)) continue;
      if (IsFloat(spec.dtype)) far |= TryFarValues(i, spec.pad->At(0));
      if (IsInteger(spec.dtype)) ids += SweepIds(i, spec.pad->IntegerAt(0));
    }
    return {absl::StrCat("lengths from ", dims_[runs_.dim], far ? ", far values" : "",
                         ids > 0 ? absl::StrCat(", ", ids, " ids") : ""),
            needs_so_many ? shortest : 1};
  }

 private:
  // New random values each time. The floats that are not padded, such as a user's, take both signs.
  std::optional<ValidInputs> Usual() {
    const bool has_sample = runs_.model.target.sample.has_value();
    std::optional<ValidInputs> inputs =
        runs_.Make(dims_, has_sample ? ProbeValues::kSample : ProbeValues::kUniform,
                   /*avoids_pad=*/true, ++seed_);
    for (size_t i = 0; inputs && !has_sample && i < inputs->tensors.size(); ++i) {
      const TensorSpec& spec = signature_.inputs[i];
      if (IsFloat(spec.dtype) && !spec.Has(runs_.dim)) Randomize(inputs->tensors[i], -1, 1);
    }
    return inputs;
  }

  void Randomize(Tensor& tensor, double least, double most) {
    std::uniform_real_distribution<double> uniform(least, most);
    tensor = Tensor::Generate(tensor.dtype, tensor.shape, [&](size_t) { return uniform(random_); });
  }

  // False if the model did not run.
  bool Try(std::optional<ValidInputs> inputs, bool ties = false) {
    const std::optional<Example> example = runs_.Run(std::move(inputs));
    if (!example) return false;
    const Dim& dim = signature_.dims[runs_.dim];
    const int64_t length = dims_[runs_.dim];
    const int64_t longer = std::min(dim.RoundUp(length + 3), dim.bounds.max);
    const absl::StatusOr<Outputs> padded = runs_.RunPadded(example->inputs, length, longer);
    if (padded.ok()) runs_.Compare(example->outputs, *padded, dims_, differences_, ties);
    return padded.ok();
  }

  // Without a selection, larger values would only make more of the rounding.
  bool TryFarValues(size_t input, double pad) {
    const double middle = selects_ && std::abs(pad) < 1e30 ? pad : 0;
    const double far = selects_ ? std::max(1e3, std::abs(middle)) : 10;
    bool ran = false;
    for (const auto& [least, most] : {std::pair(-1.0, -0.5), {0.5, 1.0}, {-1.0, 1.0}}) {
      std::optional<ValidInputs> inputs = Usual();
      if (inputs) Randomize(inputs->tensors[input], middle + least * far, middle + most * far);
      ran |= Try(std::move(inputs));
    }
    return ran;
  }

  // Gives how many ids ran.
  int64_t SweepIds(size_t input, int64_t pad) {
    const TensorSpec& spec = signature_.inputs[input];
    const Interval range = spec.range ? *spec.range : GuessRange(input);
    if (range.min >= 0 && range.max <= 1) return 0;  // A mask, whose one real value has run.
    const std::optional<RowsAxis> rows = signature_.RowsAxisOf(spec);
    const Shape shape = spec.ShapeAt(dims_);
    std::vector<int64_t> row_ids(rows ? shape[rows->axis] : 1);
    const size_t step =
        BlocksBefore(shape, shape.size()) / BlocksBefore(shape, rows ? rows->axis + 1 : 0);

    SpreadIds ids(range);
    const absl::Time end = MonotonicNow() + (selects_ ? kLongestSweep : absl::ZeroDuration());
    int64_t tried = 0;
    do {
      for (int64_t& id : row_ids) {
        id = ids.Next();
        if (id == pad) id = ids.Next();
      }
      if (!Try(WithIds(input, [&](size_t i) { return row_ids[i / step % row_ids.size()]; }),
               /*ties=*/selects_)) {
        break;
      }
      tried += std::ssize(row_ids);
    } while (tried < ids.count() && !differences_.FoundPlainly() && MonotonicNow() < end);
    return std::min(tried, ids.count());
  }

  std::optional<ValidInputs> WithIds(size_t input, absl::FunctionRef<int64_t(size_t)> id) {
    std::optional<ValidInputs> inputs = Usual();
    if (!inputs) return inputs;
    Tensor& ids = inputs->tensors[input];
    ids = Tensor::Generate(ids.dtype, ids.shape,
                           [&](size_t i) { return static_cast<double>(id(i)); });
    return inputs;
  }

  // Doubles an id until the model fails, and then closes in on the end of its table. Each failure
  // may cost a restart of the worker, so only a selection is worth it.
  Interval GuessRange(size_t input) {
    constexpr int kMostFailures = 4;
    const int64_t limit = std::min(kMostIdsGuessed, LimitsOf(signature_.inputs[input].dtype).max);
    int64_t good = 1;
    int64_t bad = limit + 1;
    for (int failures = 0; selects_ && failures < kMostFailures && good + 1 < bad;) {
      const int64_t id = failures == 0 ? std::min(2 * good, limit) : std::midpoint(good, bad);
      const bool ran = runs_.Run(WithIds(input, [&](size_t) { return id; })).has_value();
      (ran ? good : bad) = id;
      failures += ran ? 0 : 1;
    }
    // What takes any value is a mask or a hashed id, and a few thousand show enough of either.
    return {0, bad > limit ? std::min<int64_t>(good, 4096) : good};
  }

  const PaddedRuns& runs_;
  const Signature& signature_;
  Differences& differences_;
  const bool selects_;  // Or its source is missing.
  Dims dims_;
  int seed_ = 0;
  std::mt19937_64 random_;
};

}  // namespace

WinningPadProbes ProbeWinningPads(const PaddedRuns& runs, Differences& differences) {
  return WinningPadProber(runs, differences).TryAll();
}

}  // namespace aotiserve
