#include "runtime/model/plan.h"

#include <absl/status/status_macros.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>

#include "config/text.h"
#include "runtime/batching/gather.h"
#include "runtime/executor/cpu_quota.h"
#include "runtime/executor/gpus.h"
#include "runtime/executor/worker_executor.h"
#include "runtime/model/rehearsal.h"
#include "runtime/model/reshaping.h"
#include "runtime/signature/claims.h"
#include "runtime/signature/inputs.h"
#include "runtime/signature/widen.h"

namespace aotiserve {
namespace {

constexpr absl::Duration kLeastTimeForAProbe = absl::Minutes(10);

absl::StatusOr<std::vector<Device>> PickDevices(const ModelConfig& config,
                                                const BuiltFor& built_for) {
  if (built_for.device.empty()) {
    return config.devices.empty() ? std::vector{Device{}} : config.devices;
  }
  if (built_for.device != "cpu" && built_for.device != "cuda") {
    return absl::InvalidArgumentError(absl::StrCat("it was compiled for the device ",
                                                   Quote(built_for.device),
                                                   "; export it on the CPU or on CUDA"));
  }
  const Device compiled = {built_for.device == "cpu" ? Device::Kind::kCpu : Device::Kind::kCuda};
  for (const Device& device : config.devices) {
    if (device.kind == compiled.kind) continue;
    return absl::InvalidArgumentError(absl::StrCat(
        "it was compiled for ", built_for.device, ", but the manifest says ", device.ToString(),
        "; remove `device`, or export the model again on that device"));
  }
  std::vector<Device> devices = config.devices.empty() ? std::vector{compiled} : config.devices;
  if (config.every_gpu && compiled.kind == Device::Kind::kCuda) {
    for (int index = 1; index < CountGpus(); ++index) devices.push_back({compiled.kind, index});
  }
  return devices;
}

void WarnOfSlowKernels(const Package& package, std::vector<std::string>& warnings) {
  const BuiltFor& built_for = package.library.built_for;
  if (built_for.device == "cpu" && built_for.cpu_isa == "INVALID_VEC_ISA") {
    warnings.emplace_back(
        "its kernels are scalar, because the export found no vector instructions");
  }
  if (package.wrapper && package.wrapper->fixed_threads > UsableCores()) {
    warnings.push_back(absl::StrCat("its kernels always start ", package.wrapper->fixed_threads,
                                    " threads, and this process may use ", UsableCores(),
                                    " cores; export it with cpp.dynamic_threads=True"));
  }
}

// Whether the package names one GPU in its code, and is to run on another. Only a worker can be
// shown its GPU under another number.
bool NamesAnotherGpu(const Plan& plan) {
  const int named = plan.package.library.fixed_gpu;
  return named >= 0 && std::ranges::any_of(plan.devices, [&](const Device& device) {
           return device.index != named;
         });
}

// Whether it is served from a worker, and why. A `range` proves nothing about a divisor or a size.
std::pair<bool, std::string> ChooseIsolation(const ModelConfig& config, const Plan& plan) {
  const Isolation asked = config.isolation;
  if (asked != Isolation::kAuto) return {asked == Isolation::kProcess, "the manifest says so"};
  if (config.tf32 != Tf32::kDefault) return {true, "`tf32` holds for a whole process"};
  if (NamesAnotherGpu(plan)) return {true, "its code names the GPU that exported it"};
  const TensorSpecs& inputs = plan.signature.inputs;
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (IsInteger(inputs[i].dtype)) return {true, inputs.Label(i) + " holds integers"};
  }
  if (!plan.package.wrapper) return {true, "its source is missing"};
  if (plan.package.wrapper->checks_index) return {true, "its kernels check an index"};
  return {false, "it has no integer input and checks no index"};
}

// Why a run depends on the runs before it, if it does.
std::optional<std::string> FindState(const WrapperFacts& wrapper, const Findings& findings) {
  if (!wrapper.mutated_constant.empty()) {
    return absl::StrCat("it keeps state in ", Quote(wrapper.mutated_constant));
  }
  if (findings.writes_weights) return "it keeps state in its buffers";
  if (wrapper.random) return "it draws random numbers";
  if (findings.unrepeatable) return "two runs on one input gave different results";
  return std::nullopt;
}

// Leaves other bytes around the inputs of each run.
absl::StatusOr<Outputs> RunProbe(WorkerExecutor& worker, const ValidInputs& request, Plan& plan) {
  const absl::Time start = MonotonicNow();
  const auto reserve = [&](size_t bytes) -> absl::StatusOr<std::span<std::byte>> {
    ASSIGN_OR_RETURN(const std::span<std::byte> staging, worker.Reserve(bytes + 2 * kProbeMargin));
    std::ranges::fill(staging, static_cast<std::byte>(ProbeFiller(plan.probe_runs++)));
    return staging.subspan(kProbeMargin, bytes);
  };
  ASSIGN_OR_RETURN(const auto inputs, Gather(plan.signature, std::array{&request}, reserve));
  absl::StatusOr<Outputs> outputs = worker.Run(inputs);
  if (outputs.ok()) Own(*outputs);
  plan.probe_time += MonotonicNow() - start;
  return outputs;
}

// Fills in the outputs, how requests may share the model, and its warm-up.
absl::Status RunProbes(const ModelConfig& config, WorkerExecutor worker, Plan& plan) {
  Signature& signature = plan.signature;
  std::optional<ValidInputs> sample;
  if (!config.sample.empty()) {
    ASSIGN_OR_RETURN(sample, ReadSample(signature, config.sample),
                     WithContext(config.sample.string(), _));
  }
  const ProbeInputs inputs(signature, std::move(sample));
  const ProbeTarget target = {
      .run = [&](const ValidInputs& request) { return RunProbe(worker, request, plan); },
      .digest_weights = [&] { return worker.DigestWeights(); },
      .slack = plan.devices[0].kind == Device::Kind::kCuda ? Slack::kTF32 : Slack::kRounding};

  ASSIGN_OR_RETURN(const Findings findings, Probe(signature, inputs, target));
  if (!plan.package.wrapper) {
    RETURN_IF_ERROR(ProbeBounds(signature, inputs, target, findings));
  }
  const WrapperFacts wrapper = plan.package.wrapper.value_or(WrapperFacts());
  const bool data_dependent = wrapper.data_dependent || findings.data_dependent;
  ASSIGN_OR_RETURN(signature.outputs,
                   InferOutputs(signature, findings.observations, data_dependent, config.outputs));

  std::optional<std::string> veto = FindState(wrapper, findings);
  plan.repeatable = !veto;
  plan.stateful = !wrapper.mutated_constant.empty() || findings.writes_weights ||
                  (findings.unrepeatable && !wrapper.random);
  if (veto) {
    absl::StrAppend(&*veto, ", so it serves one request at a time");
    plan.devices.resize(1);
    plan.instances = 1;
  } else if (veto = ProbeOverreads(inputs, target, findings, signature); veto) {
    signature.warnings.push_back(absl::StrCat(*veto,
                                              ", and such a request gets a meaningless reply; rule "
                                              "those sizes out with `shape` or `dims`"));
  }
  if (!veto && !config.batching.enabled) veto = "the manifest turns batching off";
  if (!veto && data_dependent) veto = "a size or a check in it depends on the data";

  plan.compiled = signature;
  PlanMerging(config, inputs, target, findings, std::move(veto), plan);
  RETURN_IF_ERROR(PlanPadding(config, inputs, target, findings, plan));
  SettleClaims(config, signature);
  return PlanWarmUp(config, inputs, findings, worker, plan);
}

absl::StatusOr<Plan> ReadAndProbe(const ModelConfig& config, std::stop_token stop) {
  Plan plan;
  ASSIGN_OR_RETURN(plan.package, OpenPackage(config.path, config.model));
  Library& library = plan.package.library;
  // An absolute path keeps dlopen from searching for a bare name.
  for (const auto& file : config.op_libraries) {
    library.op_libraries.push_back(std::filesystem::absolute(file));
  }
  library.threads = config.threads;
  library.tf32 = config.tf32;
  ASSIGN_OR_RETURN(plan.devices, PickDevices(config, library.built_for));
  if (config.isolation == Isolation::kNone && NamesAnotherGpu(plan)) {
    return absl::InvalidArgumentError(absl::StrCat("its code names cuda:", library.fixed_gpu,
                                                   ", the GPU that exported it, so another GPU ",
                                                   "takes a worker; remove `isolation: none`"));
  }
  plan.instances = config.instances.value_or(plan.devices[0].kind == Device::Kind::kCuda ? 2 : 1);
  plan.limits.max_queue = config.batching.max_queue;
  plan.limits.max_queue_bytes = config.batching.max_queue_bytes;

  const WrapperFacts* wrapper = plan.package.wrapper ? &*plan.package.wrapper : nullptr;
  FaultObserver unobserved;
  WorkerProcess::Options process;
  // With this, the model compares its inputs with what it was exported for.
  if (wrapper == nullptr) process.environment = {"AOTI_RUNTIME_CHECK_INPUTS=1"};
  const auto worker =
      Worker::Start({.load = {.library = library, .device = plan.devices[0], .probing = true},
                     .process = std::move(process),
                     .time_limit = std::max(config.max_run_time, kLeastTimeForAProbe),
                     .stop = std::move(stop)},
                    unobserved);
  if (wrapper == nullptr && !worker.ok()) return worker.status();
  ASSIGN_OR_RETURN(const CallSpec call,
                   wrapper != nullptr ? ParseCallSpec(wrapper->in_spec, wrapper->out_spec)
                                      : ParseCallSpec((*worker)->in_spec(), (*worker)->out_spec()));
  ASSIGN_OR_RETURN(plan.signature, ReadInputs(call, wrapper, plan.package.declarations, config));
  std::ranges::copy(config.warnings, std::back_inserter(plan.signature.warnings));
  WarnOfSlowKernels(plan.package, plan.signature.warnings);
  plan.compiled = plan.signature;
  std::tie(plan.isolated, plan.isolation_reason) = ChooseIsolation(config, plan);
  plan.problem =
      worker.ok() ? RunProbes(config, WorkerExecutor(*worker, 0), plan) : worker.status();
  std::ranges::move(WarnOfBounds(plan.signature, plan.convolves()),
                    std::back_inserter(plan.signature.warnings));
  return plan;
}

}  // namespace

std::string Plan::DescribeDevices() const {
  const auto name = [](std::string* out, const Device& device) { *out += device.ToString(); };
  const size_t graphs = warm_up.graphs.size();
  return absl::StrCat(
      instances, instances == 1 ? " instance" : " instances", " on ",
      absl::StrJoin(devices, " and on ", name),
      graphs > 0 ? absl::StrCat(", with ", graphs, graphs == 1 ? " CUDA graph" : " CUDA graphs")
                 : "");
}

std::string Plan::DescribeMerging() const {
  if (!signature.RowsDim()) return absl::StrCat("requests are not merged: ", merging_reason);
  return absl::StrCat("requests are merged up to ", limits.max_batch_size,
                      " rows: ", merging_reason);
}

std::string Plan::Summary() const {
  return absl::StrCat(DescribeDevices(), isolated ? ", in a worker; " : "; ", DescribeMerging());
}

absl::StatusOr<Plan> MakePlan(const ModelConfig& config, std::stop_token stop) {
  RETURN_IF_ERROR(config.problem);
  ASSIGN_OR_RETURN(Plan plan, ReadAndProbe(config, std::move(stop)),
                   WithContext(config.path.string(), _));
  plan.problem = WithContext(config.path.string(), plan.problem);
  return plan;
}

}  // namespace aotiserve
