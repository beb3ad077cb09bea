#include "runtime/probing/warm_up_planner.h"

#include <algorithm>

#include <absl/status/status_macros.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>
#include <absl/strings/strip.h>

#include "config/text.h"
#include "runtime/batching/gather.h"
#include "runtime/executor/threads.h"
#include "runtime/probing/warm_up_sizes.h"

namespace aotiserve {
namespace {

// What a warm-up takes stays taken: pinned memory for a run's inputs and outputs, and a share of
// the GPU's free memory, which other models need too.
constexpr double kMostHostBytes = 256 << 20;
constexpr double kMostMemoryShare = 0.25;
// A size at which the model fails may cost a restart of the worker.
constexpr int kMostFailures = 3;

double HostBytes(const Signature& signature, const Dims& dims) {
  double bytes = 0;
  for (const TensorSpecs* specs : {&signature.inputs, &signature.outputs}) {
    for (const TensorSpec& spec : *specs) {
      auto size = static_cast<double>(SizeOf(spec.dtype));
      for (const int64_t axis : spec.ShapeAt(dims)) size *= std::abs(static_cast<double>(axis));
      bytes += size;
    }
  }
  return bytes;
}

bool Covers(const Dims& large, const Dims& small) {
  return std::ranges::equal(large, small, std::greater_equal());
}

class WarmUpPlanner {
 public:
  WarmUpPlanner(const ProbeDevice& device, int64_t max_tokens, PlannedWarmUp& planned)
      : device_(device),
        max_tokens_(max_tokens),
        signature_(planned.signature),
        warm_up_(planned.plan) {}

  // Keeps the sizes that run and fit. They are tried from the smallest up, so that the GPU's memory
  // is never asked for much more than is allowed.
  void TrySizes(int64_t max_batch_size) {
    std::vector<Dims> sizes =
        CutTo(max_tokens_, signature_, WarmUpSizes(signature_, max_batch_size));
    std::erase_if(sizes, [&](const Dims& dims) { return !signature_.Allows(dims); });
    int failures = 0;
    absl::Status first_failure;
    for (const Dims& dims : sizes) {
      const absl::Status tried = failures < kMostFailures ? Try(dims) : absl::OkStatus();
      failures += tried.ok() ? 0 : 1;
      first_failure.Update(tried);
    }
    warm_up_.sizes = LargestFirst(fitting_);

    const auto unbounded = std::ranges::find_if(signature_.dims, [](const Dim& dim) {
      return dim.role != Dim::Role::kRows && dim.bounds.max == INT64_MAX;
    });
    const std::string reach = absl::StrCat(
        ". ", fitting_.empty() ? "No size" : "Nothing larger than " + Describe(fitting_.front()),
        " was warmed up, so a larger request may be slow the first time");
    if (!first_failure.ok()) {
      Warn(kNotWarm, first_failure.message());
    } else if (std::ranges::any_of(sizes, [&](const Dims& dims) { return IsTooBig(dims); })) {
      Warn(kNotWarm, absl::StrCat("its largest shape is too big", reach,
                                  "; lower `max_batch_size` or narrow `dims` to rule that out"));
    } else if (unbounded != signature_.dims.end()) {
      Warn(kNotWarm, absl::StrCat(Quote(unbounded->name), " has no upper bound", reach,
                                  "; set a bound under `dims` to rule that out"));
    }
  }

  // Fails with the reason to have no graphs.
  absl::Status TryGraphs(const SizeLists& buckets) {
    std::vector<Dims> sizes = Combine(buckets);
    std::erase_if(sizes, [&](const Dims& dims) {
      return !signature_.Allows(dims) || !IsWithin(max_tokens_, signature_, dims);
    });
    for (const Dims& dims : sizes) {
      const auto covers = [&](const Dims& other) { return Covers(other, dims); };
      if (std::ranges::none_of(fitting_, covers)) {
        RETURN_IF_ERROR(Try(dims));
      }
    }
    std::erase_if(sizes, [&](const Dims& dims) { return IsTooBig(dims); });
    if (sizes.empty()) return absl::FailedPreconditionError("each of their sizes is too big");
    std::vector<Dims> smallest_first = sizes;
    WarmUpPlan trial = {
        .inputs = warm_up_.inputs, .graphs = LargestFirst(sizes), .noise = warm_up_.noise};
    // With no input, a second run is as new as any can be.
    if (signature_.inputs.size() == 0) trial.inputs.resize(2);
    if (trial.inputs.size() < 2) {
      return absl::FailedPreconditionError("only one made-up input runs, and a check takes two");
    }
    ASSIGN_OR_RETURN(const WarmUpReport report, device_.executor.WarmUp(trial).ToStatusOr(),
                     WithContext("it cannot be captured", _));
    if (!report.warning.empty()) {
      return absl::FailedPreconditionError(absl::StripPrefix(report.warning, kNoGraphs));
    }
    warm_up_.inputs = std::move(trial.inputs);
    warm_up_.graphs = std::move(trial.graphs);
    signature_.graph_sizes = std::move(smallest_first);
    return absl::OkStatus();
  }

  void Warn(std::string_view what, std::string_view why) {
    signature_.warnings.push_back(absl::StrCat(what, why));
  }

 private:
  // Runs the model at `dims`, and notes whether that fits. Fails if the model does.
  absl::Status Try(const Dims& dims) {
    if (IsTooBig(dims)) return absl::OkStatus();
    ASSIGN_OR_RETURN(const WarmUpReport report,
                     device_.executor
                         .WarmUp({.inputs = {warm_up_.inputs[0]},
                                  .sizes = {LayOut(signature_, dims)},
                                  .restores_weights = warm_up_.restores_weights})
                         .ToStatusOr(),
                     WithContext("it fails at " + Describe(dims), _));
    const bool fits =
        report.warning.empty() && report.memory_share * device_.instances <= kMostMemoryShare;
    (fits ? fitting_ : too_big_).push_back(dims);
    return absl::OkStatus();
  }

  bool IsTooBig(const Dims& dims) const {
    return HostBytes(signature_, dims) > kMostHostBytes ||
           std::ranges::any_of(too_big_, [&](const Dims& limit) { return Covers(dims, limit); });
  }

  // Sorts `sizes` too. Smaller runs then fit into the blocks of memory that the first has left.
  std::vector<Layout> LargestFirst(std::vector<Dims>& sizes) const {
    std::ranges::stable_sort(sizes, std::greater(),
                             [&](const Dims& dims) { return HostBytes(signature_, dims); });
    std::vector<Layout> layouts;
    layouts.reserve(sizes.size());
    for (const Dims& dims : sizes) layouts.push_back(LayOut(signature_, dims));
    return layouts;
  }

  // "batch 8, length 512"
  std::string Describe(const Dims& dims) const {
    std::vector<std::string> sizes;
    sizes.reserve(dims.size());
    for (size_t i = 0; i < dims.size(); ++i) {
      sizes.push_back(absl::StrCat(signature_.dims[i].name, " ", dims[i]));
    }
    return sizes.empty() ? "its only shape" : absl::StrJoin(sizes, ", ");
  }

  const ProbeDevice& device_;
  const int64_t max_tokens_;
  Signature& signature_;
  WarmUpPlan& warm_up_;
  std::vector<Dims> fitting_;
  std::vector<Dims> too_big_;
};

// A replay repeats the recorded kernels with the recorded arguments, and does nothing else.
std::optional<std::string_view> WhyNoGraphs(const ProbedModel& model) {
  if (model.WhyUnrepeatable()) return "it keeps state or draws random numbers";
  if (model.DependsOnData()) return "a size or a branch in it depends on the data";
  const auto holds_offsets = [](const TensorConfig& input) {
    return input.offsets_into.has_value();
  };
  if (std::ranges::any_of(model.config.inputs, holds_offsets)) return "it has a jagged input";
  if (model.wrapper.works_on_cpu ||
      std::ranges::any_of(model.wrapper.inputs, &CompiledInput::on_cpu)) {
    return "part of it runs on the CPU";
  }
  return std::nullopt;
}

// Other values may launch other kernels, and a graph is checked on values that it has not seen.
std::vector<WarmUpInput> VariedInputs(const Signature& signature, const ProbedModel& model) {
  const ValidInputs first = Rebind(signature, model.results.inputs);
  std::vector<WarmUpInput> all = {StageForWarmUp(signature, first, /*on_gpu=*/true)};
  for (const ProbeValues values : model.results.good_values) {
    const absl::StatusOr<ValidInputs> made = model.target.MakeInputs(signature, first.dims, values);
    if (!made.ok()) continue;
    WarmUpInput other = StageForWarmUp(signature, *made, /*on_gpu=*/true);
    if (std::ranges::count(all, other.bytes, &WarmUpInput::bytes) == 0) {
      all.push_back(std::move(other));
    }
  }
  return all;
}

}  // namespace

WarmUpInput StageForWarmUp(const Signature& signature, const ValidInputs& request, bool on_gpu) {
  WarmUpInput staged = {LayOut(signature, RunDims(signature, std::array{&request}))};
  staged.bytes.resize(Extent(staged.layout));
  const std::vector<StagedInput> inputs = Gather(signature, std::array{&request}, staged.layout,
                                                 std::as_writable_bytes(std::span(staged.bytes)));
  // These values will be repeated or cut to other sizes, and only offsets of 0 are valid at all.
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (signature.inputs[i].offsets_into && on_gpu) {
      std::ranges::fill(inputs[i].bytes, std::byte{0});
    }
  }
  return staged;
}

absl::StatusOr<PlannedWarmUp> PlanWarmUp(const Signature& signature, int64_t max_batch_size,
                                         const ProbedModel& model, const ProbeDevice& device) {
  const ModelConfig& config = model.config;
  PlannedWarmUp planned = {.signature = signature};
  WarmUpPlanner planner(device, MaxBatchTokens(config), planned);
  if (device.kind == Device::Kind::kCpu) {
    if (!model.WhyUnrepeatable()) {
      planned.plan.inputs = {
          StageForWarmUp(signature, Rebind(signature, model.results.inputs), /*on_gpu=*/false)};
    }
    if (config.package().cuda_graphs) planner.Warn(kNoGraphs, "it was compiled for the CPU");
    return planned;
  }

  // Buffers can be put back afterwards. State inside a custom operator cannot.
  if (model.KeepsState() &&
      (!model.results.writes_weights || !config.package().op_libraries.empty())) {
    planner.Warn(kNotWarm, "a run may change state that cannot be put back");
  } else {
    planned.plan = {.inputs = VariedInputs(signature, model),
                    .restores_weights = model.KeepsState()};
    if (model.results.noisy) planned.plan.noise = model.target.tolerance.computes_in;
    planner.TrySizes(max_batch_size);
  }
  if (!config.package().cuda_graphs) return planned;

  const auto buckets = GraphBuckets(signature, max_batch_size, *config.package().cuda_graphs);
  if (absl::IsInvalidArgument(buckets.status())) return buckets.status();
  if (const auto why = WhyNoGraphs(model)) {
    planner.Warn(kNoGraphs, *why);
  } else if (const absl::Status tried =
                 buckets.ok() ? planner.TryGraphs(*buckets) : buckets.status();
             !tried.ok()) {
    planner.Warn(kNoGraphs, tried.message());
  }
  return planned;
}

}  // namespace aotiserve
