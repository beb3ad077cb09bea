// Reads what numpy.savez and numpy.savez_compressed write.
#pragma once

#include <filesystem>
#include <string>
#include <utility>
#include <vector>

#include <absl/status/statusor.h>

#include "runtime/tensor/tensor.h"

namespace aotiserve {

// The arrays, each under its name. Pickled objects are refused.
absl::StatusOr<std::vector<std::pair<std::string, Tensor>>> ReadNpz(
    const std::filesystem::path& file);

// Numpy has no bfloat16, so float32 stands for it. Any other array stays as it is.
Tensor NarrowTo(DType dtype, const Tensor& array);

}  // namespace aotiserve
