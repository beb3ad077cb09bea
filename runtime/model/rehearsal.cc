#include "runtime/model/rehearsal.h"

#include <algorithm>

#include <absl/status/status_macros.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>
#include <absl/strings/strip.h>

#include "config/text.h"
#include "runtime/batching/gather.h"
#include "runtime/model/warm_up_sizes.h"

namespace aotiserve {
namespace {

// What a warm-up takes stays taken: pinned memory for a run's inputs and outputs, and a share of
// the GPU's free memory, which other models need too.
constexpr double kMostHostBytes = 256 << 20;
constexpr double kMostMemoryShare = 0.25;
// A size at which the model fails may cost a restart of the worker.
constexpr int kMostFailures = 3;

WarmUpInput Stage(const Signature& signature, const ValidInputs& request) {
  WarmUpInput staged = {LayOut(signature, RunDims(signature, std::array{&request}))};
  staged.bytes.resize(Extent(staged.layout));
  const auto reserve = [&](size_t) { return std::as_writable_bytes(std::span(staged.bytes)); };
  Gather(signature, std::array{&request}, reserve).IgnoreError();
  return staged;
}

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

class Rehearsal {
 public:
  Rehearsal(Executor& worker, Plan& plan)
      : worker_(worker), plan_(plan), signature_(plan.signature), warm_up_(plan.warm_up) {}

  // Keeps the sizes that run and fit. They are tried from the smallest up, so that the GPU's memory
  // is never asked for much more than is allowed.
  void TrySizes() {
    const std::vector<Dims> sizes = WarmUpSizes(signature_, plan_.limits.max_batch_size);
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
    } else if (IsTooBig(sizes.back())) {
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
    for (const Dims& dims : sizes) {
      const auto covers = [&](const Dims& other) { return Covers(other, dims); };
      if (std::ranges::none_of(fitting_, covers)) {
        RETURN_IF_ERROR(Try(dims));
      }
    }
    std::erase_if(sizes, [&](const Dims& dims) { return IsTooBig(dims); });
    if (sizes.empty()) return absl::FailedPreconditionError("each of their sizes is too big");
    std::vector<Dims> smallest_first = sizes;
    WarmUpPlan trial = {.inputs = warm_up_.inputs, .graphs = LargestFirst(sizes)};
    // With no input, a second run is as new as any can be.
    if (signature_.inputs.size() == 0) trial.inputs.resize(2);
    if (trial.inputs.size() < 2) {
      return absl::FailedPreconditionError("only one made-up input runs, and a check takes two");
    }
    ASSIGN_OR_RETURN(const WarmUpReport report, worker_.WarmUp(trial),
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
                     worker_.WarmUp({.inputs = {warm_up_.inputs[0]},
                                     .sizes = {LayOut(signature_, dims)},
                                     .restores_weights = warm_up_.restores_weights}),
                     WithContext("it fails at " + Describe(dims), _));
    const bool fits =
        report.warning.empty() && report.memory_share * plan_.instances <= kMostMemoryShare;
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

  Executor& worker_;
  const Plan& plan_;
  Signature& signature_;
  WarmUpPlan& warm_up_;
  std::vector<Dims> fitting_;
  std::vector<Dims> too_big_;
};

// A replay repeats the recorded kernels with the recorded arguments, and does nothing else.
std::optional<std::string_view> WhyNoGraphs(const Plan& plan, const Findings& findings) {
  const WrapperFacts wrapper = plan.package.wrapper.value_or(WrapperFacts());
  if (!plan.repeatable) return "it keeps state or draws random numbers";
  if (wrapper.data_dependent || findings.data_dependent) {
    return "a size or a branch in it depends on the data";
  }
  if (wrapper.works_on_cpu || !plan.package.library.cpu_inputs.empty()) {
    return "part of it runs on the CPU";
  }
  return std::nullopt;
}

// Other values may launch other kernels, and a graph is checked on values that it has not seen.
void AddOtherInputs(const ProbeInputs& inputs, const Findings& findings, Plan& plan) {
  const Dims dims = Rebind(plan.signature, findings.inputs).dims;
  std::vector<WarmUpInput>& all = plan.warm_up.inputs;
  for (const Fill fill : findings.good_fills) {
    const absl::StatusOr<ValidInputs> made = inputs.Make(dims, fill);
    if (!made.ok()) continue;
    WarmUpInput other = Stage(plan.signature, *made);
    if (std::ranges::count(all, other.bytes, &WarmUpInput::bytes) == 0) {
      all.push_back(std::move(other));
    }
  }
}

}  // namespace

absl::Status PlanWarmUp(const ModelConfig& config, const ProbeInputs& inputs,
                        const Findings& findings, Executor& worker, Plan& plan) {
  Rehearsal rehearsal(worker, plan);
  WarmUpInput first = Stage(plan.signature, Rebind(plan.signature, findings.inputs));
  if (plan.devices[0].kind == Device::Kind::kCpu) {
    if (plan.repeatable) plan.warm_up.inputs = {std::move(first)};
    if (config.cuda_graphs) rehearsal.Warn(kNoGraphs, "it was compiled for the CPU");
    return absl::OkStatus();
  }

  // Buffers can be put back afterwards. State inside a custom operator cannot.
  if (plan.stateful && (!findings.writes_weights || !config.op_libraries.empty())) {
    rehearsal.Warn(kNotWarm, "a run may change state that cannot be put back");
  } else {
    plan.warm_up = {.inputs = {std::move(first)}, .restores_weights = plan.stateful};
    AddOtherInputs(inputs, findings, plan);
    rehearsal.TrySizes();
  }
  if (!config.cuda_graphs) return absl::OkStatus();

  const absl::StatusOr<SizeLists> buckets =
      GraphBuckets(plan.signature, plan.limits.max_batch_size, *config.cuda_graphs);
  if (absl::IsInvalidArgument(buckets.status())) return buckets.status();
  if (const auto why = WhyNoGraphs(plan, findings)) {
    rehearsal.Warn(kNoGraphs, *why);
  } else if (const absl::Status tried =
                 buckets.ok() ? rehearsal.TryGraphs(*buckets) : buckets.status();
             !tried.ok()) {
    rehearsal.Warn(kNoGraphs, tried.message());
  }
  return absl::OkStatus();
}

}  // namespace aotiserve
