#include "tests/stand_in/device.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstdlib>
#include <cstring>
#include <format>
#include <sstream>
#include <string>

#include "tests/stand_in/machine.h"

namespace stand_in {
namespace {

// Follows each allocation, since a GPU lets a kernel read a little too far.
constexpr size_t kSlack = 4096;

int64_t Setting(const char* name, int64_t usual) {
  const char* text = std::getenv(name);
  return text != nullptr ? std::stoll(text) : usual;
}

std::vector<int> VisibleGpus() {
  const int64_t count = Setting("STAND_IN_GPUS", 2);
  std::vector<int> visible;
  if (const char* list = std::getenv("CUDA_VISIBLE_DEVICES")) {
    std::istringstream numbers(list);
    for (int gpu = 0; numbers >> gpu && gpu >= 0 && gpu < count; numbers.ignore()) {
      visible.push_back(gpu);
    }
  } else {
    for (int gpu = 0; gpu < count; ++gpu) visible.push_back(gpu);
  }
  return visible;
}

std::string GpuAndSize(int gpu, size_t size) {
  return std::format("{} {}", settings().visible[gpu], size);
}

}  // namespace

const Settings& settings() {
  static const char* const kFault = std::getenv("STAND_IN_FAULT");
  static const auto* const kSettings =
      new Settings{.visible = VisibleGpus(),
                   .memory = static_cast<size_t>(Setting("STAND_IN_MIB", 8192)) << 20,
                   .capability = static_cast<int>(Setting("STAND_IN_CAPABILITY", 90)),
                   .runs_kernels = Setting("STAND_IN_RUNS_KERNELS", 1) != 0,
                   .context_memory = static_cast<size_t>(Setting("STAND_IN_CONTEXT_MIB", 0)) << 20,
                   .exclusive = Setting("STAND_IN_EXCLUSIVE", 0) != 0,
                   .is_slice = Setting("STAND_IN_MIG", 0) != 0,
                   .driver = static_cast<int>(Setting("STAND_IN_DRIVER", 13020)),
                   .fault = kFault != nullptr ? kFault : ""};
  return *kSettings;
}

void Record(std::string_view call, std::string_view detail) {
  static const char* const kPath = std::getenv("STAND_IN_RECORD");
  if (kPath == nullptr) return;
  static const int kFile = open(kPath, O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0600);
  const std::string line = std::format("{} {} {}\n", getpid(), call, detail);
  std::ignore = write(kFile, line.data(), line.size());
}

ThreadState& thread_state() {
  thread_local ThreadState state;
  return state;
}

// Neither is destroyed, since torch calls CUDA while the process exits.
Device& Device::Get() {
  static auto* const kDevice = new Device;
  return *kDevice;
}

std::recursive_mutex& Device::mutex() {
  static auto* const kMutex = new std::recursive_mutex;
  return *kMutex;
}

void Device::OpenContext() {
  const int gpu = thread_state().gpu;
  if (contexts_.contains(gpu)) return;
  if (settings().exclusive && OthersOn(gpu).count > 0) {
    Record("refused_context");
    throw Failure{cudaErrorDevicesUnavailable};
  }
  if (Used(gpu) + settings().context_memory > settings().memory) {
    throw Failure{cudaErrorMemoryAllocation};
  }
  contexts_.insert(gpu);
  PublishUse(gpu, UsedHere(gpu));
}

Stream& Device::NewStream() {
  OpenContext();
  return streams_.emplace_back(thread_state().gpu);
}

Stream& Device::Find(cudaStream_t handle) {
  if (handle != nullptr && handle != cudaStreamLegacy && handle != cudaStreamPerThread) {
    auto& stream = *reinterpret_cast<Stream*>(handle);
    if (stream.destroyed) throw Failure{cudaErrorInvalidResourceHandle};
    return stream;
  }
  Stream*& stream = default_streams_[thread_state().gpu];
  if (stream == nullptr) (stream = &NewStream())->is_default = true;
  return *stream;
}

void Device::Enqueue(Stream& stream, Work work) {
  if (stream.is_default) Record("default_stream");
  if (stream.capture == cudaStreamCaptureStatusInvalidated) {
    throw Failure{cudaErrorStreamCaptureInvalidated};
  }
  if (stream.capture == cudaStreamCaptureStatusActive) {
    return stream.captured.push_back(std::move(work));
  }
  stream.queue.push_back(std::move(work));
  // A GPU's queue has an end too, at which a launch blocks.
  constexpr size_t kMostQueued = 4096;
  if (++stream.queued > kMostQueued) Finish(stream, stream.queued - kMostQueued);
}

void Device::Finish(Stream& stream, uint64_t count) {
  try {
    while (stream.queued - stream.queue.size() < count) {
      const Work work = std::move(stream.queue.front());
      stream.queue.pop_front();
      work(stream);
    }
  } catch (const Failure& failure) {
    sticky_error_ = failure.error;
    throw;
  }
}

void Device::FinishAll() {
  for (Stream& stream : streams_) {
    if (stream.gpu == thread_state().gpu) Finish(stream, stream.queued);
  }
}

void Device::RefuseDuringCapture() {
  const ThreadState& thread = thread_state();
  if (thread.capturing == nullptr || thread.capture_mode == cudaStreamCaptureModeRelaxed) return;
  thread.capturing->capture = cudaStreamCaptureStatusInvalidated;
  throw Failure{cudaErrorStreamCaptureUnsupported};
}

// The first half of the mapping is the device address, which crashes host code that reads it.
void* Device::Allocate(size_t size) {
  OpenContext();
  const int gpu = thread_state().gpu;
  if (size > settings().memory - std::min(Used(gpu), settings().memory)) {
    Record("out_of_memory", GpuAndSize(gpu, size));
    throw Failure{cudaErrorMemoryAllocation};
  }
  Record("malloc", GpuAndSize(gpu, size));
  const size_t half = (size / kSlack + 2) * kSlack;
  auto* address = static_cast<std::byte*>(
      mmap(nullptr, 2 * half, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));
  mprotect(address + half, half, PROT_READ | PROT_WRITE);
  madvise(address + half, half, MADV_HUGEPAGE);
  std::memset(address + half, kPattern, half);
  allocations_[address] = {size, gpu, address + half};
  PublishUse(gpu, UsedHere(gpu));
  return address;
}

// Work that still uses the address then fails as an illegal access.
void Device::Free(void* address) {
  const auto freed = allocations_.extract(static_cast<std::byte*>(address));
  if (freed.empty()) throw Failure{cudaErrorInvalidValue};
  const Allocation& allocation = freed.mapped();
  Record("free", GpuAndSize(allocation.gpu, allocation.size));
  munmap(address, 2 * (allocation.bytes - freed.key()));
  PublishUse(allocation.gpu, UsedHere(allocation.gpu));
}

void Device::Pin(void* address, size_t size) {
  if (Holding(address) != nullptr) throw Failure{cudaErrorHostMemoryAlreadyRegistered};
  Record("pin", std::to_string(size));
  allocations_[static_cast<std::byte*>(address)] = {size, -1, static_cast<std::byte*>(address)};
}

size_t Device::Unpin(void* address) {
  const auto freed = allocations_.extract(static_cast<std::byte*>(address));
  if (freed.empty()) throw Failure{cudaErrorHostMemoryNotRegistered};
  Record("unpin", std::to_string(freed.mapped().size));
  return freed.mapped().size;
}

size_t Device::Used(int gpu) const { return UsedHere(gpu) + OthersOn(gpu).bytes; }

size_t Device::UsedHere(int gpu) const {
  size_t used = contexts_.contains(gpu) ? settings().context_memory : 0;
  for (const auto& [address, allocation] : allocations_) {
    if (allocation.gpu == gpu) used += allocation.size;
  }
  return used;
}

const Allocation* Device::Holding(const void* address) const {
  const auto* byte = static_cast<const std::byte*>(address);
  auto found = allocations_.upper_bound(byte);
  if (found == allocations_.begin()) return nullptr;
  --found;
  return byte < found->first + found->second.size ? &found->second : nullptr;
}

std::byte* Device::Resolve(const void* address, const Stream& stream) const {
  const Allocation* allocation = Holding(address);
  if (allocation == nullptr || (allocation->gpu >= 0 && allocation->gpu != stream.gpu)) {
    throw Failure{cudaErrorIllegalAddress};
  }
  const auto* byte = static_cast<const std::byte*>(address);
  return allocation->bytes + (byte - std::prev(allocations_.upper_bound(byte))->first);
}

// As on a GPU, ordinary host memory is read at once, and a copy into it waits for the stream.
void Device::Copy(void* to, const void* from, size_t size, Stream& stream) {
  if (size == 0) return;
  const Allocation* target = Holding(to);
  const bool pageable_source = Holding(from) == nullptr;
  const bool pageable_target = target == nullptr;
  const bool to_host = pageable_target || target->gpu < 0;
  std::vector<std::byte> staged;
  if (pageable_source || pageable_target) {
    RefuseDuringCapture();
    Record("blocking_copy", std::to_string(size));
  }
  if (pageable_source) {
    staged.assign(static_cast<const std::byte*>(from), static_cast<const std::byte*>(from) + size);
  }
  Enqueue(stream, [=, this, staged = std::move(staged)](Stream& on) {
    const auto whole = [&](const void* start) {
      if (Holding(static_cast<const std::byte*>(start) + size - 1) != Holding(start)) {
        throw Failure{cudaErrorIllegalAddress};
      }
      return Resolve(start, on);
    };
    void* destination = pageable_target ? to : whole(to);
    std::memmove(destination, pageable_source ? staged.data() : whole(from), size);
    if (to_host && on.skipped_kernel) std::memset(destination, kPattern, size);
  });
  if (pageable_target) Finish(stream, stream.queued);
}

}  // namespace stand_in
