#include "runtime/probing/remedies.h"

#include <algorithm>
#include <vector>

#include <absl/strings/str_cat.h>

#include "config/text.h"

namespace aotiserve {

std::string AskForSample(const Signature& signature) {
  std::string arrays;
  for (const TensorSpec& spec : signature.inputs) {
    absl::StrAppend(&arrays, arrays.empty() ? "" : ", ", spec.name);
  }
  return absl::StrCat("Save a real request of several rows with numpy.savez(\"sample.npz\", ",
                      arrays, "), and add this to its manifest entry:\n    sample: sample.npz");
}

std::string AskForEvalMode() {
  return "If that is dropout, export it again after this line:\n    model.eval()";
}

std::string AskForDynamicBatch() {
  return R"(Export it again, from `args` and `kwargs` of two rows or more, with one batch for all inputs:
    batch, shapes = torch.export.Dim("batch", max=64), torch.export.ShapesCollection()
    for x in torch.utils._pytree.tree_leaves((args, kwargs)):
        if torch.is_tensor(x) and x.ndim:
            shapes[x] = {0: batch}
    program = torch.export.export(model, args, kwargs, dynamic_shapes=shapes))";
}

std::string AskForRowsInInput() {
  return "To merge them, export it again so that it takes a copy of that input for each row";
}

std::string AskToDropOutput() {
  return "If callers can do without that output, export it again without it";
}

std::string AskForOffsets(const Signature& signature) {
  if (signature.outputs.size() == 0 || signature.outputs[0].shape.empty()) return "";
  const std::vector<int> rows = signature.outputs[0].shape[0].Symbols();
  std::vector<std::string> offsets;
  std::vector<std::string> ids;
  for (const TensorSpec& spec : signature.inputs) {
    if (spec.offsets_into) return "";
    if (!IsInteger(spec.dtype) || spec.shape.size() != 1 || spec.shape[0].AsConstant()) continue;
    (spec.shape[0].Symbols() == rows ? offsets : ids).push_back(Quote(spec.name));
  }
  if (ids.empty() || ids.size() != offsets.size()) return "";
  std::string remedy =
      "If these inputs are offsets and ids, as EmbeddingBag takes them, add this to its manifest "
      "entry:\n    inputs:";
  for (size_t i = 0; i < ids.size(); ++i) {
    absl::StrAppend(&remedy, "\n      ", offsets[i], ": {offsets_into: ", ids[i], "}");
  }
  return remedy;
}

std::string AskForPads(const Signature& signature, const WrapperFacts& wrapper) {
  const auto is_exact = [&](int dim) { return signature.dims[dim].role == Dim::Role::kExact; };
  const auto has_exact = [&](const Formula& size) {
    return std::ranges::any_of(size.Symbols(), is_exact);
  };
  std::string lines;
  for (const TensorSpec& spec : signature.inputs) {
    if (spec.pad || std::ranges::none_of(spec.shape, has_exact)) continue;
    absl::StrAppend(&lines, "\n      ", Quote(spec.name), ": {pad: 0}");
  }
  if (lines.empty()) return lines;
  if (const std::string& selection = wrapper.reductions.selection; !selection.empty()) {
    return absl::StrCat("The model takes ", selection, " along a length, where a pad could win. ",
                        "Set a `pad` only if the model masks it out before that");
  }
  return absl::StrCat(
      "If the model ignores padding, add this to its manifest entry, and it is probed at load:\n"
      "    inputs:",
      lines);
}

}  // namespace aotiserve
