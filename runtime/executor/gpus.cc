#include "runtime/executor/gpus.h"

#include <dlfcn.h>

#include <array>
#include <vector>

#include <absl/status/status_macros.h>
#include <absl/strings/escaping.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_split.h>

namespace aotiserve {
namespace {

// A library that comes with the driver, and so cannot be linked. Its functions return 0 for
// success.
class DriverLibrary {
 public:
  explicit DriverLibrary(const char* file) : handle_(dlopen(file, RTLD_NOW)) {}

  template <typename... Arguments>
  bool Call(const char* name, Arguments... arguments) const {
    void* function = handle_ != nullptr ? dlsym(handle_, name) : nullptr;
    return function != nullptr &&
           reinterpret_cast<int (*)(Arguments...)>(function)(arguments...) == 0;
  }

 private:
  void* handle_;
};

const DriverLibrary& Cuda() {
  static const DriverLibrary kCuda("libcuda.so.1");
  return kCuda;
}

}  // namespace

int CountGpus() {
  static const int kCount = [] {
    int count = 0;
    return Cuda().Call("cuInit", 0U) && Cuda().Call("cuDeviceGetCount", &count) ? count : 0;
  }();
  return kCount;
}

std::optional<MemoryUse> GpuMemory(int index) {
  struct NvmlMemory {
    uint64_t total, free, used;
  };
  static const DriverLibrary kNvml("libnvidia-ml.so.1");
  static const bool kStarted = kNvml.Call("nvmlInit_v2");

  // The two libraries number the GPUs differently. They agree on the UUID, which unlike the bus
  // also tells the slices of one GPU apart.
  int in_cuda = 0;
  std::array<char, 16> bytes{};
  if (!kStarted || index >= CountGpus() || !Cuda().Call("cuDeviceGet", &in_cuda, index) ||
      !Cuda().Call("cuDeviceGetUuid_v2", bytes.data(), in_cuda)) {
    return std::nullopt;
  }
  std::string uuid = absl::BytesToHexString({bytes.data(), bytes.size()});
  for (const size_t dash : {8, 13, 18, 23}) uuid.insert(dash, "-");
  for (const char* kind : {"GPU-", "MIG-"}) {
    void* in_nvml = nullptr;
    NvmlMemory memory{};
    if (kNvml.Call("nvmlDeviceGetHandleByUUID", (kind + uuid).c_str(), &in_nvml) &&
        kNvml.Call("nvmlDeviceGetMemoryInfo", in_nvml, &memory)) {
      return MemoryUse{static_cast<int64_t>(memory.used), static_cast<int64_t>(memory.total)};
    }
  }
  return std::nullopt;
}

bool AdmitsOneProcess(int index) {
  // From cuda.h.
  constexpr int kComputeMode = 20;
  constexpr int kExclusiveProcess = 3;
  constexpr int kMpsEnabled = 133;
  int device = 0;
  if (index >= CountGpus() || !Cuda().Call("cuDeviceGet", &device, index)) return false;
  const auto attribute = [&](int name) {
    int value = 0;
    return Cuda().Call("cuDeviceGetAttribute", &value, name, device) ? value : 0;
  };
  return attribute(kComputeMode) == kExclusiveProcess && attribute(kMpsEnabled) == 0;
}

std::string DescribeGpu(int index) {
  int device = 0;
  std::array<char, 256> name{};
  int driver = 0;
  if (index >= CountGpus() || !Cuda().Call("cuDeviceGet", &device, index)) return "";
  Cuda().Call("cuDeviceGetName", name.data(), static_cast<int>(name.size()) - 1, device);
  Cuda().Call("cuDriverGetVersion", &driver);
  const MemoryUse memory = GpuMemory(index).value_or(MemoryUse());
  return absl::StrCat(name.data(), ", ", driver, ", ", (memory.total - memory.used) >> 30);
}

absl::Status CheckGpuExists(int index, int count) {
  if (index < count) return absl::OkStatus();
  return absl::FailedPreconditionError(absl::StrCat(
      "there is no cuda:", index, "; set `device` to one from cuda:0 to cuda:", count - 1));
}

absl::StatusOr<std::string> VisibleGpus(int index, int alias, int count,
                                        std::string_view inherited) {
  RETURN_IF_ERROR(CheckGpuExists(index, count));
  if (alias >= count) {
    return absl::FailedPreconditionError(
        absl::StrCat("it was exported on cuda:", alias, " and names that GPU in its code, but the ",
                     "last GPU here is cuda:", count - 1, "; export it on cuda:0"));
  }
  std::vector<std::string> names = absl::StrSplit(inherited, ',', absl::SkipEmpty());
  while (std::ssize(names) < count) names.push_back(absl::StrCat(names.size()));
  std::swap(names[index], names[alias]);
  names.resize(alias + 1);
  return absl::StrJoin(names, ",");
}

}  // namespace aotiserve
