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

// The position in "anything__2".
std::optional<size_t> PositionIn(std::string_view name) {
  size_t position = 0;
  const size_t suffix = name.rfind("__");
  const bool numbered =
      suffix != std::string_view::npos && absl::SimpleAtoi(name.substr(suffix + 2), &position);
  return numbered ? std::optional(position) : std::nullopt;
}

// The tensor that an entry's name stands for. Nothing for a plain name, which is a loose one that
// neither is the package's own nor ends in a position.
absl::StatusOr<std::optional<size_t>> FindByName(const TensorSpecs& specs,
                                                 const TensorConfig& config) {
  const absl::StatusOr<size_t> found = specs.Find(config.tensor);
  if (found.ok()) return *found;
  if (!config.match_loosely) return found.status();
  const std::optional<size_t> position = PositionIn(config.tensor);
  if (position && *position >= specs.size()) return found.status();
  return position;
}

// How much of an entry must agree with a tensor.
enum class Evidence : uint8_t { kDTypeAndShape, kDType, kNone };

bool Fits(const TensorConfig& config, const TensorSpec& spec, Evidence evidence) {
  if (evidence == Evidence::kNone) return true;
  if (config.dtype && spec.sources.dtype != Source::kDefault &&
      config.dtype != NameOf(spec.dtype)) {
    return false;
  }
  if (evidence == Evidence::kDType) return true;
  const auto agree = [](int64_t a, int64_t b) { return a == b || a == -1 || b == -1; };
  return !config.triton_shape || spec.sources.shape == Source::kDefault ||
         std::ranges::equal(config.triton_shape->inner, spec.StaticShape(), agree);
}

// Which entry describes each tensor, or null.
using Matches = std::vector<const TensorConfig*>;

std::vector<size_t> FreeTensorsFor(const TensorConfig& config, const TensorSpecs& specs,
                                   const Matches& matches, Evidence evidence) {
  std::vector<size_t> free;
  for (size_t i = 0; i < specs.size(); ++i) {
    if (matches[i] == nullptr && Fits(config, specs[i], evidence)) free.push_back(i);
  }
  return free;
}

// Places each entry that fits just one free tensor, over and over, and gives the entries that are
// left. None is left exactly if there is one way to place them all, so their order never decides.
std::vector<const TensorConfig*> Eliminate(std::vector<const TensorConfig*> entries,
                                           const TensorSpecs& specs, Evidence evidence,
                                           Matches& matches) {
  const auto place = [&](const TensorConfig* entry) {
    const std::vector<size_t> free = FreeTensorsFor(*entry, specs, matches, evidence);
    if (free.size() == 1) matches[free[0]] = entry;
    return free.size() == 1;
  };
  while (std::erase_if(entries, place) > 0) {
  }
  return entries;
}

absl::Status AskForPosition(const TensorConfig& config, const TensorSpecs& specs,
                            const Matches& matches) {
  constexpr size_t kMostShown = 8;
  std::vector<size_t> free = FreeTensorsFor(config, specs, matches, Evidence::kDTypeAndShape);
  if (free.size() < 2) free = FreeTensorsFor(config, specs, matches, Evidence::kNone);
  if (free.size() < 2) return WithContext(config.origin, specs.Find(config.tensor).status());
  const auto spell = [&](std::string* out, size_t i) {
    absl::StrAppend(out, Quote(absl::StrCat(config.tensor, "__", i)), " for ", specs.Label(i));
  };
  return Invalid(
      config.origin, ": the package has no tensor ", Quote(config.tensor),
      ", and `data_type` and `dims` do not tell which one is meant; end the name in the tensor's ",
      "position: write ",
      absl::StrJoin(std::span(free).first(std::min(free.size(), kMostShown)), ", or ", spell),
      free.size() > kMostShown ? ", and so on" : "");
}

// A config may contradict the package, so weaker evidence counts where nothing fits the stronger.
// That never settles a doubt, since whatever fits the stronger also fits the weaker.
absl::StatusOr<Matches> PlacePlainNames(const std::vector<const TensorConfig*>& entries,
                                        const TensorSpecs& specs, const Matches& by_name) {
  const TensorConfig* doubtful = nullptr;
  for (const Evidence evidence : {Evidence::kDTypeAndShape, Evidence::kDType, Evidence::kNone}) {
    Matches matches = by_name;
    const std::vector<const TensorConfig*> left = Eliminate(entries, specs, evidence, matches);
    if (left.empty()) return matches;
    if (doubtful == nullptr) doubtful = left[0];
  }
  return AskForPosition(*doubtful, specs, by_name);
}

absl::StatusOr<Matches> Match(std::span<const TensorConfig> configs, const TensorSpecs& specs) {
  Matches matches(specs.size());
  std::vector<const TensorConfig*> plain;
  for (const TensorConfig& config : configs) {
    ASSIGN_OR_RETURN(const std::optional<size_t> i, FindByName(specs, config),
                     WithContext(config.origin, _));
    if (!i) {
      plain.push_back(&config);
    } else if (const TensorConfig* first = std::exchange(matches[*i], &config)) {
      return Invalid(config.origin, ": ", specs.Label(*i), " is already described at ",
                     first->origin);
    }
  }
  return PlacePlainNames(plain, specs, matches);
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
    return Invalid(label, " is ", NameOf(spec.dtype), " in the package, but is declared as ",
                   NameOf(dtype), "; nothing is ever cast");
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
  ASSIGN_OR_RETURN(Matches matched, Match(configs, before));
  for (size_t i = 0; i < specs.size(); ++i) {
    if (matched[i] == nullptr) continue;
    const TensorConfig& config = *matched[i];
    RETURN_IF_ERROR(WithContext(config.origin, ApplyDType(config, before.Label(i), specs[i])));
    if (config.name) Rename(specs[i], *config.name, Source::kManifest);
  }
  for (const TensorConfig& config : configs) {
    if (config.name && std::ranges::count(specs, *config.name, &TensorSpec::name) > 1) {
      return Invalid(config.origin, ": two ", role, "s would be named ", Quote(*config.name));
    }
  }
  return matched;
}

}  // namespace aotiserve
