#include "runtime/package/reductions.h"

#include <absl/strings/match.h>
#include <absl/strings/str_replace.h>
#include <absl/strings/str_split.h>
#include <re2/re2.h>

namespace aotiserve {
namespace {

// A kernel is named after its operators, as in "cpp_fused_amax_embedding_0". Empty if none selects.
std::string SelectionIn(std::string_view name) {
  static const LazyRE2 kSelection = {
      R"((?:_|::)((?:a|arg|cum)?(?:max|min)|aminmax|topk|sort|kthvalue|(?:nan)?median|mode)(?:_|\b))"};
  std::string selection;
  RE2::PartialMatch(absl::StrReplaceAll(name, {{"clamp_min", ""}, {"clamp_max", ""}}), *kSelection,
                    &selection);
  return selection;
}

}  // namespace

void ReductionReader::ReadWrapperLine(std::string_view line, Reductions& found) {
  static const LazyRE2 kSizes = {R"(int64_t (int_array_\d+)\[\] = \{(.*)\};)"};
  static const LazyRE2 kNew = {R"(empty_strided\(\d+, (int_array_\d+),.* &(buf\d+)_handle)"};
  static const LazyRE2 kReused = {R"(^auto (buf\d+) = std::move\((buf\d+)\);)"};
  static const LazyRE2 kAxis = {R"(_(?:topk|sort_stable)\((buf\d+), [^,]+, (-?\d+)L)"};
  static const LazyRE2 kCall = {R"(\b((?:aoti_torch_(?:cpu|cuda)|call_triton)_\w+)\()"};
  static const LazyRE2 kStatic = {R"( ?\d+L)"};
  std::string name;
  std::string other;
  if (RE2::PartialMatch(line, *kSizes, &name, &other)) {
    std::vector<bool>& axes = static_axes_[name] = {};
    for (const std::string_view size : absl::StrSplit(other, ',', absl::SkipWhitespace())) {
      axes.push_back(RE2::FullMatch(size, *kStatic));
    }
  } else if (RE2::PartialMatch(line, *kNew, &other, &name) ||
             RE2::PartialMatch(line, *kReused, &name, &other)) {
    std::vector<bool> axes = static_axes_[other];
    static_axes_[name] = std::move(axes);
  } else if (found.selection.empty() && RE2::PartialMatch(line, *kCall, &name)) {
    if (int axis = 0; RE2::PartialMatch(line, *kAxis, &other, &axis)) {
      const std::vector<bool>& axes = static_axes_[other];
      const size_t index = axis < 0 ? axes.size() + axis : axis;
      if (index < axes.size() && axes[index]) return;
    }
    found.selection = SelectionIn(name);
  }
}

// A kernel declares each accumulator just before the loop that it reduces over. Its dynamic sizes
// are named ks0, ks1 and so on.
void ReadKernelReductions(std::string_view kernels, std::string_view proxied, Reductions& found) {
  static const LazyRE2 kKernel = {R"(\bvoid +(cpp_\w+)\()"};
  static const LazyRE2 kAccumulator = {R"( tmp_acc\d+ = (0;|.*numeric_limits))"};
  if (found.selection.empty()) found.selection = SelectionIn(proxied);
  std::string selection;  // Of the kernel being read.
  bool sums = false;
  bool selects = false;
  for (const std::string_view line : absl::StrSplit(kernels, '\n')) {
    if (std::string_view text; RE2::PartialMatch(line, *kKernel, &text)) {
      selection = SelectionIn(text);
      if (absl::StrContains(text, "max_pool") && found.selection.empty()) {
        found.selection = "max_pool";  // Its window is unrolled, so no loop shows its axis.
      }
    } else if (RE2::PartialMatch(line, *kAccumulator, &text)) {
      (text == "0;" ? sums : selects) = true;
    } else if (absl::StrContains(line, "for(")) {
      const bool dynamic = absl::StrContains(line, "ks");
      found.sums |= dynamic && sums;
      if (dynamic && selects && found.selection.empty()) found.selection = selection;
      sums = selects = false;
    }
  }
}

}  // namespace aotiserve
