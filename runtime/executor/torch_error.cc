#include "runtime/executor/torch_error.h"

#include <string>

#include <absl/strings/escaping.h>
#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>
#include <re2/re2.h>

#include "config/text.h"

namespace aotiserve {
namespace {

constexpr size_t kLongestLine = 300;

std::string_view FirstLine(std::string_view what) {
  return what.substr(0, std::min(what.find('\n'), kLongestLine));
}

bool IsOutOfMemory(std::string_view what) {
  static const LazyRE2 kPhrases = {
      "out of memory|can't allocate memory|bad_alloc|ALLOC(ATION)?_FAILED"};
  return RE2::PartialMatch(what, *kPhrases);
}

}  // namespace

absl::Status ExplainLoadError(std::string_view what, std::string_view torch_version) {
  static const LazyRE2 kOperator = {R"(Could not find schema for ([\w:]+))"};
  static const LazyRE2 kMissing = {R"((?:undefined symbol: |version `)([\w.]+))"};
  std::string name;
  if (RE2::PartialMatch(what, *kOperator, &name) && !name.starts_with("aten::")) {
    return absl::FailedPreconditionError(absl::StrCat(
        "it calls the custom operator ", Quote(name),
        ", which is not loaded; list the C++ library ",
        "that defines it under `op_libraries` in the manifest (--op-library to inspect it)"));
  }
  if (!name.empty() || RE2::PartialMatch(what, *kMissing, &name)) {
    return absl::FailedPreconditionError(
        absl::StrCat("it needs ", Quote(name),
                     ", which this server lacks, so a newer torch or compiler built it; ",
                     "export it with torch ", torch_version, " or older, or upgrade aotiserve"));
  }
  if (absl::StrContains(what, "libcuda.so")) {
    return absl::FailedPreconditionError(
        "it was compiled for CUDA, and this machine has no NVIDIA driver; serve it on a machine "
        "with a GPU, or export the model on the CPU");
  }
  if (absl::StrContains(FirstLine(what), "busy or unavailable")) {
    return absl::FailedPreconditionError(
        "its GPU is busy: in the compute mode EXCLUSIVE_PROCESS it admits one process, and another "
        "program has it; stop that program, or set `device` to another GPU");
  }
  const std::string message = absl::StrCat("torch cannot load it: ", FirstLine(what));
  return IsOutOfMemory(what) ? absl::ResourceExhaustedError(message)
                             : absl::FailedPreconditionError(message);
}

Failure ExplainRunError(std::string_view what, std::string_view printed) {
  using enum Failure::Kind;
  static const LazyRE2 kCause = {R"((?:Exception in aoti_torch|Error): (.+))"};
  static const LazyRE2 kBrokenContext = {
      "CUDA (?:driver )?error: (?:device-side assert|an illegal|unspecified launch|misaligned|"
      "uncorrectable)"};
  if (absl::StrContains(FirstLine(what), "API call failed")) {
    RE2::PartialMatch(printed, *kCause, &what);
  }
  if (IsOutOfMemory(what)) return {kOutOfMemory, "the model ran out of memory"};
  if (absl::StrContains(FirstLine(what), "no kernel image")) {
    return {kModelError,
            "it has no kernel for this GPU; export it on the kind of GPU that serves it"};
  }
  const std::string line = PublicLine(what);
  if (RE2::PartialMatch(line, *kBrokenContext)) return {kDeviceLost, line};
  return {kModelError, absl::StrCat("the model failed: ", line), SafeValuesIn(line)};
}

Interval SafeValuesIn(std::string_view error) {
  static const LazyRE2 kBound = {R"(index out of bounds: .* < (\d+)L*(?:$|[`'"]))"};
  if (int64_t size = 0; RE2::PartialMatch(error, *kBound, &size) && size > 0) {
    return {0, size - 1};
  }
  return absl::StrContains(error, "ZeroDivisionError") ? Interval{1, INT64_MAX} : kEveryInteger;
}

bool RefusesSize(std::string_view error) { return absl::StrContains(error, "dim value"); }

std::string PublicLine(std::string_view text) {
  static const LazyRE2 kFolders = {R"((^|[^\w.~/)\]])[.~]*(?:/+[^\s/]+)+/)"};
  std::string line(FirstLine(text));
  RE2::GlobalReplace(&line, *kFolders, R"(\1)");
  return IsPrintable(line) ? line : absl::CHexEscape(line);
}

}  // namespace aotiserve
