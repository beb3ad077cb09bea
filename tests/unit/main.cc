#include <absl/synchronization/mutex.h>
#include <gmock/gmock.h>

#include "runtime/executor/worker/channel.h"
#include "tests/unit/runtime/executor/worker/fake_library.h"

#ifdef ABSL_HAVE_THREAD_SANITIZER
// Under TSan, gRPC's headers call this. The prebuilt Abseil has it only inline, and empty.
void absl::Mutex::Dtor() {}
#endif

// A Worker starts a second copy of this program.
int main(int argc, char** argv) {
  if (argc == 2 && argv[1] == aotiserve::kWorkerArgument) {
    aotiserve::WorkerMain(aotiserve::LoadFakeLibrary);
  }
  testing::InitGoogleMock(&argc, argv);
  return RUN_ALL_TESTS();
}
