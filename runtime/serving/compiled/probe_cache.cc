#include "runtime/serving/compiled/probe_cache.h"

#include <unistd.h>

#include <map>
#include <set>

#include <absl/log/log.h>
#include <absl/status/status_macros.h>
#include <re2/re2.h>

#include "runtime/base/hash.h"
#include "runtime/base/resources.h"
#include "runtime/executor/gpus.h"
#include "runtime/executor/load.h"
#include "runtime/serving/compiled/packing.h"

namespace aotiserve {
namespace {

namespace fs = std::filesystem;

// Those that choose kernels or their precision.
std::set<std::string> NumericVariables() {
  static const LazyRE2 kNames = {
      "^(AOTI_|AOTINDUCTOR_|ATEN_|CUBLAS|CUDNN|DNNL_|MKL_|ONEDNN_|OMP_|NVIDIA_TF32|(PY)?TORCH_)"};
  std::set<std::string> variables;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    if (RE2::PartialMatch(*entry, *kNames)) variables.emplace(*entry);
  }
  return variables;
}

// The program's own bytes stand for its version, and also tell two builds of one version apart.
absl::StatusOr<std::string> DescribeProgramAndHost() {
  ASSIGN_OR_RETURN(const std::string program, Sha256OfFile("/proc/self/exe"));
  ASSIGN_OR_RETURN(const std::string backend, Sha256OfFile(BackendFile()));
  return Packer::Pack(program, backend, TorchVersion(), Cpu::OfThisMachine(), UsableCores(),
                      NumericVariables());
}

// So that a model keeps its entry when it is moved or renamed.
ModelConfig WithoutNamesAndPaths(ModelConfig config) {
  config.name.clear();
  config.version = 0;
  config.path.clear();
  config.package().sample.clear();
  config.package().op_libraries.clear();
  config.md5_checksums.clear();
  for (DimConfig& dim : config.dims) dim.origin.clear();
  for (TensorConfig& input : config.inputs) input.origin.clear();
  for (TensorConfig& output : config.outputs) {
    output.origin.clear();
    output.label_file.clear();
  }
  config.package().sequences.reset();  // No probe looks at it.
  return config;
}

// It hashes the unpacked files, since the package's own may have been replaced meanwhile.
absl::StatusOr<std::string> MakeKey(const ModelConfig& config, const Package& package,
                                    Device device) {
  static const absl::StatusOr<std::string> kProgramAndHost = DescribeProgramAndHost();
  RETURN_IF_ERROR(kProgramAndHost.status());
  std::map<fs::path, std::string> unpacked;
  for (const auto& [file, bytes] : package.folder->files()) {
    ASSIGN_OR_RETURN(unpacked[file.lexically_relative(package.folder->path())], Sha256OfFile(file));
  }
  std::vector<std::string> operators;
  for (const fs::path& file : config.package().op_libraries) {
    ASSIGN_OR_RETURN(operators.emplace_back(), Sha256OfFile(file));
  }
  ASSIGN_OR_RETURN(const std::string sample, config.package().sample.empty()
                                                 ? std::string()
                                                 : Sha256OfFile(config.package().sample));
  const std::string gpu = device.kind == Device::Kind::kCuda ? DescribeGpu(device.index) : "";
  return Packer::Pack(*kProgramAndHost, gpu, WithoutNamesAndPaths(config), unpacked, operators,
                      sample);
}

}  // namespace

ProbeCacheEntry::ProbeCacheEntry(const fs::path& folder, const ModelConfig& config,
                                 const Package& package, Device device)
    : cache_(folder) {
  if (folder.empty()) return;
  // The load reports a file that cannot be read.
  if (auto key = MakeKey(config, package, device); key.ok()) key_ = *std::move(key);
}

std::optional<ProbeFindings> ProbeCacheEntry::Find() const {
  const std::optional<std::string> bytes = key_ ? cache_.Find(*key_) : std::nullopt;
  if (!bytes) return std::nullopt;
  return Unpacker::Unpack<ProbeFindings>(*bytes);
}

void ProbeCacheEntry::Store(const ProbeFindings& findings) const {
  const absl::Status stored = key_ ? cache_.Store(*key_, Packer::Pack(findings)) : absl::OkStatus();
  LOG_IF_FIRST_N(INFO, !stored.ok(), 1)
      << "the probes' results are not cached, so the next start repeats them: " << stored.message();
}

}  // namespace aotiserve
