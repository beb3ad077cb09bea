// Reads one model's config.pbtxt. docs/triton.md lists what becomes of each setting.
#pragma once

#include <array>
#include <filesystem>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include <absl/status/statusor.h>

#include "config/manifest.h"

namespace aotiserve {

inline constexpr std::string_view kPlatform = "torch_aoti";
inline constexpr std::string_view kEnsemblePlatform = "ensemble";

// Triton's name for each numeric dtype, and torch's. They are in the order of the runtime's DType.
// clang-format off
inline constexpr auto kDatatypes = std::to_array<std::pair<std::string_view, std::string_view>>(
    {{"BOOL", "bool"},     {"UINT8", "uint8"},  {"UINT16", "uint16"}, {"UINT32", "uint32"},
     {"UINT64", "uint64"}, {"INT8", "int8"},    {"INT16", "int16"},   {"INT32", "int32"},
     {"INT64", "int64"},   {"FP16", "float16"}, {"BF16", "bfloat16"}, {"FP32", "float32"},
     {"FP64", "float64"}});
// clang-format on
// The position of Triton's name in that table.
absl::StatusOr<size_t> FindDatatype(std::string_view datatype);

// An entry for each version that the config serves, of the `versions` that stand beside `file`. The
// model is named after its folder. Errors name the file. A TorchScript version has its `problem`
// set.
absl::StatusOr<std::vector<ModelConfig>> ParseTritonConfig(const std::string& text,
                                                           const std::filesystem::path& file,
                                                           const std::set<int64_t>& versions);

}  // namespace aotiserve
