// A custom operator, as a user would build it for `op_libraries`.
#include <ATen/core/Tensor.h>
#include <torch/library.h>

TORCH_LIBRARY(tests, library) {
  library.def("add_one(Tensor x) -> Tensor", [](const at::Tensor& x) { return x.add(1); });
}
