#include "runtime/signature/naming.h"

#include <algorithm>
#include <numeric>

#include <absl/container/flat_hash_set.h>
#include <absl/status/status_macros.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>

#include "config/text.h"

namespace aotiserve {
namespace {

using Path = std::vector<std::string>;

// A leaf named "`prefix`a.b", that Triton calls "`root`[a][b]".
TensorSpec NameLeaf(std::string_view prefix, std::string_view root, const Path& path, size_t leaf) {
  TensorSpec spec{.name = absl::StrCat(prefix, path.empty() ? "0" : absl::StrJoin(path, ".")),
                  .aliases = {std::string(root)},
                  .leaf = leaf};
  for (const std::string& key : path) absl::StrAppend(spec.aliases.data(), "[", key, "]");
  spec.sources.name = Source::kCallSpec;
  return spec;
}

// By name, or else by the position in "anything__2", or else the only tensor.
absl::StatusOr<size_t> FindLoosely(const TensorSpecs& specs, std::string_view name) {
  absl::StatusOr<size_t> by_name = specs.Find(name);
  if (by_name.ok()) return by_name;
  size_t position = 0;
  const size_t suffix = name.rfind("__");
  const bool numbered =
      suffix != std::string_view::npos && absl::SimpleAtoi(name.substr(suffix + 2), &position);
  if (!numbered) return specs.size() == 1 ? 0 : by_name;
  return position < specs.size() ? position : by_name;
}

void Rename(TensorSpec& spec, std::string name, Source source) {
  spec.aliases.push_back(std::exchange(spec.name, std::move(name)));
  spec.sources.name = source;
}

std::vector<TensorSpec> Finish(std::string_view role, std::vector<TensorSpec> specs) {
  absl::flat_hash_set<std::string> names;
  const bool usable = std::ranges::all_of(specs, [&](const TensorSpec& spec) {
    return IsPrintableName(spec.name) && names.insert(spec.name).second;
  });
  for (size_t i = 0; i < specs.size(); ++i) {
    specs[i].aliases.push_back(absl::StrCat(role, "__", i));
    if (usable) continue;
    specs[i].name = absl::StrCat(role, "_", i);
    specs[i].sources.name = Source::kDefault;
  }
  return specs;
}

absl::Status ApplyDType(const TensorConfig& config, const std::string& label, TensorSpec& spec) {
  if (!config.dtype) return absl::OkStatus();
  ASSIGN_OR_RETURN(const DType dtype, ParseDType(*config.dtype));
  if (spec.sources.dtype != Source::kDefault && dtype != spec.dtype) {
    return absl::InvalidArgumentError(absl::StrCat(label, " is ", NameOf(spec.dtype),
                                                   " in the package, but the manifest says ",
                                                   NameOf(dtype), "; nothing is ever cast"));
  }
  spec.dtype = dtype;
  spec.sources.dtype = Source::kManifest;
  return absl::OkStatus();
}

}  // namespace

size_t CountInputLeaves(const CallSpec& call) {
  return LeafPaths(call.args).size() + LeafPaths(call.kwargs).size();
}

std::optional<std::vector<size_t>> LocateInputs(std::span<const CompiledInput> inputs,
                                                size_t leaves) {
  std::vector<size_t> located(inputs.size());
  if (inputs.size() == leaves || inputs.empty()) {
    std::iota(located.begin(), located.end(), 0);
    return located;
  }
  // Argument numbers count parameters too, so only their differences are known. They place the
  // inputs if they reach from the first leaf to the last, or if nothing at all comes before them.
  const int first = inputs.front().argument;
  const size_t reach = inputs.back().argument - first + 1;
  if (reach > leaves || (reach < leaves && first != 0)) return std::nullopt;
  std::ranges::transform(inputs, located.begin(),
                         [&](const auto& in) { return in.argument - first; });
  return std::ranges::is_sorted(located) ? std::optional(located) : std::nullopt;
}

std::vector<TensorSpec> NameInputs(const CallSpec& call, std::span<const size_t> leaves,
                                   const Declaration* declaration) {
  const std::vector<Path> args = LeafPaths(call.args);
  const std::vector<Path> kwargs = LeafPaths(call.kwargs);
  std::vector<TensorSpec> specs;
  for (const size_t leaf : leaves) {
    if (leaf >= args.size()) {
      specs.push_back(NameLeaf("", "KWARGS", kwargs[leaf - args.size()], leaf));
      continue;
    }
    Path path = args[leaf];
    specs.push_back(NameLeaf("input_", "ARGS", path, leaf));
    const size_t position =
        std::ranges::find(call.args.children, path[0], &Tree::key) - call.args.children.begin();
    if (declaration != nullptr && position < declaration->arguments.size()) {
      path[0] = declaration->arguments[position];
      Rename(specs.back(), absl::StrJoin(path, "."), declaration->source);
    }
  }
  return Finish("input", std::move(specs));
}

std::vector<TensorSpec> NameOutputs(const Tree& result, std::span<const size_t> leaves) {
  const std::vector<Path> paths = LeafPaths(result);
  const std::string_view prefix = result.kind == Tree::Kind::kDict ? "" : "output_";
  std::vector<TensorSpec> specs;
  for (const size_t leaf : leaves) specs.push_back(NameLeaf(prefix, "RESULT", paths[leaf], leaf));
  return Finish("output", std::move(specs));
}

std::vector<TensorSpec> OrdinalNames(std::string_view role, size_t count) {
  return Finish(role, std::vector<TensorSpec>(count));
}

absl::StatusOr<std::vector<const TensorConfig*>> ApplyConfigs(const std::string& role,
                                                              std::span<const TensorConfig> configs,
                                                              std::vector<TensorSpec>& specs) {
  const TensorSpecs before(role, specs);
  std::vector<const TensorConfig*> matched(specs.size());
  for (const TensorConfig& config : configs) {
    ASSIGN_OR_RETURN(
        const size_t i,
        config.match_loosely ? FindLoosely(before, config.tensor) : before.Find(config.tensor),
        WithContext(config.origin, _));
    if (matched[i] != nullptr) {
      return absl::InvalidArgumentError(absl::StrCat(
          config.origin, ": ", before.Label(i), " is already described at ", matched[i]->origin));
    }
    matched[i] = &config;
    RETURN_IF_ERROR(WithContext(config.origin, ApplyDType(config, before.Label(i), specs[i])));
    if (config.name) Rename(specs[i], *config.name, Source::kManifest);
  }
  for (const TensorConfig& config : configs) {
    if (config.name && std::ranges::count(specs, *config.name, &TensorSpec::name) > 1) {
      return absl::InvalidArgumentError(
          absl::StrCat(config.origin, ": two ", role, "s would be named ", Quote(*config.name)));
    }
  }
  return matched;
}

}  // namespace aotiserve
