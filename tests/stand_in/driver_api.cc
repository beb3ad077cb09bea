// The calls of the driver and of NVML that must do more than succeed. Triton and packages load and
// launch their kernels through the driver.
#include <cuda.h>

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <set>
#include <string>

#include "tests/stand_in/device.h"
#include "tests/stand_in/kernels.h"

namespace stand_in {
namespace {

// The two APIs share their error codes.
CUresult AsResult(cudaError_t error) { return static_cast<CUresult>(error); }

// Any address will do for a handle that is never read.
template <typename Handle>
CUresult MakeUp(Handle* handle) {
  static char something = 0;
  *handle = reinterpret_cast<Handle>(&something);
  return CUDA_SUCCESS;
}

struct NvmlMemory {
  uint64_t total, free, used;
};

}  // namespace

// NOLINTBEGIN(readability-identifier-naming, performance-no-int-to-ptr)
extern "C" {

CUresult cuGetErrorString(CUresult error, const char** text) {
  *text = cudaGetErrorString(static_cast<cudaError_t>(error));
  return CUDA_SUCCESS;
}

CUresult cuDriverGetVersion(int* version) { return AsResult(cudaDriverGetVersion(version)); }

CUresult cuDeviceGetCount(int* count) { return AsResult(cudaGetDeviceCount(count)); }

CUresult cuDeviceGet(CUdevice* device, int gpu) {
  *device = gpu;
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice gpu) {
  return AsResult(cudaDeviceGetAttribute(value, static_cast<cudaDeviceAttr>(attribute), gpu));
}

CUresult cuDeviceGetName(char* name, int size, CUdevice gpu) {
  cudaDeviceProp properties;
  cudaGetDeviceProperties(&properties, gpu);
  std::snprintf(name, size, "%s", properties.name);
  return CUDA_SUCCESS;
}

// Its last byte is the GPU's number.
CUresult cuDeviceGetUuid(CUuuid* uuid, CUdevice gpu) {
  *uuid = {};
  uuid->bytes[15] = static_cast<char>(gpu);
  return CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext* context) { return MakeUp(context); }

CUresult cuCtxGetDevice(CUdevice* gpu) { return AsResult(cudaGetDevice(gpu)); }

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice) { return MakeUp(context); }

CUresult cuDevicePrimaryCtxGetState(CUdevice, unsigned* flags, int* active) {
  *flags = 0;
  *active = 1;
  return CUDA_SUCCESS;
}

CUresult cuPointerGetAttribute(void* value, CUpointer_attribute attribute, CUdeviceptr address) {
  if (attribute != CU_POINTER_ATTRIBUTE_DEVICE_POINTER) return CUDA_ERROR_NOT_SUPPORTED;
  *static_cast<CUdeviceptr*>(value) = address;
  return CUDA_SUCCESS;
}

CUresult cuModuleLoadData(CUmodule* module, const void*) {
  Record("load_module");
  return MakeUp(module);
}

CUresult cuModuleLoad(CUmodule* module, const char* file) {
  if (!std::filesystem::exists(file)) return CUDA_ERROR_FILE_NOT_FOUND;
  return cuModuleLoadData(module, nullptr);
}

// A function's handle points to its name.
CUresult cuModuleGetFunction(CUfunction* function, CUmodule, const char* name) {
  return AsResult(Call([&](Device&) {
    static auto* const kNames = new std::set<std::string>;
    *function =
        reinterpret_cast<CUfunction>(const_cast<char*>(kNames->emplace(name).first->data()));
  }));
}

CUresult cuFuncGetAttribute(int* value, CUfunction_attribute attribute, CUfunction) {
  *value = attribute == CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK ? 1024
           : attribute == CU_FUNC_ATTRIBUTE_NUM_REGS            ? 32
                                                                : 0;
  return CUDA_SUCCESS;
}

CUresult cuLaunchKernel(CUfunction function, unsigned, unsigned, unsigned, unsigned, unsigned,
                        unsigned, unsigned, CUstream stream, void** arguments, void**) {
  return AsResult(Launch(reinterpret_cast<const char*>(function), arguments, stream));
}

CUresult cuLaunchKernelEx(const CUlaunchConfig* launch, CUfunction function, void** arguments,
                          void**) {
  return AsResult(Launch(reinterpret_cast<const char*>(function), arguments, launch->hStream));
}

// NVML's handle for a GPU is its number.

int nvmlInit() { return 0; }

int nvmlInit_v2() { return 0; }

int nvmlDeviceGetCount_v2(int* count) { return cudaGetDeviceCount(count); }

int nvmlDeviceGetHandleByPciBusId_v2(const char* id, intptr_t* gpu) {
  constexpr int kNoPermission = 4;
  *gpu = std::strtol(id, nullptr, 10);
  return settings().is_slice ? kNoPermission : 0;
}

int nvmlDeviceGetHandleByUUID(const char* uuid, intptr_t* gpu) {
  constexpr int kNotFound = 6;
  const std::string start =
      std::string(settings().is_slice ? "MIG" : "GPU") + "-00000000-0000-0000-0000-";
  if (!std::string_view(uuid).starts_with(start)) return kNotFound;
  *gpu = std::strtol(uuid + start.size(), nullptr, 16);
  return 0;
}

int nvmlSystemGetDriverVersion(char* version, unsigned size) {
  std::snprintf(version, size, "0.0 (stand-in)");
  return 0;
}

int nvmlDeviceGetMemoryInfo(intptr_t gpu, NvmlMemory* memory) {
  return Call([&](Device& device) {
    const uint64_t used = device.Used(static_cast<int>(gpu));
    *memory = {settings().memory, settings().memory - used, used};
  });
}

}  // extern "C"
// NOLINTEND(readability-identifier-naming, performance-no-int-to-ptr)

}  // namespace stand_in
