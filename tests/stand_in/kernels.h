// The kernels of the test models, written again by hand for the CPU.
#pragma once

#include <string_view>

#include "tests/stand_in/device.h"

namespace stand_in {

// Queues the kernel of this name, with a copy of its arguments. A kernel that is not written by
// hand is skipped. `name` must last as long as the process.
cudaError_t Launch(std::string_view name, void** arguments, cudaStream_t stream);

// The same for a library's work, which is skipped too once its inputs mean nothing.
cudaError_t Launch(Work work, cudaStream_t stream);

// The work of a kernel that is skipped.
void Skip(Stream& stream);

// The contents at a device address.
template <typename T>
T* On(const Stream& stream, const T* address) {
  return reinterpret_cast<T*>(Device::Get().Resolve(address, stream));
}

}  // namespace stand_in
