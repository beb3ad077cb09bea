#include "runtime/lifecycle/fingerprint.h"

#include <sys/stat.h>

#include <algorithm>

#include "config/exported.h"
#include "runtime/base/hash.h"

namespace aotiserve {
namespace {

namespace fs = std::filesystem;

// The package comes first.
std::vector<fs::path> FilesOf(const ModelConfig& config) {
  std::vector<fs::path> files = {config.path};
  if (const auto* pipeline = config.As<PipelineConfig>()) files.push_back(pipeline->info);
  if (config.As<ExportConfig>() && !config.IsFromHub()) {
    files = {config.path / "manifest.yaml"};
    for (const ModelConfig& inner :
         ReadExport(config, config.path).value_or(std::vector<ModelConfig>())) {
      std::ranges::copy(FilesOf(inner), std::back_inserter(files));
    }
  }
  if (const auto* python = config.As<PythonConfig>()) {
    std::ranges::copy(python->files, std::back_inserter(files));
  }
  if (const auto* package = config.As<PackageConfig>()) {
    files.push_back(package->sample);
    std::ranges::copy(package->op_libraries, std::back_inserter(files));
    const SequenceConfig sequences = package->sequences.value_or(SequenceConfig());
    for (const StateConfig& state : sequences.states) files.push_back(state.initial_file);
  }
  for (const auto& [file, md5] : config.md5_checksums) {
    if (file != config.path) files.push_back(file);
  }
  for (const TensorConfig& output : config.outputs) {
    if (!output.label_file.empty()) files.push_back(output.label_file);
  }
  return files;
}

int64_t SizeIn(const FileStamp& stamp) { return stamp[0]; }

// Empty for a file that cannot be read.
std::vector<std::string> Digests(const ModelConfig& config) {
  std::vector<std::string> digests;
  for (const fs::path& file : FilesOf(config)) digests.push_back(Sha256OfFile(file).value_or(""));
  return digests;
}

}  // namespace

std::vector<FileStamp> StampFiles(const ModelConfig& config) {
  std::vector<FileStamp> stamps;
  for (const fs::path& file : FilesOf(config)) {
    struct stat info{};
    stat(file.c_str(), &info);
    stamps.push_back({info.st_size, static_cast<int64_t>(info.st_ino),
                      absl::ToUnixNanos(absl::TimeFromTimespec(info.st_mtim)),
                      absl::ToUnixNanos(absl::TimeFromTimespec(info.st_ctim)),
                      static_cast<int64_t>(info.st_dev)});
  }
  return stamps;
}

Fingerprint::Fingerprint(const ModelConfig& config)
    : stamps_(StampFiles(config)), digests_(Digests(config)) {}

bool Fingerprint::Matches(const ModelConfig& config) {
  std::vector<FileStamp> stamps = StampFiles(config);
  if (stamps == stamps_) return true;
  if (!std::ranges::equal(stamps, stamps_, {}, SizeIn, SizeIn) || Digests(config) != digests_) {
    return false;
  }
  stamps_ = std::move(stamps);
  return true;
}

}  // namespace aotiserve
