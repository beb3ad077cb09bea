#include "runtime/probing/probes.h"

#include <algorithm>

#include <absl/status/status_macros.h>
#include <absl/strings/str_cat.h>

#include "config/text.h"
#include "runtime/executor/torch_error.h"

namespace aotiserve {
namespace {

// The nearest allowed sizes to `first` for the first dim, which is usually the batch, and to
// `others` for the rest.
Dims Near(const Signature& signature, int64_t first, int64_t others) {
  Dims dims;
  for (const Dim& dim : signature.dims) {
    dims.push_back(std::clamp(dims.empty() ? first : others, dim.bounds.min, dim.bounds.max));
  }
  return dims;
}

// A size for dim `i` that is well away from the base's.
int64_t Far(const Signature& signature, const Dims& base, size_t i) {
  return std::min(std::max<int64_t>(i == 0 ? 8 : 67, 2 * base[i] + 1),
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
      RETURN_IF_ERROR(WithContext("it fails on the `sample`",
                                  TryValues(target_.sample->dims, ProbeValues::kSample)));
    }
    absl::Status first_failure;
    for (const Dims& dims : {Near(signature_, 3, 8), Near(signature_, 4, 32)}) {
      const Dims base = results_.observations.empty() ? dims : results_.inputs.dims;
      for (const ProbeValues values :
           {ProbeValues::kOnes, ProbeValues::kUniform, ProbeValues::kZeros}) {
        first_failure.Update(TryValues(base, values));
      }
      if (!results_.observations.empty() || signature_.dims.empty()) break;
    }
    if (results_.observations.empty()) {
      return absl::FailedPreconditionError(absl::StrCat(
          "it fails on inputs of ones, random values and zeros (", first_failure.message(),
          "). If it needs real data, save one request with numpy.savez and add `sample: FILE.npz` ",
          "to its manifest entry"));
    }
    Repeat();
    VarySizes();
    return std::move(results_);
  }

 private:
  absl::Status TryValues(const Dims& dims, ProbeValues values) {
    ASSIGN_OR_RETURN(ValidInputs inputs, target_.MakeInputs(signature_, dims, values));
    ASSIGN_OR_RETURN(Outputs outputs, target_.run(signature_, inputs));
    // After every run, since the crash of a later one would undo what this one wrote.
    const absl::StatusOr<std::string> weights = target_.digest_weights();
    results_.writes_weights |= weights_.ok() && weights.ok() && *weights != *weights_;
    if (!HasOnlyNaNs(outputs)) results_.good_values.push_back(values);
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

  // One failed run proves nothing. It may have restarted the worker and reset the model's state,
  // though, so two good runs in a row must follow it.
  void Repeat() {
    const Outputs& first = results_.observations[0].outputs;
    int needed = 1;
    for (int attempts = 0; needed > 0 && attempts < 5; ++attempts) {
      const absl::StatusOr<Outputs> again = target_.run(signature_, results_.inputs);
      needed = again.ok() ? needed - 1 : 2;
      results_.noisy |= again.ok() && !SameOutputs(first, *again, Tolerance::kNone);
      results_.unrepeatable |= again.ok() && !SameOutputs(first, *again, target_.tolerance);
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
      for (const int64_t size : {Far(signature_, base, i), next[i], bounds.min}) {
        Dims dims = base;
        dims[i] = size;
        if (Observe(dims)) break;
      }
    }
    Observe(next);
    Observe(Near(signature_, 2, 3));
  }

  const Signature& signature_;
  const ProbeTarget& target_;
  const absl::StatusOr<std::string> weights_;
  ProbeResults results_;
};

bool Overreads(const Signature& signature, const ProbedModel& model, int dim, int64_t size) {
  Dims dims = model.results.inputs.dims;
  dims[dim] = size;
  const auto run = [&] { return model.target.RunAt(signature, dims, model.results.values); };
  const absl::StatusOr<Outputs> first = run();
  const absl::StatusOr<Outputs> second = first.ok() ? run() : first;
  return second.ok() && !SameOutputs(*first, *second, model.target.tolerance);
}

}  // namespace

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

absl::Status ProbeBounds(const Signature& signature, const ProbedModel& model) {
  for (size_t i = 0; i < signature.dims.size(); ++i) {
    const Dim& dim = signature.dims[i];
    // The library's own check refuses a size of 1, which it runs correctly.
    for (const int64_t size : {std::max<int64_t>(dim.bounds.min, 2), dim.bounds.max}) {
      Dims dims = model.results.inputs.dims;
      dims[i] = size;
      const absl::Status ran = model.target.RunAt(signature, dims, model.results.values).status();
      if (size == 1 || !RefusesSize(ran.message())) continue;
      return absl::InvalidArgumentError(absl::StrCat(Quote(dim.name), " is ", dim.bounds.ToString(),
                                                     " in the manifest, but at ", size, " ",
                                                     ran.message()));
    }
  }
  return absl::OkStatus();
}

}  // namespace aotiserve
