// Learns how long a run takes from its rows and their size. Not thread-safe.
#pragma once

#include <cmath>
#include <cstdint>
#include <map>
#include <utility>

#include <absl/container/inlined_vector.h>
#include <absl/time/time.h>

namespace aotiserve {

struct RunSize {
  int64_t rows = 1;
  int64_t row_bytes = 1;  // Stands for the length.
};

// Sizes fall into classes half an octave wide, which bounds the memory and the time taken.
class RunTimes {
 public:
  // A class's first run is cold, since kernels are compiled and memory is mapped, and is left out.
  void Record(RunSize size, absl::Duration took);

  // The median of the last few runs of the nearest class, scaled. Zero while nothing is known.
  absl::Duration Guess(RunSize size) const { return Predict(size, INFINITY); }
  // The same, but never scaled up, since a larger run may well be no slower.
  absl::Duration AtLeast(RunSize size) const { return Predict(size, 1); }
  // Whether those come from a full set of runs of its own class.
  bool IsMeasured(RunSize size) const;

 private:
  struct Sample {
    double work;
    absl::Duration took;
  };
  static constexpr size_t kSamples = 5;
  struct Class {
    absl::InlinedVector<Sample, kSamples> samples;  // The newest last.
    int64_t last_run = 0;
  };

  absl::Duration Predict(RunSize size, double most_growth) const;

  std::map<std::pair<int, int>, Class> classes_;
  int64_t runs_ = 0;
};

}  // namespace aotiserve
