#include "runtime/serving/compiled/probe_worker.h"

#include <algorithm>

#include <absl/status/status_macros.h>
#include <absl/strings/str_cat.h>

#include "config/text.h"
#include "runtime/base/clock.h"
#include "runtime/batching/gather.h"
#include "runtime/package/data_flow.h"
#include "runtime/probing/variants.h"
#include "runtime/signature/inputs.h"

namespace aotiserve {
namespace {

constexpr absl::Duration kLeastTimeForAProbe = absl::Minutes(10);

// Leaves other bytes around each input in each run.
absl::StatusOr<Outputs> RunProbe(Executor& executor, const Signature& signature,
                                 const ValidInputs& request, ProbeCost& cost) {
  const absl::Time start = MonotonicNow();
  const std::array only = {&request};
  Layout layout = LayOut(signature, RunDims(signature, only));
  for (size_t i = 0; i < layout.size(); ++i) layout[i].offset += i * kProbeMargin;
  ASSIGN_OR_RETURN(const std::span<std::byte> staging,
                   executor.Reserve(Extent(layout) + 2 * kProbeMargin).ToStatusOr());
  std::ranges::fill(staging, static_cast<std::byte>(ProbeFiller(cost.runs++)));
  absl::StatusOr<Outputs> outputs =
      executor.Run(Gather(signature, only, layout, staging.subspan(kProbeMargin))).ToStatusOr();
  if (outputs.ok()) CopyBorrowed(*outputs);
  cost.time += MonotonicNow() - start;
  return outputs;
}

bool MixesRows(const Package& package, const Signature& signature) {
  if (!package.wrapper) return false;
  RowsInSource rows;
  for (size_t i = 0; i < signature.inputs.size(); ++i) {
    const std::optional<RowsAxis> axis = signature.RowsAxisOf(signature.inputs[i]);
    if (!axis) continue;
    const CompiledInput& input = package.wrapper->inputs[i];
    rows.axes[absl::StrCat("arg", input.argument, "_1")] = axis->axis;
    if (axis->axis < input.axes.size()) rows.static_size = input.axes[axis->axis].size.value_or(0);
  }
  return WholeBatchFlowsIntoRows(package.Source(".wrapper.cpp"), package.Source(".kernel.cpp"),
                                 rows);
}

ProbeTarget TargetOf(Executor& executor, ProbeCost& cost) {
  return {.run = [&](const Signature& signature, const ValidInputs& request) {
    return RunProbe(executor, signature, request, cost);
  }};
}

absl::StatusOr<CheckedVariant> ProbeVariant(const ModelConfig& config, const Package& package,
                                            const Package& variant, const ProbeSetting& setting,
                                            const ProbeTarget& model, const ProbeVerdict& verdict,
                                            ProbeCost& cost) {
  if (setting.device.kind != Device::Kind::kCpu) {
    return absl::UnimplementedError("on a GPU, `cuda_graphs` takes the place of variants");
  }
  if (!verdict.repeatable) {
    return absl::UnimplementedError("the model keeps state or draws random numbers");
  }
  if (!variant.wrapper) return absl::InvalidArgumentError("its source is missing");
  const WrapperFacts& wrapper = *variant.wrapper;
  ASSIGN_OR_RETURN(const CallSpec call, ParseCallSpec(wrapper.in_spec, wrapper.out_spec));
  ASSIGN_OR_RETURN(const Signature inputs, ReadInputs(call, &wrapper, variant.declarations, {}));
  Library library = variant.library;
  library.op_libraries = package.library.op_libraries;
  library.threads = package.library.threads;
  ASSIGN_OR_RETURN(const ProbeHost host,
                   StartProbeWorker(config, library, package, setting.device, setting.stop));
  return CheckVariant(verdict.compiled, model, inputs, TargetOf(*host.executor, cost));
}

}  // namespace

absl::StatusOr<ProbeHost> StartProbeWorker(const ModelConfig& config, const Library& library,
                                           const Package& package, Device device,
                                           std::stop_token stop) {
  // Other models may be loading too, and threads that spin would take their cores.
  WorkerProcess::Options process = {.environment = {"OMP_WAIT_POLICY=PASSIVE"}};
  // With this, the model compares its inputs with what it was exported for.
  if (!package.wrapper) process.environment.emplace_back("AOTI_RUNTIME_CHECK_INPUTS=1");
  ASSIGN_OR_RETURN(
      const auto worker,
      Worker::Start(
          {.executor = {.library = library, .device = device, .probing = true},
           .process = std::move(process),
           .time_limit = std::max(config.max_run_time, kLeastTimeForAProbe),
           .stop = std::move(stop),
           .check_files = [folder = package.folder.get()] { return folder->Restore(); }}));
  return ProbeHost{std::move(worker->MakeExecutors()[0]), worker->in_spec(), worker->out_spec(),
                   [worker] { return worker->DigestWeights(); },
                   [worker] { return worker->was_disturbed(); }};
}

absl::StatusOr<ProbeHost> LoadForProbes(const Library& library, Device device) {
  ASSIGN_OR_RETURN(LoadedLibrary loaded,
                   LoadLibrary({.library = library, .device = device, .probing = true}));
  const auto digest = [digest = loaded.digest_weights]() -> absl::StatusOr<std::string> {
    ASSIGN_OR_RETURN(const uint32_t number, digest().ToStatusOr());
    return absl::StrCat(number);
  };
  // What other models allocate meanwhile counts as this one's.
  return ProbeHost{std::move(loaded.instances[0]), loaded.in_spec, loaded.out_spec, digest,
                   [] { return true; }};
}

Tolerance ToleranceOf(const ModelConfig& config, const Package& package, Device device) {
  return {config.package().tolerance,
          package.wrapper ? package.wrapper->coarsest_float : DType::kFloat64,
          device.kind == Device::Kind::kCuda};
}

absl::StatusOr<ProbeVerdict> RunProbes(const ModelConfig& config, const Package& package,
                                       const Signature& inputs, const ProbeSetting& setting,
                                       const ProbeHost& host, ProbeCost& cost) {
  ProbeTarget target = TargetOf(*host.executor, cost);
  target.digest_weights = host.digest_weights;
  target.mixes_rows = [&](const Signature& signature) { return MixesRows(package, signature); };
  target.tolerance = ToleranceOf(config, package, setting.device);
  if (!config.package().sample.empty()) {
    ASSIGN_OR_RETURN(target.sample, ReadSample(inputs, config.package().sample),
                     WithContext(config.package().sample.string(), _));
  }
  ASSIGN_OR_RETURN(ProbeVerdict verdict,
                   ReachVerdict(config, package.wrapper ? &*package.wrapper : nullptr, inputs,
                                target, {*host.executor, setting.device.kind, setting.instances}));
  for (size_t i = 0; i < package.variants.size(); ++i) {
    auto checked =
        ProbeVariant(config, package, package.variants[i], setting, target, verdict, cost);
    if (!checked.ok()) {
      verdict.accepted.warnings.push_back(
          absl::StrCat("its variant ", i + 1, " is not used: ", checked.status().message()));
      continue;
    }
    verdict.warm_up.inputs.push_back(std::move(checked->warm_up));
    verdict.variants.push_back({i, std::move(checked->sizes), std::move(checked->description)});
  }
  std::ranges::stable_sort(verdict.variants, IsNarrower, &UsableVariant::sizes);
  return verdict;
}

}  // namespace aotiserve
