// The calls of cudart that must do more than succeed.
#include <dlfcn.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <string>
#include <unordered_map>
#include <utility>

#include "tests/stand_in/device.h"
#include "tests/stand_in/kernels.h"

namespace stand_in {
namespace {

struct Event {
  Stream* stream = nullptr;
  uint64_t position = 0;
  int queries = 0;
};

Event& Find(cudaEvent_t handle) { return *reinterpret_cast<Event*>(handle); }

// A kernel that is compiled into torch. CUDA loads it at its first launch.
struct BuiltInKernel {
  const char* name;
  bool loaded = false;
};

std::unordered_map<const void*, BuiltInKernel>& built_in_kernels() {
  static auto* const kKernels = new std::unordered_map<const void*, BuiltInKernel>;
  return *kKernels;
}

// The stream of a launch that is written with <<<...>>>.
thread_local cudaStream_t configured_stream = nullptr;

void Describe(cudaDeviceProp& gpu) {
  gpu = {};
  std::snprintf(gpu.name, sizeof(gpu.name), "Stand-in GPU");
  gpu.major = settings().capability / 10;
  gpu.minor = settings().capability % 10;
  gpu.totalGlobalMem = settings().memory;
  // The rest is an H100's.
  gpu.multiProcessorCount = 132;
  gpu.warpSize = 32;
  gpu.maxThreadsPerBlock = gpu.maxThreadsDim[0] = gpu.maxThreadsDim[1] = 1024;
  gpu.maxThreadsDim[2] = 64;
  gpu.maxThreadsPerMultiProcessor = 2048;
  gpu.maxBlocksPerMultiProcessor = 32;
  gpu.maxGridSize[0] = INT32_MAX;
  gpu.maxGridSize[1] = gpu.maxGridSize[2] = 65535;
  gpu.regsPerBlock = gpu.regsPerMultiprocessor = 65536;
  gpu.sharedMemPerBlock = 48 << 10;
  gpu.sharedMemPerBlockOptin = 227 << 10;
  gpu.sharedMemPerMultiprocessor = 228 << 10;
  gpu.l2CacheSize = 1 << 20;  // Not an H100's 50 MB, which the autotuner would clear many times.
  gpu.memoryBusWidth = 5120;
  gpu.unifiedAddressing = 1;
}

void Wait(Device& device, Stream& stream) {
  if (stream.capture != cudaStreamCaptureStatusNone) {
    stream.capture = cudaStreamCaptureStatusInvalidated;
    throw Failure{cudaErrorStreamCaptureUnsupported};
  }
  device.Finish(stream, stream.queued);
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming, bugprone-reserved-identifier)
extern "C" {

// Errors.

cudaError_t cudaPeekAtLastError() {
  Call([](Device&) {});
  return thread_state().last_error;
}

cudaError_t cudaGetLastError() {
  cudaPeekAtLastError();
  return std::exchange(thread_state().last_error, cudaSuccess);
}

// Devices.

cudaError_t cudaDriverGetVersion(int* version) {
  *version = settings().driver;
  return cudaSuccess;
}

cudaError_t cudaRuntimeGetVersion(int* version) {
  *version = 13020;
  return cudaSuccess;
}

cudaError_t cudaGetDriverEntryPointByVersion(const char* name, void** function, unsigned,
                                             unsigned long long,
                                             cudaDriverEntryPointQueryResult* result) {
  *function = dlsym(RTLD_DEFAULT, name);
  if (result == nullptr) return cudaSuccess;
  *result = *function != nullptr ? cudaDriverEntryPointSuccess : cudaDriverEntryPointSymbolNotFound;
  return cudaSuccess;
}

cudaError_t cudaGetDeviceCount(int* count) {
  *count = static_cast<int>(settings().visible.size());
  return *count > 0 ? cudaSuccess : cudaErrorNoDevice;
}

cudaError_t cudaGetDevice(int* gpu) {
  *gpu = thread_state().gpu;
  return cudaSuccess;
}

cudaError_t cudaSetDevice(int gpu) {
  if (gpu < 0 || gpu >= std::ssize(settings().visible)) return cudaErrorInvalidDevice;
  thread_state().gpu = gpu;
  return cudaSuccess;
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int) {
  Describe(*properties);
  return cudaSuccess;
}

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int) {
  cudaDeviceProp gpu;
  Describe(gpu);
  const std::map<cudaDeviceAttr, int> values = {
      {cudaDevAttrComputeCapabilityMajor, gpu.major},
      {cudaDevAttrComputeCapabilityMinor, gpu.minor},
      {cudaDevAttrMultiProcessorCount, gpu.multiProcessorCount},
      {cudaDevAttrComputeMode, settings().exclusive ? cudaComputeModeExclusiveProcess : 0},
      {cudaDevAttrWarpSize, gpu.warpSize},
      {cudaDevAttrMaxThreadsPerBlock, gpu.maxThreadsPerBlock},
      {cudaDevAttrMaxGridDimX, gpu.maxGridSize[0]},
      {cudaDevAttrMaxRegistersPerBlock, gpu.regsPerBlock},
      {cudaDevAttrMaxSharedMemoryPerBlockOptin, gpu.sharedMemPerBlockOptin},
      {cudaDevAttrMaxSharedMemoryPerMultiprocessor, gpu.sharedMemPerMultiprocessor},
      {cudaDevAttrGlobalMemoryBusWidth, gpu.memoryBusWidth},
      {cudaDevAttrClockRate, 1'980'000},
      {cudaDevAttrMemoryClockRate, 2'619'000}};
  *value = values.contains(attribute) ? values.at(attribute) : 0;
  return cudaSuccess;
}

cudaError_t cudaDeviceGetPCIBusId(char* id, int size, int gpu) {
  std::snprintf(id, size, "%d", gpu);
  return cudaSuccess;
}

cudaError_t cudaDeviceGetStreamPriorityRange(int* least, int* greatest) {
  *least = 0;
  *greatest = -3;
  return cudaSuccess;
}

cudaError_t cudaDeviceSynchronize() {
  return Call([](Device& device) {
    Device::RefuseDuringCapture();
    Record("synchronize_device");
    device.FinishAll();
  });
}

// Memory.

cudaError_t cudaMalloc(void** address, size_t size) {
  return Call([&](Device& device) {
    Device::RefuseDuringCapture();
    *address = size > 0 ? device.Allocate(size) : nullptr;
  });
}

cudaError_t cudaFree(void* address) {
  return Call([&](Device& device) {
    if (address == nullptr) return;
    Device::RefuseDuringCapture();
    device.FinishAll();
    device.Free(address);
  });
}

cudaError_t cudaMemGetInfo(size_t* free, size_t* total) {
  return Call([&](Device& device) {
    device.OpenContext();
    *total = settings().memory;
    *free = *total - device.Used(thread_state().gpu);
  });
}

cudaError_t cudaHostRegister(void* address, size_t size, unsigned) {
  return Call([&](Device& device) { device.Pin(address, size); });
}

cudaError_t cudaHostUnregister(void* address) {
  return Call([&](Device& device) { device.Unpin(address); });
}

cudaError_t cudaHostAlloc(void** address, size_t size, unsigned) {
  return Call([&](Device& device) {
    Device::RefuseDuringCapture();
    constexpr size_t kPage = 4096;
    *address = std::memset(std::aligned_alloc(kPage, (size / kPage + 1) * kPage), kPattern, size);
    device.Pin(*address, size);
  });
}

cudaError_t cudaMallocHost(void** address, size_t size) { return cudaHostAlloc(address, size, 0); }

cudaError_t cudaFreeHost(void* address) {
  return Call([&](Device& device) {
    if (address == nullptr) return;
    device.FinishAll();
    std::free(std::memset(address, kPattern, device.Unpin(address)));
  });
}

cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* attributes, const void* address) {
  return Call([&](Device& device) {
    *attributes = {};
    const Allocation* allocation = device.Holding(address);
    if (allocation == nullptr) return;
    attributes->type = allocation->gpu < 0 ? cudaMemoryTypeHost : cudaMemoryTypeDevice;
    attributes->device = std::max(allocation->gpu, 0);
    attributes->devicePointer = const_cast<void*>(address);
  });
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t size, cudaMemcpyKind,
                            cudaStream_t stream) {
  return Call([&](Device& device) { device.Copy(to, from, size, device.Find(stream)); });
}

// A copy from ordinary memory to a GPU may return before it has arrived.
cudaError_t cudaMemcpy(void* to, const void* from, size_t size, cudaMemcpyKind) {
  return Call([&](Device& device) {
    Stream& stream = device.Find(nullptr);
    device.Copy(to, from, size, stream);
    if (device.Holding(from) == nullptr) return;
    Record("blocking_copy", std::to_string(size));
    Wait(device, stream);
  });
}

cudaError_t cudaMemsetAsync(void* address, int value, size_t size, cudaStream_t stream) {
  return Call([&](Device& device) {
    if (size == 0) return;
    device.Enqueue(device.Find(stream), [=, &device](Stream& on) {
      if (!on.skipped_kernel) std::memset(device.Resolve(address, on), value, size);
    });
  });
}

cudaError_t cudaMemset(void* address, int value, size_t size) {
  return cudaMemsetAsync(address, value, size, nullptr);
}

// Streams and events. No stream waits for the default one.

cudaError_t cudaStreamCreate(cudaStream_t* stream) {
  return Call(
      [&](Device& device) { *stream = reinterpret_cast<cudaStream_t>(&device.NewStream()); });
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned) {
  return cudaStreamCreate(stream);
}

cudaError_t cudaStreamCreateWithPriority(cudaStream_t* stream, unsigned, int) {
  return cudaStreamCreate(stream);
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  return Call([&](Device& device) { device.Find(stream).destroyed = true; });
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  return Call([&](Device& device) {
    Record("synchronize_stream");
    Wait(device, device.Find(stream));
  });
}

cudaError_t cudaStreamQuery(cudaStream_t stream) { return cudaStreamSynchronize(stream); }

cudaError_t cudaEventCreate(cudaEvent_t* event) {
  return Call([&](Device&) { *event = reinterpret_cast<cudaEvent_t>(new Event); });
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned) {
  return cudaEventCreate(event);
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  return Call([&](Device&) { delete &Find(event); });
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  return Call([&](Device& device) {
    Stream& on = device.Find(stream);
    Find(event) = {&on, on.queued};
  });
}

cudaError_t cudaEventRecordWithFlags(cudaEvent_t event, cudaStream_t stream, unsigned) {
  return cudaEventRecord(event, stream);
}

cudaError_t cudaEventSynchronize(cudaEvent_t handle) {
  return Call([&](Device& device) {
    Device::RefuseDuringCapture();
    const Event& event = Find(handle);
    if (event.stream != nullptr) device.Finish(*event.stream, event.position);
  });
}

// Work is done only for a caller who keeps asking.
cudaError_t cudaEventQuery(cudaEvent_t handle) {
  return Call([&](Device& device) {
    Device::RefuseDuringCapture();
    Event& event = Find(handle);
    Stream* stream = event.stream;
    if (stream == nullptr || stream->queued - stream->queue.size() >= event.position) return;
    if (++event.queries < 100) throw Failure{cudaErrorNotReady};
    device.Finish(*stream, event.position);
  });
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t handle, unsigned) {
  return Call([&](Device& device) {
    const Event event = Find(handle);
    if (event.stream == nullptr) return;
    device.Enqueue(device.Find(stream),
                   [event, &device](Stream&) { device.Finish(*event.stream, event.position); });
  });
}

// The autotuner divides by this, and repeats a kernel less the longer it takes.
cudaError_t cudaEventElapsedTime(float* milliseconds, cudaEvent_t, cudaEvent_t) {
  *milliseconds = 50;
  return cudaSuccess;
}

// Graphs. A capture covers one stream.

cudaError_t cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode* mode) {
  std::swap(*mode, thread_state().capture_mode);
  return cudaSuccess;
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode) {
  return Call([&](Device& device) {
    static uint64_t captures = 0;
    Stream& on = device.Find(stream);
    if (on.is_default || on.capture != cudaStreamCaptureStatusNone) {
      throw Failure{cudaErrorIllegalState};
    }
    on.capture = cudaStreamCaptureStatusActive;
    on.capture_id = ++captures;
    thread_state().capturing = &on;
  });
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) {
  return Call([&](Device& device) {
    Stream& on = device.Find(stream);
    *graph = nullptr;
    thread_state().capturing = nullptr;
    Graph captured = std::exchange(on.captured, {});
    if (std::exchange(on.capture, cudaStreamCaptureStatusNone) != cudaStreamCaptureStatusActive) {
      throw Failure{cudaErrorStreamCaptureInvalidated};
    }
    Record("capture");
    *graph = reinterpret_cast<cudaGraph_t>(new Graph(std::move(captured)));
  });
}

cudaError_t cudaStreamGetCaptureInfo(cudaStream_t stream, cudaStreamCaptureStatus* status,
                                     unsigned long long* id, cudaGraph_t* graph,
                                     const cudaGraphNode_t**, const cudaGraphEdgeData**, size_t*) {
  return Call([&](Device& device) {
    Stream& on = device.Find(stream);
    *status = on.capture;
    if (id != nullptr) *id = on.capture_id;
    if (graph != nullptr) *graph = reinterpret_cast<cudaGraph_t>(&on.captured);
  });
}

cudaError_t cudaStreamIsCapturing(cudaStream_t stream, cudaStreamCaptureStatus* status) {
  return cudaStreamGetCaptureInfo(stream, status, nullptr, nullptr, nullptr, nullptr, nullptr);
}

cudaError_t cudaGraphGetNodes(cudaGraph_t graph, cudaGraphNode_t*, size_t* count) {
  *count = reinterpret_cast<Graph*>(graph)->size();
  return cudaSuccess;
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t* ready, cudaGraph_t graph, unsigned long long) {
  *ready = reinterpret_cast<cudaGraphExec_t>(new Graph(*reinterpret_cast<Graph*>(graph)));
  return cudaSuccess;
}

cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t* ready, cudaGraph_t graph,
                                          unsigned long long flags) {
  return cudaGraphInstantiate(ready, graph, flags);
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t graph, cudaStream_t stream) {
  return Call([&](Device& device) {
    Record("replay");
    static auto* const kReplayed = new std::set<cudaGraphExec_t>;
    if (settings().fault == "later_replays" && !kReplayed->insert(graph).second) return;
    for (const Work& work : *reinterpret_cast<Graph*>(graph)) {
      device.Enqueue(device.Find(stream), work);
    }
  });
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
  delete reinterpret_cast<Graph*>(graph);
  return cudaSuccess;
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t graph) {
  delete reinterpret_cast<Graph*>(graph);
  return cudaSuccess;
}

// Torch's own kernels. The calls that start with underscores are those that nvcc generates.

void** __cudaRegisterFatBinary(void* binary) { return static_cast<void**>(binary); }

void __cudaRegisterFunction(void**, const char* stub, char*, const char* name) {
  Call([&](Device&) { built_in_kernels()[stub] = {name}; });
}

unsigned __cudaPushCallConfiguration(dim3, dim3, size_t, cudaStream_t stream) {
  configured_stream = stream;
  return 0;
}

cudaError_t __cudaPopCallConfiguration(dim3*, dim3*, size_t*, cudaStream_t* stream) {
  *stream = configured_stream;
  return cudaSuccess;
}

cudaError_t __cudaGetKernel(const void** kernel, const void* stub) {
  *kernel = stub;
  return cudaSuccess;
}

cudaError_t cudaLaunchKernel(const void* stub, dim3, dim3, void** arguments, size_t,
                             cudaStream_t stream) {
  const char* name = "";
  Call([&](Device&) {
    BuiltInKernel& kernel = built_in_kernels().try_emplace(stub, "").first->second;
    if (!std::exchange(kernel.loaded, true)) Record("load_module", kernel.name);
    name = kernel.name;
  });
  return Launch(name, arguments, stream);
}

cudaError_t __cudaLaunchKernel(const void* stub, dim3 grid, dim3 block, void** arguments,
                               size_t shared, cudaStream_t stream) {
  return cudaLaunchKernel(stub, grid, block, arguments, shared, stream);
}

cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t* launch, const void* stub,
                                void** arguments) {
  return cudaLaunchKernel(stub, {}, {}, arguments, 0, launch->stream);
}

cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* attributes, const void*) {
  *attributes = {};
  attributes->maxThreadsPerBlock = 1024;
  attributes->binaryVersion = attributes->ptxVersion = settings().capability;
  return cudaSuccess;
}

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int* blocks, const void*, int,
                                                                   size_t, unsigned) {
  *blocks = 1;
  return cudaSuccess;
}

}  // extern "C"
// NOLINTEND(readability-identifier-naming, bugprone-reserved-identifier)

}  // namespace stand_in
