#include "runtime/probing/verdict.h"

#include <absl/status/status_macros.h>
#include <absl/strings/str_cat.h>

#include "config/text.h"
#include "runtime/probing/merging.h"
#include "runtime/probing/padding.h"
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

void RefuseSizeOne(int dim, Signature& signature) {
  signature.dims[dim].bounds.min = 2;
  signature.dims[dim].bounds_source = Source::kProbe;
  signature.warnings.push_back(absl::StrCat("it reads past a row when ",
                                            Quote(signature.dims[dim].name),
                                            " is 1, so it never runs at that size"));
}

// What one stage has decided.
struct Decision {
  Signature signature;
  MergeBlocker blocker;
  int64_t max_batch_size = 1;
};

// Adds the outputs to `signature`, and takes away the sizes that give wrong results.
absl::StatusOr<Decision> DecideWhatRuns(Signature signature, const ProbedModel& model) {
  ASSIGN_OR_RETURN(signature.outputs, InferOutputs(signature, model.results.observations,
                                                   model.DependsOnData(), model.config.outputs));
  if (const MergeBlocker state = model.WhyUnrepeatable()) {
    return Decision{signature, *state + ", so it serves one request at a time"};
  }
  if (const MergeBlocker overread = FindOverread(signature, model)) {
    signature.warnings.push_back(*overread +
                                 ", and such a request gets a meaningless reply; rule "
                                 "those sizes out with `shape` or `dims`");
    return Decision{signature, overread};
  }
  for (int dim = 0; dim < std::ssize(signature.dims); ++dim) {
    if (OverreadsAtSizeOne(signature, model, dim)) RefuseSizeOne(dim, signature);
  }
  return Decision{signature};
}

// Gives the signature a dim of rows, unless something blocks merging.
Decision DecideMerging(const Decision& runs, const ProbedModel& model) {
  const BatchingConfig& batching = model.config.batching;
  if (runs.blocker) return runs;
  if (!batching.enabled) return {runs.signature, "the manifest turns batching off"};
  if (model.DependsOnData()) return {runs.signature, "a size or a check in it depends on the data"};

  Signature signature = runs.signature;
  const std::optional<int> batch = MakeBatchDim(model.config.dims, signature);
  if (MergeBlocker found = FindBlockerInShapes(signature, batch)) return {runs.signature, found};
  const int64_t most_rows = MostRows(batching, signature.dims[*batch].bounds);
  const RowProbes probes = {signature, *batch, model.target, model.results};
  if (MergeBlocker found = FindBlockerByProbes(probes, most_rows)) return {runs.signature, found};

  for (int dim = 0; dim < std::ssize(signature.dims); ++dim) {
    if (dim != batch && RowsLeakAtSizeOne(probes, dim)) RefuseSizeOne(dim, signature);
  }
  Widen(Dim::Role::kRows, model.wrapper.convolves, signature.dims[*batch]);
  if (batching.max_batch_size > most_rows) {
    signature.warnings.push_back(absl::StrCat("max_batch_size is ", *batching.max_batch_size,
                                              ", but the model takes ", most_rows,
                                              " rows at most"));
  }
  return {signature, std::nullopt, most_rows};
}

// Marks the dims that the manifest pads. Fails if padding is needed and may change a result.
absl::StatusOr<Signature> DecidePadding(Signature signature, const ProbedModel& model) {
  ASSIGN_OR_RETURN(const std::vector<int> padded, MakePaddedDims(model.config.dims, signature));
  const Dims base = Rebind(signature, model.results.inputs).dims;
  for (const int index : padded) {
    Dim dim = signature.dims[index];
    Widen(Dim::Role::kPadded, model.wrapper.convolves, dim);
    // A request that runs alone is padded only up to a size that was compiled.
    if (!signature.RowsDim() && dim.step == 1 && dim.Accepted() == dim.bounds) continue;
    if (model.WhyUnrepeatable()) {
      return absl::FailedPreconditionError(
          "its padding cannot be verified, since its results vary; remove `pad`");
    }
    ASSIGN_OR_RETURN(signature, ProbePadding(signature, index, model.target, base));
    signature.dims[index] = dim;
  }
  return signature;
}

}  // namespace

absl::StatusOr<ProbeVerdict> ReachVerdict(const ModelConfig& config, const WrapperFacts* wrapper,
                                          const Signature& inputs, const ProbeTarget& target,
                                          ProbeDevice device) {
  const WrapperFacts no_facts;
  ASSIGN_OR_RETURN(const ProbeResults results, Probe(inputs, target));
  const ProbedModel model = {config, wrapper != nullptr ? *wrapper : no_facts, target, results};
  if (wrapper == nullptr) {
    RETURN_IF_ERROR(ProbeBounds(inputs, model));
  }
  if (model.WhyUnrepeatable()) device.instances = 1;

  ASSIGN_OR_RETURN(const Decision runs, DecideWhatRuns(inputs, model));
  const Decision merged = DecideMerging(runs, model);
  ASSIGN_OR_RETURN(const Signature padded, DecidePadding(merged.signature, model));
  ASSIGN_OR_RETURN(PlannedWarmUp warm, PlanWarmUp(padded, merged.max_batch_size, model, device));
  return ProbeVerdict{
      .compiled = runs.signature,
      .accepted = std::move(warm.signature),
      .max_batch_size = merged.max_batch_size,
      .merging_reason = merged.blocker.value_or("in every probe, a row's result was its own"),
      .padding_hint = merged.blocker ? "" : PaddingHint(padded),
      .repeatable = !model.WhyUnrepeatable(),
      .stateful = model.KeepsState(),
      .warm_up = std::move(warm.plan)};
}

}  // namespace aotiserve
