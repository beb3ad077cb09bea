// Copies one model's files out of whatever the user pointed at, or says what that file is instead.
#pragma once

#include <filesystem>
#include <string_view>

#include <absl/status/status.h>

namespace aotiserve {

// Where Unpack puts what an archive keeps outside the model's own folder.
inline constexpr std::string_view kExportedProgramFile = "exported_program";
inline constexpr std::string_view kWeightsFolder = "weights";

// In an archive, a model with such a name is a variant of the one other model. Unpack puts it in a
// folder of that name.
bool IsVariantName(std::string_view name);

// `file` is a .pt2 archive or a bare library. `model` picks among an archive's models, and may be
// empty if there is one. Nothing is ever compiled, whatever the archive asks for.
absl::Status Unpack(const std::filesystem::path& file, std::string_view model,
                    const std::filesystem::path& folder);

}  // namespace aotiserve
