#include "runtime/probing/probes.h"

#include <algorithm>
#include <random>

#include <absl/status/status_macros.h>
#include <absl/strings/str_cat.h>

#include "config/text.h"
#include "runtime/base/clock.h"
#include "runtime/executor/torch_error.h"

namespace aotiserve {
namespace {

constexpr absl::Duration kSlowRun = absl::Milliseconds(300);
constexpr int kTriesToMeetConditions = 8192;

// The nearest allowed sizes to `first` for the first dim, which is usually the batch, and to
// `others` for the rest, or a little more where the conditions ask for that.
Dims Near(const Signature& signature, int64_t first, int64_t others) {
  Dims dims;
  for (const Dim& dim : signature.dims) {
    dims.push_back(std::clamp(dims.empty() ? first : others, dim.bounds.min, dim.bounds.max));
  }
  std::mt19937_64 random(0);  // NOLINT(bugprone-random-generator-seed): every load must agree.
  Dims moved = dims;
  for (int tries = 0; tries < kTriesToMeetConditions && !signature.Allows(moved); ++tries) {
    for (size_t i = 0; i < dims.size(); ++i) {
      const auto step = static_cast<int64_t>(random() % (2 + tries / 32));
      moved[i] = std::min(dims[i] + step, signature.dims[i].bounds.max);
    }
  }
  return moved;
}

// A size for dim `i` that is well away from the base's.
int64_t Far(const Signature& signature, const Dims& base, size_t i) {
  return std::min(std::max<int64_t>(i == 0 ? 9 : 67, 2 * base[i] + 1),
                  signature.dims[i].bounds.max);
}

bool AllPairs(const Outputs& a, const Outputs& b, auto agree) {
  return std::ranges::equal(a, b, [&](const auto& x, const auto& y) {
    return x && y ? agree(*x, *y) : x.has_value() == y.has_value();
  });
}

bool SameOutputs(const Outputs& a, const Outputs& b, Tolerance tolerance) {
  return AllPairs(a, b, [&](const Tensor& x, const Tensor& y) { return Same(x, y, tolerance); });
}

class Prober {
 public:
  Prober(const Signature& signature, const ProbeTarget& target)
      : signature_(signature), target_(target), weights_(target.digest_weights()) {}

  absl::StatusOr<ProbeResults> Probe() && {
    if (target_.sample) {
      // At its own sizes: a real input may be valid only as a whole.
      ASSIGN_OR_RETURN(const Dims dims, BindDims(signature_, target_.sample->tensors));
      RETURN_IF_ERROR(
          WithContext("it fails on the `sample`", TryValues(dims, ProbeValues::kSample)));
    }
    absl::Status first_failure;
    for (const Dims& dims : {Near(signature_, 3, 8), Near(signature_, 4, 32)}) {
      const Dims base = results_.observations.empty() ? dims : results_.inputs.dims;
      for (const ProbeValues values :
           {ProbeValues::kOnes, ProbeValues::kUniform, ProbeValues::kZeros}) {
        if (!results_.slow) first_failure.Update(TryValues(base, values));
      }
      if (!results_.observations.empty() || signature_.dims.empty()) break;
    }
    if (results_.observations.empty()) {
      return absl::FailedPreconditionError(absl::StrCat(
          "it fails on inputs of ones, random values and zeros (", first_failure.message(),
          "). If it needs real data, save one request with numpy.savez and add `sample: FILE.npz` ",
          "to its manifest entry"));
    }
    results_.typical_sizes.resize(results_.observations[0].outputs.size());
    Repeat({results_.inputs, results_.observations[0].outputs});
    // Kernels that add with atomics are steady on equal values, and on others differ only at times.
    for (int i = 0; results_.random && !results_.noisy && i < (results_.slow ? 1 : 3); ++i) {
      Repeat(*results_.random);
    }
    VarySizes();
    return std::move(results_);
  }

 private:
  absl::Status TryValues(const Dims& dims, ProbeValues values) {
    ASSIGN_OR_RETURN(ValidInputs inputs, target_.MakeInputs(signature_, dims, values));
    const absl::Time start = MonotonicNow();
    ASSIGN_OR_RETURN(Outputs outputs, target_.run(signature_, inputs));
    quickest_ = std::min(quickest_, MonotonicNow() - start);
    // After every run, since the crash of a later one would undo what this one wrote.
    const absl::StatusOr<std::string> weights = target_.digest_weights();
    results_.writes_weights |= weights_.ok() && weights.ok() && *weights != *weights_;
    if (!HasOnlyNaNs(outputs)) NoteGoodRun(values, {inputs, outputs});
    if (!results_.observations.empty()) {
      const Outputs& first = results_.observations[0].outputs;
      results_.data_dependent |= !AllPairs(
          first, outputs, [](const Tensor& x, const Tensor& y) { return x.shape == y.shape; });
      if (!HasOnlyNaNs(first) || HasOnlyNaNs(outputs)) return absl::OkStatus();
    }
    results_.values = values;
    results_.inputs = std::move(inputs);
    results_.observations = {{dims, std::move(outputs)}};
    return absl::OkStatus();
  }

  void NoteGoodRun(ProbeValues values, const Example& run) {
    results_.good_values.push_back(values);
    results_.slow = results_.good_values.size() > 1 && quickest_ > kSlowRun;  // The first is cold.
    if (values == ProbeValues::kUniform) results_.random = run;
    results_.typical_sizes.resize(run.outputs.size());
    for (size_t leaf = 0; leaf < run.outputs.size(); ++leaf) {
      const double size = TypicalSize(run.outputs[leaf].value_or(Tensor()));
      double& least = results_.typical_sizes[leaf];
      if (least == 0 || (size > 0 && size < least)) least = size;
    }
  }

  // One failed run proves nothing. It may have restarted the worker and reset the model's state,
  // though, so two good runs in a row must follow it.
  void Repeat(const Example& run) {
    int needed = 1;
    for (int attempts = 0; needed > 0 && attempts < 5; ++attempts) {
      const absl::StatusOr<Outputs> again = target_.run(signature_, run.inputs);
      needed = again.ok() ? needed - 1 : 2;
      results_.noisy |= again.ok() && !SameOutputs(run.outputs, *again, kBitForBit);
      results_.unrepeatable |= again.ok() && !SameOutputs(run.outputs, *again, target_.tolerance);
    }
    results_.unrepeatable |= needed > 0;  // It keeps failing on inputs that it once took.
  }

  bool Observe(const Dims& dims) {
    if (std::ranges::count(results_.observations, dims, &Observation::dims) > 0) return false;
    absl::StatusOr<Outputs> outputs = target_.RunAt(signature_, dims, results_.values);
    if (!outputs.ok()) return false;
    results_.observations.push_back({dims, *std::move(outputs)});
    return true;
  }

  // Each dim alone, and far enough to show a stride or a slice. Then all together, which checks the
  // formulas that those runs suggest.
  void VarySizes() {
    const Dims base = results_.inputs.dims;
    Dims next = base;
    for (size_t i = 0; i < base.size(); ++i) {
      const Interval bounds = signature_.dims[i].bounds;
      next[i] = base[i] < bounds.max ? base[i] + 1 : std::max(base[i] - 1, bounds.min);
      const bool is_batch = signature_.AxisName(static_cast<int>(i)).ends_with(".0");
      const int64_t far = results_.slow && is_batch ? bounds.min : Far(signature_, base, i);
      const auto observe_at = [&](int64_t size) {
        Dims dims = base;
        dims[i] = size;
        return bounds.Contains(size) && Observe(dims);
      };
      if (observe_at(far) || observe_at(next[i]) || observe_at(bounds.min)) continue;
      // A condition may ask for a multiple, or for less.
      for (int64_t step = 2; !signature_.conditions.empty() && step <= base[i]; ++step) {
        if (observe_at(base[i] + step) || observe_at(base[i] - step + 1)) break;
      }
    }
    Observe(next);
    if (!results_.slow) Observe(Near(signature_, 2, 3));
  }

  const Signature& signature_;
  const ProbeTarget& target_;
  const absl::StatusOr<std::string> weights_;
  ProbeResults results_;
  absl::Duration quickest_ = absl::InfiniteDuration();
};

bool Overreads(const Signature& signature, const ProbedModel& model, int dim, int64_t size) {
  Dims dims = model.results.inputs.dims;
  dims[dim] = size;
  return absl::IsDataLoss(RunTwice(signature, model, dims));
}

}  // namespace

absl::Status RunTwice(const Signature& signature, const ProbedModel& model, const Dims& dims) {
  const auto run = [&] { return model.target.RunAt(signature, dims, model.results.values); };
  ASSIGN_OR_RETURN(const Outputs first, run(), WithContext("it fails", _));
  ASSIGN_OR_RETURN(const Outputs second, run(), WithContext("it fails", _));
  if (model.WhyUnrepeatable() || SameOutputs(first, second, model.target.tolerance)) {
    return absl::OkStatus();
  }
  return absl::DataLossError("it reads past its inputs");
}

absl::StatusOr<ProbeResults> Probe(const Signature& signature, const ProbeTarget& target) {
  return Prober(signature, target).Probe();
}

std::optional<std::string> ProbedModel::WhyUnrepeatable() const {
  if (!wrapper.mutated_constant.empty()) {
    return absl::StrCat("it keeps state in ", Quote(wrapper.mutated_constant));
  }
  if (results.writes_weights) return "it keeps state in its buffers";
  if (wrapper.random) return "it draws random numbers";
  if (results.unrepeatable) return "two runs on one input gave different results";
  return std::nullopt;
}

bool ProbedModel::KeepsState() const {
  return !wrapper.mutated_constant.empty() || results.writes_weights ||
         (results.unrepeatable && !wrapper.random);
}

bool HasOnlyNaNs(const Outputs& outputs) {
  return std::ranges::any_of(outputs,
                             [](const auto& output) { return output && IsAllNaN(*output); });
}

std::optional<std::string> FindOverread(const Signature& signature, const ProbedModel& model) {
  for (int i = std::ssize(signature.dims) - 1; signature.dims.size() > 1 && i >= 0; --i) {
    const int64_t far = Far(signature, model.results.inputs.dims, i);
    if (!Overreads(signature, model, i, far)) continue;
    return absl::StrCat("it reads past its inputs when ", Quote(signature.dims[i].name), " is ",
                        far, " and other dims are small");
  }
  return std::nullopt;
}

bool OverreadsAtSizeOne(const Signature& signature, const ProbedModel& model, int dim) {
  return signature.dims[dim].bounds.Contains(1) && Overreads(signature, model, dim, 1);
}

absl::Status ProbeEmptyInputs(const Signature& signature, const ProbedModel& model) {
  const Dims& base = model.results.inputs.dims;
  Dims all_empty = base;
  for (size_t i = 0; i < base.size(); ++i) {
    if (signature.dims[i].may_be_empty) all_empty[i] = 0;
  }
  for (size_t i = 0; i < base.size(); ++i) {
    if (!signature.dims[i].may_be_empty) continue;
    Dims one_empty = base;
    one_empty[i] = 0;
    // A graph with no nodes can have no edges either.
    absl::Status ran = RunTwice(signature, model, one_empty);
    if (!ran.ok() && !absl::IsDataLoss(ran)) ran = RunTwice(signature, model, all_empty);
    if (ran.ok()) continue;
    return absl::FailedPreconditionError(
        absl::StrCat("`dims` allows 0 for ", Quote(signature.dims[i].name), ", but at that size ",
                     ran.message(), "; start its bounds at 1"));
  }
  return absl::OkStatus();
}

Ties TieLengths(const Signature& signature, const ProbedModel& model) {
  constexpr size_t kMostLengths = 6;  // A run that fails may cost a restart of the worker.
  std::vector<int> lengths;
  for (const TensorSpec& spec : signature.inputs) {
    for (size_t axis = 1; spec.pad && axis < spec.shape.size(); ++axis) {
      const std::optional<int> dim = spec.shape[axis].AsSymbol();
      if (dim && std::ranges::count(lengths, *dim) == 0) lengths.push_back(*dim);
    }
  }
  const auto can_grow = [&](std::initializer_list<int> together) {
    Dims dims = model.results.inputs.dims;
    for (const int dim : together) dims[dim] = Far(signature, model.results.inputs.dims, dim);
    return RunTwice(signature, model, dims).ok();
  };
  Ties ties(signature);
  if (lengths.size() < 2 || lengths.size() > kMostLengths) return ties;
  for (const int dim : lengths) {
    if (can_grow({dim})) continue;
    const auto other = std::ranges::find_if(
        lengths, [&](int length) { return length != dim && can_grow({dim, length}); });
    if (other != lengths.end()) ties.Add(dim, *other);
  }
  return ties;
}

absl::Status ProbeBounds(const Signature& signature, const ProbedModel& model) {
  for (size_t i = 0; i < signature.dims.size(); ++i) {
    const Dim& dim = signature.dims[i];
    // The library's own check refuses a size of 1, which it runs correctly.
    for (const int64_t size : {std::max<int64_t>(dim.bounds.min, 2), dim.bounds.max}) {
      Dims dims = model.results.inputs.dims;
      dims[i] = size;
      const absl::Status ran = model.target.RunAt(signature, dims, model.results.values).status();
      if (size == 1 || !RefusesSize(ran.message())) continue;
      return Invalid(Quote(dim.name), " is ", dim.bounds.ToString(), " in the manifest, but at ",
                     size, " ", ran.message());
    }
  }
  return absl::OkStatus();
}

}  // namespace aotiserve
