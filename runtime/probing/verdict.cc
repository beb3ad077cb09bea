#include "runtime/probing/verdict.h"

#include <algorithm>

#include <absl/status/status_macros.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>

#include "config/text.h"
#include "runtime/probing/merging.h"
#include "runtime/probing/padding.h"
#include "runtime/probing/remedies.h"
#include "runtime/probing/row_choices.h"
#include "runtime/probing/size_limits.h"
#include "runtime/signature/widen.h"

namespace aotiserve {
namespace {

constexpr int64_t kBatchSizeWhereUnbounded = 64;

int64_t MostRows(const BatchingConfig& config, Interval bounds) {
  const int64_t usual =
      bounds.max == INT64_MAX ? std::max(kBatchSizeWhereUnbounded, bounds.min) : bounds.max;
  return std::min(config.max_batch_size.value_or(usual), bounds.max);
}

void RefuseSizeOne(int dim, Signature& signature) {
  signature.dims[dim].bounds.min = 2;
  signature.dims[dim].bounds_source = Source::kProbe;
  signature.warnings.push_back(absl::StrCat("it reads past a row when ",
                                            Quote(signature.dims[dim].name),
                                            " is 1, so it never runs at that size"));
}

// One way to serve a model, as far as it has been decided.
struct Plan {
  ProbedModel model;
  Signature signature;
  Ties ties;
  std::optional<std::string> overread;
  Finding merging;
  int64_t max_batch_size = 1;
  std::vector<std::string> padding;  // A finding for each length.
};

// Adds the outputs to `signature`, and takes away the sizes that give wrong results.
absl::StatusOr<Plan> DecideWhatRuns(const Signature& inputs, const Ties& ties, ProbedModel model) {
  std::optional<Signature> signature = ties.Apply(inputs);
  if (!signature) return absl::FailedPreconditionError("its inputs have no batch size in common");
  ASSIGN_OR_RETURN(model.results, Probe(*signature, model.target));
  ASSIGN_OR_RETURN(signature->outputs, InferOutputs(*signature, model.results.observations,
                                                    model.DependsOnData(), model.config.outputs));
  Plan plan = {model, *signature, ties};
  if (model.WhyUnrepeatable()) return plan;
  plan.overread = FindOverread(*signature, model);
  for (int dim = 0; !plan.overread && dim < std::ssize(signature->dims); ++dim) {
    if (OverreadsAtSizeOne(plan.signature, model, dim)) RefuseSizeOne(dim, plan.signature);
  }
  return plan;
}

// The same, and if the model reads past its inputs at some sizes, `inputs` gains the conditions
// that rule those out.
absl::StatusOr<Plan> DecideWhatRunsAlone(Signature& inputs, const ProbedModel& model) {
  ASSIGN_OR_RETURN(Plan plan, DecideWhatRuns(inputs, Ties(inputs), model));
  const ProbeResults& results = plan.model.results;
  const bool may_overread = results.unrepeatable && !results.writes_weights &&
                            !model.wrapper.random && inputs.dims.size() > 1;
  if (!plan.overread && !may_overread) return plan;
  const std::vector<SizeCondition> limits = FindSizeLimits(plan.signature, plan.model);
  inputs.conditions.insert(inputs.conditions.end(), limits.begin(), limits.end());
  absl::StatusOr<Plan> limited =
      limits.empty() ? plan : DecideWhatRuns(inputs, Ties(inputs), model);
  if (const std::optional<std::string> overread = limited.ok() ? limited->overread : std::nullopt) {
    return absl::FailedPreconditionError(absl::StrCat(
        *overread,
        "; rule such sizes out with `shape` or `dims`, or export it with aotiserve.export"));
  }
  return limited;
}

// What rules out rows of any kind.
std::optional<Finding> FindBlocker(const Plan& plan) {
  const ProbedModel& model = plan.model;
  if (const std::optional<std::string> state = model.WhyUnrepeatable()) {
    return {{false, *state + ", so it serves one request at a time",
             model.KeepsState() ? "" : AskForEvalMode()}};
  }
  if (plan.signature.inputs.size() == 0) return {{false, "it takes no tensor"}};
  if (!model.config.batching.enabled) return {{false, "batching is turned off"}};
  if (model.DependsOnData()) return {{false, "a size or a check in it depends on the data"}};
  return std::nullopt;
}

// Why the rows that the plan's signature has been given need no probe.
std::optional<Finding> RuleOut(const Plan& plan) {
  const Signature& signature = plan.signature;
  const ModelConfig& config = plan.model.config;
  const size_t index = signature.RowsDim().value();
  const Dim& rows = signature.dims[index];
  if (plan.overread) return {{false, *plan.overread}};
  for (int dim = 0; dim < std::ssize(signature.dims); ++dim) {
    if (signature.dims[dim].role == Dim::Role::kExact) continue;
    if (const auto condition = signature.ConditionOn(dim)) return {{false, *condition}};
  }
  if (std::optional<Finding> misfit = FindMisfit(signature)) return misfit;
  // Splitting gains nothing where any number of rows can run.
  if (!signature.Merges() && rows.bounds.max == INT64_MAX && !config.batching.max_batch_size) {
    return WhyOnlySplit(signature);
  }
  const bool is_first = signature.AxisName(static_cast<int>(index)).ends_with(".0");
  if (Signature padded = signature; !is_first && !MakePaddedDims(config.dims, padded).ok()) {
    return {{false, absl::StrCat(Quote(rows.name), " is a length to pad")}};
  }
  return std::nullopt;
}

// Gives the plan's signature rows along `dim`, or along its static batch. False if no probe ran.
bool TryRows(std::optional<int> dim, Plan& plan) {
  const ProbedModel& model = plan.model;
  Signature& signature = plan.signature;
  const int rows =
      dim ? plan.ties.Tied(*dim) : MakeStaticBatchDim(model.config.dims, signature).value();
  MakeRows(rows, model.wrapper.convolves, signature);
  const Interval bounds = signature.dims[rows].bounds;
  if (const std::optional<Finding> misfit = RuleOut(plan)) {
    plan.merging = *misfit;
    return false;
  }

  plan.max_batch_size = MostRows(model.config.batching, bounds);
  plan.merging = ProbeRows(signature, model, plan.max_batch_size);
  if (plan.merging.passed && model.target.mixes_rows(signature)) {
    plan.merging = {false, "it computes a value from the whole batch, and that can change any row"};
  }
  if (!plan.merging.passed && !signature.Merges()) {
    plan.merging.reason =
        absl::StrCat(WhyOnlySplit(signature).reason, ", and ", plan.merging.reason);
  }
  for (int other = 0; plan.merging.passed && other < std::ssize(signature.dims); ++other) {
    const bool is_length = signature.dims[other].role == Dim::Role::kExact;
    if (is_length && RowsLeakAtSizeOne(signature, model, other)) RefuseSizeOne(other, signature);
  }
  if (model.config.batching.max_batch_size > plan.max_batch_size) {
    signature.warnings.push_back(
        absl::StrCat("max_batch_size is ", *model.config.batching.max_batch_size,
                     ", but the model takes ", plan.max_batch_size, " rows at most"));
  }
  return true;
}

// The first choice of rows that passes its probes, or else `plain` with the best reason.
Plan DecideRows(const Signature& inputs, Plan plain) {
  if (const std::optional<Finding> blocker = FindBlocker(plain)) {
    plain.merging = *blocker;
    return plain;
  }
  std::optional<Finding> refusal;
  bool was_probed = false;
  for (const RowChoice& choice :
       ListRowChoices(plain.signature, TieLengths(plain.signature, plain.model))) {
    absl::StatusOr<Plan> plan =
        choice.ties.empty() ? plain : DecideWhatRuns(inputs, choice.ties, plain.model);
    if (!plan.ok() || FindBlocker(*plan)) continue;
    const bool probed = TryRows(choice.dim, *plan);
    if (plan->merging.passed) return *std::move(plan);
    if (!refusal || (probed && !was_probed)) refusal = plan->merging;
    was_probed |= probed;
  }
  plain.merging =
      refusal.value_or(Finding{false, "it was exported without a batch", AskForDynamicBatch()});
  if (const std::string offsets = AskForOffsets(plain.signature); !offsets.empty()) {
    plain.merging.remedy = offsets;
  } else if (!was_probed && plain.signature.dims.empty()) {
    plain.merging.remedy = AskForDynamicBatch();
  }
  return plain;
}

// Pads the lengths that the manifest asks for, or none if one of them is in doubt.
absl::Status DecidePadding(Plan& plan) {
  const ProbedModel& model = plan.model;
  Signature signature = plan.signature;
  ASSIGN_OR_RETURN(const std::vector<int> lengths, MakePaddedDims(model.config.dims, signature));
  for (const int index : lengths) {
    Dim dim = signature.dims[index];
    Widen(Dim::Role::kPadded, model.wrapper.convolves, dim);
    // A request that runs alone is padded only up to a size that was compiled.
    if (!signature.Merges() && dim.step == 1 && dim.widened == dim.bounds) continue;
    if (model.WhyUnrepeatable()) {
      return absl::FailedPreconditionError(
          "its padding cannot be tested, since its results vary; remove `pad`");
    }
    signature.dims[index] = dim;
    const std::optional<std::string> condition = signature.ConditionOn(index);
    ASSIGN_OR_RETURN(const Finding finding,
                     condition ? absl::StatusOr<Finding>(Finding{false, *condition, "Remove `pad`"})
                               : ProbePadding(signature, index, model));
    if (!finding.passed) {
      plan.padding.clear();
      plan.signature.warnings.push_back(
          absl::StrCat("nothing is padded, since ", finding.reason, ". ", finding.remedy));
      return absl::OkStatus();
    }
    plan.padding.push_back(absl::StrCat(Quote(dim.name), " is padded: ", finding.reason));
  }
  plan.signature = std::move(signature);
  return absl::OkStatus();
}

std::string DescribePadding(const Plan& plan) {
  if (!plan.padding.empty() || !plan.signature.Merges()) return absl::StrJoin(plan.padding, "; ");
  std::vector<std::string> names;
  for (const Dim& dim : plan.signature.dims) {
    if (dim.role == Dim::Role::kExact) names.push_back(Quote(dim.name));
  }
  if (names.empty()) return "";
  return absl::StrCat("nothing is padded, so requests that differ in ",
                      absl::StrJoin(names, " or "), " run apart");
}

}  // namespace

absl::StatusOr<ProbeVerdict> ReachVerdict(const ModelConfig& config, const WrapperFacts* wrapper,
                                          Signature inputs, const ProbeTarget& target,
                                          ProbeDevice device) {
  const WrapperFacts no_facts;
  ASSIGN_OR_RETURN(
      const Plan plain,
      DecideWhatRunsAlone(inputs, {config, wrapper != nullptr ? *wrapper : no_facts, target}));
  if (wrapper == nullptr) {
    RETURN_IF_ERROR(ProbeBounds(inputs, plain.model));
  }
  RETURN_IF_ERROR(ProbeEmptyInputs(plain.signature, plain.model));
  if (plain.model.WhyUnrepeatable()) device.instances = 1;

  Plan plan = DecideRows(inputs, plain);
  const ProbedModel& model = plan.model;
  if (absl::Status padded = DecidePadding(plan); !padded.ok()) {
    // Release 0.2 ignored the pads of models with other kinds of rows, and its manifests must load.
    if (!plan.signature.RowsDim() || (plan.ties.empty() && plan.signature.LeadsWithRows())) {
      return padded;
    }
    plan.padding.clear();
    plan.signature.warnings.push_back(absl::StrCat("nothing is padded, since ", padded.message()));
  }
  if (config.package().audit.value_or(0) > 0 && !plan.signature.Merges()) {
    plan.signature.warnings.emplace_back("`audit` has no merged requests to check");
  }
  ASSIGN_OR_RETURN(PlannedWarmUp warm,
                   PlanWarmUp(plan.signature, plan.max_batch_size, model, device));

  ProbeVerdict verdict = {
      .compiled = plain.signature,
      .batched = warm.signature,
      .accepted = plan.ties.Undo(warm.signature, plain.signature),
      .max_batch_size = plan.max_batch_size,
      .merging = plan.merging,
      .padding = DescribePadding(plan),
      .padding_hint = plan.signature.Merges() ? AskForPads(plan.signature, model.wrapper) : "",
      .repeatable = !model.WhyUnrepeatable(),
      .stateful = model.KeepsState(),
      .warm_up = std::move(warm.plan)};
  if (plan.merging.passed && !plan.signature.Merges()) {
    verdict.splitting = verdict.merging;
    verdict.merging = WhyOnlySplit(plan.signature);
  }
  for (const TensorSpec& spec : plan.signature.outputs) {
    verdict.typical_sizes.push_back(model.results.typical_sizes[spec.leaf]);
  }
  return verdict;
}

}  // namespace aotiserve
