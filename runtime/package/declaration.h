// The names and bounds that were declared at export. Only some packages keep them.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <absl/status/statusor.h>

#include "config/manifest.h"
#include "runtime/package/size_condition.h"

namespace aotiserve {

// Where a fact about a model came from. Later sources win.
enum class Source : uint8_t {
  kDefault,
  kCallSpec,
  kWrapper,
  kProbe,
  kExportedProgram,
  kExportHelper,
  kManifest,
};

std::string_view NameOf(Source source);

struct DeclaredInput {
  size_t leaf = 0;                 // Among all the call's leaves, constants included.
  std::vector<std::string> shape;  // Sizes and formulas.
  std::optional<Interval> range;
};

struct Declaration {
  Source source = Source::kDefault;
  std::vector<std::string> arguments;  // The names of forward's positional arguments.
  std::vector<DeclaredInput> inputs;   // The tensors, in flattened order.
  std::map<std::string, Interval> dims;
  std::vector<SizeCondition> conditions;
  std::optional<std::vector<std::string>> optimisations;  // Only the export helper records them.
  std::string gave_up;                                    // Why it fell back to slower ones.
};

// From models/NAME.json, which package_pt2(exported_programs=...) writes.
absl::StatusOr<Declaration> ReadExportedProgram(std::string_view text);

// From the metadata that aotiserve.export embeds. docs/exporting.md has the format.
absl::StatusOr<Declaration> ReadHelperMetadata(std::string_view text);

}  // namespace aotiserve
