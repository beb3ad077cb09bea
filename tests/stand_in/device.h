// A stand-in for a machine's CUDA GPUs. Tests preload it, and it answers the calls of cudart, the
// driver, NVML, cuBLAS and cuDNN. It shows ordering, lifetimes, allocation and warm-up, and nothing
// about speed. CONTRIBUTING.md lists its settings.
#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include <cuda_runtime_api.h>

namespace stand_in {

// Fresh and freed memory hold this byte. As a float32 it is 0.0115, and as an index it is huge.
inline constexpr int kPattern = 0x3c;

struct Settings {
  std::vector<int> visible;  // The machine's number for each GPU that this process sees.
  size_t memory = 0;         // Of each GPU, in bytes.
  int capability = 0;        // 90
  bool runs_kernels = true;
  size_t context_memory = 0;  // What a process takes of a GPU just by using it.
  bool exclusive = false;     // A GPU admits one process.
  bool is_slice = false;      // NVML knows each GPU only as a MIG slice.
  int driver = 0;             // 13020 for one that runs CUDA 13.2.
  std::string fault;          // What it computes wrongly.
};
const Settings& settings();

// Appends "PID CALL DETAIL" to the file that tests read.
void Record(std::string_view call, std::string_view detail = "");

// A call, a copy or a kernel throws this to fail. A kernel's failure is sticky.
struct Failure {
  cudaError_t error;
};

struct Stream;
using Work = std::function<void(Stream&)>;
using Graph = std::vector<Work>;

struct Stream {
  int gpu = 0;
  bool is_default = false;
  bool destroyed = false;
  // It has skipped a kernel that nobody wrote by hand, so it copies only the pattern to the host.
  bool skipped_kernel = false;
  std::deque<Work> queue;
  uint64_t queued = 0;  // Ever.
  cudaStreamCaptureStatus capture = cudaStreamCaptureStatusNone;
  uint64_t capture_id = 0;
  Graph captured;
};

struct Allocation {
  size_t size = 0;
  int gpu = -1;                // -1 for pinned host memory.
  std::byte* bytes = nullptr;  // Where the contents are. A device address itself cannot be read.
};

struct ThreadState {
  int gpu = 0;
  cudaError_t last_error = cudaSuccess;
  cudaStreamCaptureMode capture_mode = cudaStreamCaptureModeGlobal;
  Stream* capturing = nullptr;
};
ThreadState& thread_state();

// All GPUs of one process. Work waits in its stream until a call demands its result, which is as
// late as CUDA's rules allow. Reach it through Call.
class Device {
 public:
  Stream& NewStream();
  Stream& Find(cudaStream_t handle);
  void Enqueue(Stream& stream, Work work);
  // Carries out the first `count` works that `stream` was ever given.
  void Finish(Stream& stream, uint64_t count);
  void FinishAll();
  // For calls that CUDA forbids to a thread that is capturing a graph.
  static void RefuseDuringCapture();

  void* Allocate(size_t size);
  void Free(void* address);
  void Pin(void* address, size_t size);
  size_t Unpin(void* address);
  // By all processes.
  size_t Used(int gpu) const;
  // Gives this process a context on its current GPU, unless it has one.
  void OpenContext();
  // Null for ordinary host memory.
  const Allocation* Holding(const void* address) const;
  // The contents at a device or pinned address, for work on `stream`.
  std::byte* Resolve(const void* address, const Stream& stream) const;
  void Copy(void* to, const void* from, size_t size, Stream& stream);

  cudaError_t sticky_error() const { return sticky_error_; }

  static Device& Get();
  static std::recursive_mutex& mutex();

 private:
  size_t UsedHere(int gpu) const;

  std::set<int> contexts_;
  std::deque<Stream> streams_;
  std::map<int, Stream*> default_streams_;
  std::map<const std::byte*, Allocation> allocations_;
  cudaError_t sticky_error_ = cudaSuccess;
};

// Runs one call of CUDA's API, alone, and gives its error code.
template <typename Body>
cudaError_t Call(Body body) {
  const std::lock_guard lock(Device::mutex());
  Device& device = Device::Get();
  try {
    if (device.sticky_error() != cudaSuccess) throw Failure{device.sticky_error()};
    body(device);
    return cudaSuccess;
  } catch (const Failure& failure) {
    // CUDA does not count "not ready" as an error.
    if (failure.error != cudaErrorNotReady) thread_state().last_error = failure.error;
    return failure.error;
  }
}

}  // namespace stand_in
