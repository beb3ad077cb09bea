// Operators that copy a CUDA tensor, each in a way that troubles a server.
#include <ATen/core/Tensor.h>
#include <ATen/ops/empty_like.h>
#include <torch/library.h>

// Declared here, so that this file compiles without CUDA's headers.
extern "C" int aoti_torch_get_current_cuda_stream(int device, void** stream);
extern "C" int cudaStreamIsCapturing(void* stream, int* status);
extern "C" int cudaStreamSynchronize(void* stream);

namespace {

at::Tensor CopyTo(const at::Tensor& x, at::Device device) {
  return at::empty_like(x, x.options().device(device)).copy_(x);
}

void* StreamOf(const at::Tensor& x) {
  void* stream = nullptr;
  aoti_torch_get_current_cuda_stream(x.get_device(), &stream);
  return stream;
}

// Waiting for a stream ruins its capture.
at::Tensor CopyAfterWaiting(const at::Tensor& x) {
  cudaStreamSynchronize(StreamOf(x));
  return x.clone();
}

// Like an operator that works on a stream of its own, which a capture does not see.
at::Tensor CopyUnlessCaptured(const at::Tensor& x) {
  int capturing = 0;
  cudaStreamIsCapturing(StreamOf(x), &capturing);
  return capturing != 0 ? at::empty_like(x) : x.clone();
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(tests, library) {
  library.def("copy_to(Tensor x, Device device) -> Tensor", CopyTo);
  library.def("copy_after_waiting(Tensor x) -> Tensor", CopyAfterWaiting);
  library.def("copy_unless_captured(Tensor x) -> Tensor", CopyUnlessCaptured);
}
