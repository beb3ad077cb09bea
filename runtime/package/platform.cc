#include "runtime/package/platform.h"

#include <sys/utsname.h>

#include <algorithm>
#include <array>
#include <fstream>

#include <absl/strings/ascii.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_split.h>

#include "config/text.h"

namespace aotiserve {

Cpu Cpu::OfThisMachine() {
  utsname system{};
  uname(&system);
  std::ifstream info("/proc/cpuinfo");
  std::string line;
  while (std::getline(info, line) && !line.starts_with("flags")) {
  }
  return {system.machine, absl::StrSplit(line, ' ')};
}

absl::Status CheckCpu(const BuiltFor& built_for, const Cpu& cpu) {
  if (!built_for.machine.empty() && built_for.machine != cpu.machine) {
    return absl::FailedPreconditionError(
        absl::StrCat("it was compiled for ", Quote(built_for.machine), ", but this machine is ",
                     cpu.machine, "; export it on a machine like this one"));
  }
  for (const std::string_view isa : absl::StrSplit(built_for.cpu_isa, ' ', absl::SkipEmpty())) {
    const std::string flag = isa == "AVX512" ? "avx512f" : absl::AsciiStrToLower(isa);
    if (isa == "INVALID_VEC_ISA" || cpu.flags.contains(flag)) continue;
    return absl::FailedPreconditionError(
        absl::StrCat("it was compiled for a CPU with ", Quote(isa),
                     ", which this one lacks; export it on the kind of machine that serves it"));
  }
  constexpr std::array kBFloat16 = {"avx512_bf16", "amx_bf16"};
  const auto has = [&](const char* flag) { return cpu.flags.contains(flag); };
  if (built_for.multiplies_bfloat16 && std::ranges::none_of(kBFloat16, has)) {
    return absl::FailedPreconditionError(
        "it has matrix products or convolutions in bfloat16, and this CPU has no instructions for "
        "them (avx512_bf16 or amx_bf16), so it could run thousands of times slower; export it in "
        "float32 or int8");
  }
  return absl::OkStatus();
}

}  // namespace aotiserve
