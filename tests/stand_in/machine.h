// What the processes on one pretended machine share: a GPU's memory, and in the exclusive mode the
// right to use it. They meet in the folder STAND_IN_MACHINE. Without one, each is alone.
#pragma once

#include <cstddef>

namespace stand_in {

// `gpu` is this process's number for it.

// Says that this process has a context there, and how much memory with it.
void PublishUse(int gpu, size_t bytes);

struct OtherProcesses {
  int count = 0;
  size_t bytes = 0;
};
OtherProcesses OthersOn(int gpu);

}  // namespace stand_in
