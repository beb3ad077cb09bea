#include "runtime/batching/clue.h"

#include <algorithm>

#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>
#include <re2/re2.h>

#include "config/text.h"
#include "runtime/executor/executor.h"

namespace aotiserve {

std::optional<Clue> Clue::From(const absl::Status& failure) {
  static const LazyRE2 kBound = {R"(index out of bounds: .* < (\d+)L*(?:$|[`'"]))"};
  if (int64_t size = 0; RE2::PartialMatch(failure.message(), *kBound, &size) && size > 0) {
    return Clue({0, size - 1});
  }
  if (absl::StrContains(failure.message(), kDivisionByZero) ||
      absl::StrContains(failure.message(), "ZeroDivisionError")) {
    return Clue({1, INT64_MAX});
  }
  return std::nullopt;
}

bool Clue::PointsTo(const Tensor& tensor) const {
  return IsInteger(tensor.dtype) && FindOutside(tensor, safe_);
}

bool Clue::PointsTo(const ValidInputs& request) const {
  return std::ranges::any_of(request.tensors, [&](const Tensor& t) { return PointsTo(t); });
}

std::string Clue::SuggestRange(const Signature& signature, const ValidInputs& request) const {
  std::vector<std::string> choices;
  for (size_t i = 0; i < request.tensors.size(); ++i) {
    if (!PointsTo(request.tensors[i])) continue;
    const TensorSpec& spec = signature.inputs[i];
    choices.push_back(absl::StrCat("`inputs: {", Quote(spec.name), ": {range: [", safe_.min, ", ",
                                   std::min(safe_.max, LimitsOf(spec.dtype).max), "]}}`"));
  }
  if (choices.empty()) return "";
  return absl::StrCat("to refuse such a request on arrival, add ", absl::StrJoin(choices, " or "),
                      " to the manifest");
}

}  // namespace aotiserve
