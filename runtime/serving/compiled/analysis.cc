#include "runtime/serving/compiled/analysis.h"

#include <absl/status/status_macros.h>
#include <absl/strings/escaping.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>

#include "config/text.h"
#include "runtime/base/resources.h"
#include "runtime/executor/gpu_claim.h"
#include "runtime/executor/gpus.h"
#include "runtime/serving/compiled/probe_cache.h"
#include "runtime/signature/inputs.h"
#include "runtime/signature/widen.h"

namespace aotiserve {
namespace {

absl::StatusOr<std::vector<Device>> PickDevices(const ModelConfig& config,
                                                const BuiltFor& built_for) {
  if (built_for.device.empty()) {
    return config.package().devices.empty() ? std::vector{Device{}} : config.package().devices;
  }
  if (built_for.device != "cpu" && built_for.device != "cuda") {
    return Invalid("it was compiled for the device ", Quote(built_for.device),
                   "; export it on the CPU or on CUDA");
  }
  const Device compiled = {built_for.device == "cpu" ? Device::Kind::kCpu : Device::Kind::kCuda};
  for (const Device& device : config.package().devices) {
    if (device.kind == compiled.kind) continue;
    return Invalid("it was compiled for ", built_for.device, ", but is set to run on ",
                   device.ToString(),
                   "; remove that setting, or export the model again on that device");
  }
  std::vector<Device> devices =
      config.package().devices.empty() ? std::vector{compiled} : config.package().devices;
  if (config.package().every_gpu && compiled.kind == Device::Kind::kCuda) {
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
bool NamesAnotherGpu(const Library& library, const std::vector<Device>& devices) {
  const auto is_another = [&](const Device& device) { return device.index != library.fixed_gpu; };
  return library.fixed_gpu >= 0 && std::ranges::any_of(devices, is_another);
}

// Whether the model is served from a worker, and why. A `range` proves nothing about a divisor or a
// size.
std::pair<bool, std::string> ChooseIsolation(const ModelConfig& config, const Package& package,
                                             const std::vector<Device>& devices,
                                             const Signature& signature) {
  const TensorSpecs& inputs = signature.inputs;
  const Isolation asked = config.package().isolation;
  if (asked != Isolation::kAuto) return {asked == Isolation::kProcess, "the manifest says so"};
  if (config.package().tf32 != Tf32::kDefault) return {true, "`tf32` holds for a whole process"};
  if (config.package().may_be_evicted && devices[0].kind == Device::Kind::kCuda) {
    return {true,
            "it loads on demand, and only the end of a process frees all that it took on a GPU"};
  }
  if (NamesAnotherGpu(package.library, devices)) {
    return {true, "its code names the GPU that exported it"};
  }
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (IsInteger(inputs[i].dtype)) return {true, inputs.Label(i) + " holds integers"};
  }
  if (std::ranges::any_of(signature.dims, &Dim::may_be_empty)) {
    return {true, "an input may be empty"};
  }
  if (!package.wrapper) return {true, "its source is missing"};
  if (package.wrapper->checks_index) return {true, "its kernels check an index"};
  return {false, "it has no integer input and checks no index"};
}

int InstancesOn(Device device, const ModelConfig& config) {
  return config.instances.value_or(device.kind == Device::Kind::kCuda ? 2 : 1);
}

// The package, with the manifest's settings for its library.
absl::StatusOr<Package> Open(const ModelConfig& config) {
  ASSIGN_OR_RETURN(Package package, OpenPackage(config.path, config.package().model));
  // An absolute path keeps dlopen from searching for a bare name.
  for (const auto& file : config.package().op_libraries) {
    package.library.op_libraries.push_back(std::filesystem::absolute(file));
  }
  package.library.threads = config.package().threads;
  package.library.tf32 = config.package().tf32;
  return package;
}

// A library without its source must be loaded before it tells the structure of its call.
absl::StatusOr<Signature> ReadSignature(const ModelConfig& config, const Package& package,
                                        const absl::StatusOr<ProbeHost>& host) {
  const WrapperFacts* wrapper = package.wrapper ? &*package.wrapper : nullptr;
  if (wrapper == nullptr && !host.ok()) return host.status();
  ASSIGN_OR_RETURN(const CallSpec call, wrapper != nullptr
                                            ? ParseCallSpec(wrapper->in_spec, wrapper->out_spec)
                                            : ParseCallSpec(host->in_spec, host->out_spec));
  ASSIGN_OR_RETURN(Signature signature, ReadInputs(call, wrapper, package.declarations, config));
  std::ranges::copy(config.warnings, std::back_inserter(signature.warnings));
  WarnOfSlowKernels(package, signature.warnings);
  return signature;
}

// A GPU that the server has to itself admits no worker. The probes then run in the server, but only
// for a model that is to be served there, and whose indexes they cannot get wrong.
absl::StatusOr<ProbeHost> HostProbes(const ModelConfig& config, const Package& package,
                                     Device device, std::stop_token stop) {
  if (IsClaimedByServer(device) && package.wrapper) {
    ASSIGN_OR_RETURN(const Signature signature, ReadSignature(config, package, ProbeHost()));
    const auto is_bounded = [](const TensorSpec& input) {
      return !IsInteger(input.dtype) || input.range || input.offsets_into;
    };
    if (!ChooseIsolation(config, package, {device}, signature).first &&
        std::ranges::all_of(signature.inputs, is_bounded)) {
      return LoadForProbes(package.library, device);
    }
  }
  return StartProbeWorker(config, package.library, package, device, std::move(stop));
}

// Sets the inputs, the verdict and its cost.
absl::Status ProbeOrRecall(const ModelConfig& config, Device device,
                           const std::filesystem::path& cache, std::stop_token stop,
                           Analysis& analysis) {
  const Package& package = analysis.package;
  const ProbeCacheEntry entry(cache, config, package, device);
  if (std::optional<ProbeFindings> cached = entry.Find()) {
    analysis.inputs = std::move(cached->inputs);
    analysis.verdict = std::move(cached->verdict);
    return absl::OkStatus();
  }
  const absl::StatusOr<ProbeHost> host = HostProbes(config, package, device, stop);
  ASSIGN_OR_RETURN(analysis.inputs, ReadSignature(config, package, host));
  const ProbeSetting setting = {device, InstancesOn(device, config), stop};
  analysis.verdict =
      host.ok() ? RunProbes(config, package, analysis.inputs, setting, *host, analysis.probe_cost)
                : host.status();
  if (!analysis.verdict.ok()) {
    analysis.verdict = WithContext(config.path.string(), analysis.verdict.status());
  } else if (!host->was_disturbed() && !stop.stop_requested()) {
    entry.Store({analysis.inputs, *analysis.verdict});
  }
  return absl::OkStatus();
}

absl::StatusOr<Analysis> ReadAndProbe(const ModelConfig& config, const std::filesystem::path& cache,
                                      std::stop_token stop,
                                      std::unique_lock<std::mutex>& gpu_turn) {
  Analysis analysis;
  ASSIGN_OR_RETURN(analysis.package, Open(config));
  const Package& package = analysis.package;
  ASSIGN_OR_RETURN(const auto devices, PickDevices(config, package.library.built_for));
  if (config.package().isolation == Isolation::kNone && NamesAnotherGpu(package.library, devices)) {
    return Invalid(
        "its code names cuda:", package.library.fixed_gpu,
        ", the GPU that exported it, so another GPU takes a worker; remove `isolation: none`");
  }
  static std::mutex gpus;
  if (devices[0].kind == Device::Kind::kCuda) gpu_turn = std::unique_lock(gpus);
  RETURN_IF_ERROR(ProbeOrRecall(config, devices[0], cache, std::move(stop), analysis));

  // A model that is not repeatable has one instance, so that its runs happen in one order.
  const bool single = analysis.verdict.ok() && !analysis.verdict->repeatable;
  const auto [isolated, reason] = ChooseIsolation(config, package, devices, analysis.inputs);
  analysis.deployment = {single ? std::vector{devices[0]} : devices,
                         single ? 1 : InstancesOn(devices[0], config), isolated, reason};
  analysis.tolerance = ToleranceOf(config, package, devices[0]);
  return analysis;
}

}  // namespace

std::vector<std::string> Analysis::Warnings() const {
  const Signature& signature = verdict.ok() ? verdict->accepted : inputs;
  std::vector<std::string> warnings = signature.warnings;
  std::ranges::move(WarnOfBounds(signature, package.wrapper.value_or(WrapperFacts())),
                    std::back_inserter(warnings));
  for (const Declaration& declared : package.declarations) {
    if (declared.gave_up.empty()) continue;
    warnings.push_back("its export gave up faster settings: " +
                       absl::CHexEscape(declared.gave_up.substr(0, 300)));
  }
  return warnings;
}

std::string Analysis::DescribeDevices() const {
  const auto name = [](std::string* out, const Device& device) { *out += device.ToString(); };
  const int64_t graphs = verdict.ok() ? std::ssize(verdict->warm_up.graphs) : 0;
  return absl::StrCat(Counted(deployment.instances, "instance"), " on ",
                      absl::StrJoin(deployment.devices, " and on ", name),
                      graphs > 0 ? ", with " + Counted(graphs, "CUDA graph") : "");
}

std::string Analysis::DescribeVariants() const {
  if (!verdict.ok()) return "";
  return absl::StrJoin(verdict->variants, "; ", [&](std::string* out, const UsableVariant& one) {
    const size_t bytes =
        package.folder->files().at(package.variants[one.index].library.file).size();
    absl::StrAppend(out, "a variant runs ", one.description, " and takes another ",
                    (bytes + 999'999) / 1'000'000, " MB");
  });
}

std::string Analysis::DescribeMerging() const {
  if (!verdict.ok()) return "unknown, like the outputs, since it did not run";
  const Signature& batched = verdict->batched;
  std::string text = "requests are not merged: ";
  if (batched.Merges()) {
    text = absl::StrCat("requests are merged up to ", verdict->max_batch_size, " rows");
    std::vector<std::string> tied;
    for (const Dim& dim : std::span(verdict->accepted.dims).subspan(batched.dims.size())) {
      tied.push_back(Quote(dim.name));
    }
    if (!tied.empty()) {
      absl::StrAppend(&text, " if they match the other inputs in ", absl::StrJoin(tied, " and "));
    }
    text += ": ";
  }
  text += verdict->merging.reason;
  if (verdict->splitting) {
    absl::StrAppend(&text, "; they are split into parts of ", verdict->max_batch_size,
                    " rows: ", verdict->splitting->reason);
  }
  if (!verdict->padding.empty()) absl::StrAppend(&text, "; ", verdict->padding);
  if (!verdict->merging.remedy.empty()) absl::StrAppend(&text, ". ", verdict->merging.remedy);
  return text;
}

absl::StatusOr<Analysis> Analyse(const ModelConfig& config, const std::filesystem::path& cache,
                                 std::stop_token stop, std::unique_lock<std::mutex>& gpu_turn) {
  RETURN_IF_ERROR(config.problem);
  absl::StatusOr<Analysis> analysis = ReadAndProbe(config, cache, std::move(stop), gpu_turn);
  RETURN_IF_ERROR(WithContext(config.path.string(), analysis.status()));
  return analysis;
}

}  // namespace aotiserve
