// The identity, but certain values make it fail in every way that a model can.
#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <span>
#include <stdexcept>

#include <ATen/core/Tensor.h>
#include <torch/library.h>

TORCH_LIBRARY_FRAGMENT(tests, library) {
  library.def("misbehave(Tensor x) -> Tensor", [](const at::Tensor& x) {
    for (const float value : std::span(x.const_data_ptr<float>(), x.numel())) {
      if (value == 101) std::abort();
      if (value == 102) raise(SIGSEGV);
      if (value == 103) raise(SIGFPE);
      if (value == 104) raise(SIGKILL);
      if (value == 105) _exit(3);
      if (value == 106) sleep(3600);
      if (value == 107) throw std::runtime_error("no 107 in /srv/secret/table.bin\nsecond line");
      if (value == 108) throw std::runtime_error("CUDA error: device-side assert triggered");
      if (value == 109 || (value == 110 && x.size(0) > 2)) throw std::bad_alloc();
    }
    return x.clone();
  });
}
