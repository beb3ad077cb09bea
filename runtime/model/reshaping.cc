#include "runtime/model/reshaping.h"

#include <absl/status/status_macros.h>
#include <absl/strings/str_cat.h>

#include "config/text.h"
#include "runtime/model/padding_probes.h"
#include "runtime/model/veto.h"
#include "runtime/signature/widen.h"

namespace aotiserve {
namespace {

constexpr int64_t kBatchSizeWhereUnbounded = 64;

int64_t MostRows(const BatchingConfig& config, Interval bounds) {
  const int64_t usual =
      bounds.max == INT64_MAX ? std::max(kBatchSizeWhereUnbounded, bounds.min) : bounds.max;
  return std::min(config.max_batch_size.value_or(usual), bounds.max);
}

// Empty if no input has a length that could differ.
std::string PaddingHint(const Signature& signature) {
  std::string lines;
  for (const TensorSpec& spec : signature.inputs) {
    const auto is_exact = [&](int dim) { return signature.dims[dim].role == Dim::Role::kExact; };
    const auto has_exact = [&](const Formula& size) {
      return std::ranges::any_of(size.Symbols(), is_exact);
    };
    if (spec.pad || std::ranges::none_of(spec.shape, has_exact)) continue;
    absl::StrAppend(&lines, "\n      ", Quote(spec.name), ": {pad: 0}");
  }
  if (lines.empty()) return lines;
  return absl::StrCat(
      "requests of different shapes are running in separate batches. If the model ignores padding, "
      "add this to its manifest entry, and it is verified at load:\n    inputs:",
      lines);
}

}  // namespace

void PlanMerging(const ModelConfig& config, const ProbeInputs& inputs, const ProbeTarget& target,
                 const Findings& findings, std::optional<std::string> veto, Plan& plan) {
  Signature& signature = plan.signature;
  const Signature unmerged = signature;
  const std::optional<int> batch = MakeBatchDim(config.dims, signature);
  if (!veto) veto = VetoByShape(signature, batch);
  const int64_t most_rows = veto ? 1 : MostRows(config.batching, signature.dims[*batch].bounds);
  const RowProbes probes = {signature, batch.value_or(0), inputs, target, findings};
  if (!veto) veto = VetoByProbes(probes, most_rows);
  if (veto) {
    signature = unmerged;
    plan.merging_reason = *veto;
    return;
  }

  for (int dim = 0; dim < std::ssize(signature.dims); ++dim) {
    if (dim != batch && RowsLeakAtSizeOne(probes, dim)) RefuseSizeOne(dim, signature);
  }
  Widen(Dim::Role::kRows, plan.convolves(), signature.dims[*batch]);
  if (config.batching.max_batch_size > most_rows) {
    signature.warnings.push_back(absl::StrCat("max_batch_size is ", *config.batching.max_batch_size,
                                              ", but the model takes ", most_rows,
                                              " rows at most"));
  }
  plan.limits.max_batch_size = most_rows;
  plan.limits.max_delay = config.batching.max_delay;
  plan.merging_reason = "in every probe, a row's result was its own";
}

absl::Status PlanPadding(const ModelConfig& config, const ProbeInputs& inputs,
                         const ProbeTarget& target, const Findings& findings, Plan& plan) {
  Signature& signature = plan.signature;
  ASSIGN_OR_RETURN(const std::vector<int> padded, MakePaddedDims(config.dims, signature));
  const ValidInputs base = Rebind(signature, findings.inputs);
  for (const int index : padded) {
    Dim dim = signature.dims[index];
    Widen(Dim::Role::kPadded, plan.convolves(), dim);
    // A request that runs alone is padded only up to a size that was compiled.
    if (!signature.RowsDim() && dim.step == 1 && dim.Accepted() == dim.bounds) continue;
    if (!plan.repeatable) {
      return absl::FailedPreconditionError(
          "its padding cannot be verified, since its results vary; remove `pad`");
    }
    RETURN_IF_ERROR(VerifyPadding(index, inputs, target, base, signature));
    signature.dims[index] = dim;
  }
  if (signature.RowsDim()) plan.padding_hint = PaddingHint(signature);
  return absl::OkStatus();
}

}  // namespace aotiserve
