// Lets a test keep an instance busy for as long as it likes, with no timing.
#include <cstdlib>
#include <fstream>

#include <ATen/core/Tensor.h>
#include <torch/library.h>

TORCH_LIBRARY_FRAGMENT(tests, library) {
  library.def("wait_at_gate(Tensor x) -> Tensor", [](const at::Tensor& x) {
    // GATE names a pipe, and a read from it blocks until the test closes its end.
    if (*x.const_data_ptr<float>() == 42) std::ifstream(std::getenv("GATE")).get();
    return x.clone();
  });
}
