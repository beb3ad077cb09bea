#include <gmock/gmock.h>

#include "runtime/executor/worker/channel.h"
#include "tests/unit/runtime/executor/worker/fake_library.h"

// A Worker starts a second copy of this program.
int main(int argc, char** argv) {
  if (argc == 2 && argv[1] == aotiserve::kWorkerArgument) {
    aotiserve::WorkerMain(aotiserve::LoadFakeLibrary);
  }
  testing::InitGoogleMock(&argc, argv);
  return RUN_ALL_TESTS();
}
