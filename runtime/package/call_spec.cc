#include "runtime/package/call_spec.h"

#include <absl/status/status_macros.h>
#include <nlohmann/json.hpp>

#include "config/text.h"

namespace aotiserve {
namespace {

using nlohmann::json;

// A dict's context is its keys; a dataclass's is [fields, fields that are None]; a defaultdict's is
// an object that holds its keys. Anything else gives no keys.
json KeysOf(const json& context) {
  json keys = context.is_string()
                  ? json::parse(context.get<std::string>(), nullptr, /*allow_exceptions=*/false)
                  : context;
  if (keys.is_object()) return keys.value("dict_context", json());
  if (keys.is_array() && !keys.empty() && keys[0].is_array()) return std::move(keys[0]);
  return keys;
}

absl::StatusOr<Tree> ToTree(const json& node, int depth) {
  Tree tree;
  if (node.at("type").is_null()) return tree;
  if (depth > kDeepestNesting) {
    return Invalid("its arguments or results nest more than ", kDeepestNesting,
                   " levels deep; wrap the model in a module with a flatter call");
  }
  const json& children = node.at("children_spec");
  const json keys = KeysOf(node.at("context"));
  const bool keyed = keys.is_array() && keys.size() == children.size();
  tree.kind = node["type"] == "builtins.list" ? Tree::Kind::kList : Tree::Kind::kTuple;
  if (keyed) tree.kind = Tree::Kind::kDict;
  for (size_t i = 0; i < children.size(); ++i) {
    ASSIGN_OR_RETURN(Tree child, ToTree(children.at(i), depth + 1));
    const json key = keyed ? keys[i] : json(i);
    child.key = key.is_string() ? key.get<std::string>() : key.dump();
    child.key_is_number = key.is_number_integer();
    tree.children.push_back(std::move(child));
  }
  return tree;
}

void CollectPaths(const Tree& tree, std::vector<std::string>& path,
                  std::vector<std::vector<std::string>>& paths) {
  if (tree.kind == Tree::Kind::kLeaf) paths.push_back(path);
  for (const Tree& child : tree.children) {
    path.push_back(child.key);
    CollectPaths(child, path, paths);
    path.pop_back();
  }
}

}  // namespace

absl::StatusOr<CallSpec> ParseCallSpec(std::string_view in_spec, std::string_view out_spec) try {
  // Each spec is [protocol, tree], and the inputs' tree is the pair (args, kwargs).
  const json in = json::parse(in_spec);
  const json& pair = in.at(1).at("children_spec");
  CallSpec spec;
  ASSIGN_OR_RETURN(spec.args, ToTree(pair.at(0), 0));
  ASSIGN_OR_RETURN(spec.kwargs, ToTree(pair.at(1), 0));
  ASSIGN_OR_RETURN(spec.result, ToTree(json::parse(out_spec).at(1), 1));
  return spec;
} catch (const json::exception& error) {
  return Invalid("its call spec cannot be read (", error.what(),
                 "); export it through torch.export.export");
}

std::vector<std::vector<std::string>> LeafPaths(const Tree& tree) {
  std::vector<std::string> path;
  std::vector<std::vector<std::string>> paths;
  CollectPaths(tree, path, paths);
  return paths;
}

}  // namespace aotiserve
