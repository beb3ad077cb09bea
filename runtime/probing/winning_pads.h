// A pad can win a maximum, a top-k or a sort for some values, and lose for all that ordinary probes
// try. These probes give it its best chance: very short requests, floats far to each side of it,
// and requests that hold one id each. They go further if the model's source shows such an operator.
#pragma once

#include <string>

#include "runtime/probing/padded_runs.h"

namespace aotiserve {

struct WinningPadProbes {
  std::string tried;  // "lengths from 1, far values, 999 ids". Empty if nothing ran.
  // A top-k fails below this length, where padding would give it pads to return.
  int64_t shortest = 1;
};

WinningPadProbes ProbeWinningPads(const PaddedRuns& runs, Differences& differences);

}  // namespace aotiserve
