// libFuzzer's way into the target that FUZZ_TARGET names.
#include <cstddef>

#include "tests/fuzz/targets.h"

extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  aotiserve::fuzz::FUZZ_TARGET({data, size});
  return 0;
}
