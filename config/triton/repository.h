// Reads a folder that is laid out for Triton: MODEL/config.pbtxt and MODEL/VERSION/model.pt2.
#pragma once

#include <filesystem>

#include "config/manifest.h"

namespace aotiserve {

// Not if it holds a manifest.yaml or a .pt2 file of its own.
bool IsTritonRepository(const std::filesystem::path& target);

// A model whose config cannot be followed has that as its `problem`, so the others may be served.
Manifest ReadTritonRepository(const std::filesystem::path& folder);

}  // namespace aotiserve
