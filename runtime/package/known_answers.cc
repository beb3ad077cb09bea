#include "runtime/package/known_answers.h"

#include <absl/status/status_macros.h>
#include <absl/strings/str_cat.h>
#include <re2/re2.h>

#include "config/text.h"
#include "runtime/package/npz.h"

namespace aotiserve {

absl::StatusOr<KnownAnswers> ReadKnownAnswers(const std::filesystem::path& folder) {
  static const LazyRE2 kName = {R"((\d\d?)/(input|output|margin)/(\d+))"};
  const std::filesystem::path file = folder / "aotiserve_known_answers.npz";
  KnownAnswers answers;
  if (!std::filesystem::exists(file)) return answers;
  ASSIGN_OR_RETURN(const auto arrays, ReadNpz(file), WithContext("its known answers", _));
  for (const auto& [name, array] : arrays) {
    size_t number = 0;
    std::string kind;
    size_t position = 0;
    if (!RE2::FullMatch(name, *kName, &number, &kind, &position) ||
        (kind == "margin" && array.size() != 2)) {
      return absl::FailedPreconditionError(
          absl::StrCat("its known answers hold ", Quote(name),
                       ", which this server cannot read; upgrade it, or export the model again"));
    }
    answers.resize(std::max(answers.size(), number + 1));
    KnownAnswer& answer = answers[number];
    if (kind == "input") {
      answer.inputs[position] = array;
    } else if (kind == "output") {
      answer.outputs[position].value = array;
    } else {
      answer.outputs[position].margin = array.At(0);
      answer.outputs[position].typical_size = array.At(1);
    }
  }
  return answers;
}

}  // namespace aotiserve
