#include "runtime/model/probes.h"

#include <algorithm>

#include <absl/status/status_macros.h>
#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>

#include "config/text.h"

namespace aotiserve {
namespace {

using Dims = std::vector<int64_t>;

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

bool SameOutputs(const Outputs& a, const Outputs& b, Slack slack) {
  return AllPairs(a, b, [&](const Tensor& x, const Tensor& y) { return Same(x, y, slack); });
}

class Prober {
 public:
  Prober(const Signature& signature, const ProbeInputs& inputs, const ProbeTarget& target)
      : signature_(signature),
        inputs_(inputs),
        target_(target),
        weights_(target.digest_weights()) {}

  absl::StatusOr<Findings> Probe() && {
    if (inputs_.sample()) {
      // At its own sizes: a real input may be valid only as a whole.
      RETURN_IF_ERROR(
          WithContext("it fails on the `sample`", TryFill(inputs_.sample()->dims, Fill::kSample)));
    }
    absl::Status first_failure;
    for (const Dims& dims : {Near(signature_, 3, 8), Near(signature_, 4, 32)}) {
      const Dims base = findings_.observations.empty() ? dims : findings_.inputs.dims;
      for (const Fill fill : {Fill::kOnes, Fill::kUniform, Fill::kZeros}) {
        first_failure.Update(TryFill(base, fill));
      }
      if (!findings_.observations.empty() || signature_.dims.empty()) break;
    }
    if (findings_.observations.empty()) {
      return absl::FailedPreconditionError(absl::StrCat(
          "it fails on inputs of ones, random values and zeros (", first_failure.message(),
          "). If it needs real data, save one request with numpy.savez and add `sample: FILE.npz` ",
          "to its manifest entry"));
    }
    Repeat();
    VarySizes();
    return std::move(findings_);
  }

 private:
  absl::Status TryFill(const Dims& dims, Fill fill) {
    ASSIGN_OR_RETURN(ValidInputs inputs, inputs_.Make(dims, fill));
    ASSIGN_OR_RETURN(Outputs outputs, target_.run(inputs));
    // After every run, since the crash of a later one would undo what this one wrote.
    const absl::StatusOr<std::string> weights = target_.digest_weights();
    findings_.writes_weights |= weights_.ok() && weights.ok() && *weights != *weights_;
    if (!HasOnlyNaNs(outputs)) findings_.good_fills.push_back(fill);
    if (!findings_.observations.empty()) {
      const Outputs& first = findings_.observations[0].outputs;
      findings_.data_dependent |= !AllPairs(
          first, outputs, [](const Tensor& x, const Tensor& y) { return x.shape == y.shape; });
      if (!HasOnlyNaNs(first) || HasOnlyNaNs(outputs)) return absl::OkStatus();
    }
    findings_.fill = fill;
    findings_.inputs = std::move(inputs);
    findings_.observations = {{dims, std::move(outputs)}};
    return absl::OkStatus();
  }

  void Repeat() {
    const absl::StatusOr<Outputs> again = target_.run(findings_.inputs);
    const Outputs& first = findings_.observations[0].outputs;
    findings_.noisy = !again.ok() || !SameOutputs(first, *again, Slack::kNone);
    findings_.unrepeatable = !again.ok() || !SameOutputs(first, *again, target_.slack);
  }

  bool Observe(const Dims& dims) {
    if (std::ranges::count(findings_.observations, dims, &Observation::dims) > 0) return false;
    const absl::StatusOr<ValidInputs> inputs = inputs_.Make(dims, findings_.fill);
    absl::StatusOr<Outputs> outputs = inputs.ok() ? target_.run(*inputs) : inputs.status();
    if (!outputs.ok()) return false;
    findings_.observations.push_back({dims, *std::move(outputs)});
    return true;
  }

  // Each dim alone, and far enough to show a stride or a slice. Then all together, which checks the
  // formulas that those runs suggest.
  void VarySizes() {
    const Dims base = findings_.inputs.dims;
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
  const ProbeInputs& inputs_;
  const ProbeTarget& target_;
  const absl::StatusOr<std::string> weights_;
  Findings findings_;
};

}  // namespace

bool HasOnlyNaNs(const Outputs& outputs) {
  return std::ranges::any_of(outputs,
                             [](const auto& output) { return output && IsAllNaN(*output); });
}

absl::StatusOr<Findings> Probe(const Signature& signature, const ProbeInputs& inputs,
                               const ProbeTarget& target) {
  return Prober(signature, inputs, target).Probe();
}

std::optional<std::string> ProbeOverreads(const ProbeInputs& inputs, const ProbeTarget& target,
                                          const Findings& findings, Signature& signature) {
  const auto overreads = [&](size_t dim, int64_t size) {
    Dims dims = findings.inputs.dims;
    dims[dim] = size;
    const absl::StatusOr<ValidInputs> made = inputs.Make(dims, findings.fill);
    const absl::StatusOr<Outputs> first = made.ok() ? target.run(*made) : made.status();
    const absl::StatusOr<Outputs> second = first.ok() ? target.run(*made) : first.status();
    return second.ok() && !SameOutputs(*first, *second, target.slack);
  };
  std::optional<std::string> where;
  for (int i = 0; i < std::ssize(signature.dims); ++i) {
    const int64_t far = Far(signature, findings.inputs.dims, i);
    if (signature.dims.size() > 1 && overreads(i, far)) {
      where = absl::StrCat("it reads past its inputs when ", Quote(signature.dims[i].name), " is ",
                           far, " and other dims are small");
    }
  }
  for (int i = 0; !where && i < std::ssize(signature.dims); ++i) {
    if (signature.dims[i].bounds.Contains(1) && overreads(i, 1)) RefuseSizeOne(i, signature);
  }
  return where;
}

void RefuseSizeOne(int dim, Signature& signature) {
  signature.dims[dim].bounds.min = 2;
  signature.dims[dim].bounds_source = Source::kProbe;
  signature.warnings.push_back(absl::StrCat("it reads past a row when ",
                                            Quote(signature.dims[dim].name),
                                            " is 1, so it never runs at that size"));
}

absl::Status ProbeBounds(const Signature& signature, const ProbeInputs& inputs,
                         const ProbeTarget& target, const Findings& findings) {
  for (size_t i = 0; i < signature.dims.size(); ++i) {
    const Dim& dim = signature.dims[i];
    // The library's own check refuses a size of 1, which it runs correctly.
    for (const int64_t size : {std::max<int64_t>(dim.bounds.min, 2), dim.bounds.max}) {
      Dims dims = findings.inputs.dims;
      dims[i] = size;
      const absl::StatusOr<ValidInputs> made = inputs.Make(dims, findings.fill);
      const absl::Status status = made.ok() ? target.run(*made).status() : absl::OkStatus();
      if (size == 1 || !absl::StrContains(status.message(), "dim value")) continue;
      return absl::InvalidArgumentError(absl::StrCat(Quote(dim.name), " is ", dim.bounds.ToString(),
                                                     " in the manifest, but at ", size, " ",
                                                     status.message()));
    }
  }
  return absl::OkStatus();
}

}  // namespace aotiserve
