#include "config/triton/torchscript.h"

#include <algorithm>

#include <absl/strings/escaping.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>
#include <re2/re2.h>

#include "config/text.h"

namespace aotiserve {
namespace {

namespace fs = std::filesystem;

fs::path TorchScriptFile(const ModelConfig& model) {
  return model.path.extension() == ".pt2" ? model.path.parent_path() / "model.pt" : model.path;
}

std::string PythonText(const fs::path& file) {
  std::error_code ignored;
  return absl::StrCat("\"", absl::Utf8SafeCHexEscape(fs::absolute(file, ignored).string()), "\"");
}

// Triton passes inputs by the position in their names, or else in the config's order.
std::vector<TensorConfig> InCallOrder(std::vector<TensorConfig> inputs) {
  std::ranges::stable_sort(inputs, {}, [](const TensorConfig& input) {
    static const LazyRE2 kPosition = {R"(__(\d+)$)"};
    int position = 0;
    return RE2::PartialMatch(input.tensor, *kPosition, &position) ? position : 0;
  });
  return inputs;
}

// The lines that set `example` and `dynamic`.
std::string DescribeInputs(const std::vector<TensorConfig>& inputs) {
  if (inputs.empty()) {
    return "example = (torch.ones(2, 8),)  # Put the model's own inputs here.\n"
           "dynamic = ({0: Dim.AUTO},)\n";
  }
  std::string example;
  std::string dynamic;
  for (const TensorConfig& input : InCallOrder(inputs)) {
    std::vector<int64_t> sizes = input.triton_shape->inner;
    std::vector<std::string> free;
    for (size_t axis = 0; axis < sizes.size(); ++axis) {
      if (sizes[axis] != -1) continue;
      sizes[axis] = axis == 0 ? 2 : 64;  // Torch would take a size of 1 for a static one.
      free.push_back(absl::StrCat(axis, ": Dim.AUTO"));
    }
    absl::StrAppend(&example, "torch.ones([", absl::StrJoin(sizes, ", "), "], dtype=torch.",
                    input.dtype.value_or("float32"), "), ");
    absl::StrAppend(&dynamic, "{", absl::StrJoin(free, ", "), "}, ");
  }
  return absl::StrCat("example = (", example, ")\ndynamic = (", dynamic, ")\n");
}

}  // namespace

bool HasOnlyTorchScript(const ModelConfig& model) {
  std::error_code ignored;
  return model.path.filename() == "model.pt2" && !fs::exists(model.path, ignored) &&
         fs::exists(TorchScriptFile(model), ignored);
}

absl::Status AskForExport(const ModelConfig& model) {
  const fs::path folder = model.path.parent_path();
  return Invalid(
      folder.string(), ": this is a TorchScript model, and only AOTInductor packages are served. ",
      "Export it again with the Python lines below, and then remove any `platform` and ",
      "`default_model_filename` from config.pbtxt. If you have the model's source, set `model` to ",
      "your torch.nn.Module in eval mode, which is more reliable. If not, run them with torch "
      "2.11, ",
      "which still reads TorchScript:\n", "import torch\n",
      "from torch._export.converter import TS2EPConverter\n", "from torch.export import Dim\n",
      DescribeInputs(model.inputs), "model = TS2EPConverter(torch.jit.load(",
      PythonText(TorchScriptFile(model)), ", \"cpu\").eval(), example).convert().module()\n",
      "program = torch.export.export(model, example, dynamic_shapes=dynamic)\n",
      "torch._inductor.aoti_compile_and_package(program, package_path=",
      PythonText(folder / "model.pt2"), ")");
}

}  // namespace aotiserve
