// The structure of a model's arguments and results, as torch's pytree serialises it.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include <absl/status/statusor.h>

namespace aotiserve {

inline constexpr int kDeepestNesting = 32;

struct Tree {
  // Dataclasses and Hugging Face outputs are dicts. A container that names no keys is a tuple.
  enum class Kind : uint8_t { kLeaf, kTuple, kList, kDict };

  Kind kind = Kind::kLeaf;
  std::string key;  // In the parent: a dict's key, or a position.
  bool key_is_number = true;
  std::vector<Tree> children;
};

struct CallSpec {
  Tree args;
  Tree kwargs;
  Tree result;
};

absl::StatusOr<CallSpec> ParseCallSpec(std::string_view in_spec, std::string_view out_spec);

// The keys that lead to each leaf, in torch's flattened order.
std::vector<std::vector<std::string>> LeafPaths(const Tree& tree);

}  // namespace aotiserve
