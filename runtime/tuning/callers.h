// Keeps a model busy with callers, each of which sends its next request when it has a reply.
#pragma once

#include "runtime/serving/servable.h"

namespace aotiserve {

struct Measurement {
  int callers = 0;
  double requests_per_second = 0;
  absl::Duration p50;
  absl::Duration p99;
};

// Takes `time` and a warm-up, or longer if a caller would get fewer than a few replies. Fails with
// the first request that fails.
absl::StatusOr<Measurement> MeasureCallers(Servable& model, const ValidInputs& request, int callers,
                                           absl::Duration time);

}  // namespace aotiserve
