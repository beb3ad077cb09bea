// Chooses the sizes at which a model on a GPU is warmed up, and those that get a CUDA graph.
#pragma once

#include <cstdint>
#include <vector>

#include <absl/status/statusor.h>

#include "runtime/probing/target.h"

namespace aotiserve {

// A list of sizes for each of a signature's dims.
using SizeLists = std::vector<std::vector<int64_t>>;

inline constexpr int kMostWarmUpSizes = 128;

// Every size that can run, if those are few, or else a spread of them. Smaller sizes come first,
// and the last is the largest. A dim with no bound goes up to 1024.
std::vector<Dims> WarmUpSizes(const Signature& signature, int64_t max_batch_size);

// Whether a batch of at most `max_tokens` can run at `dims`.
bool IsWithin(int64_t max_tokens, const Signature& signature, const Dims& dims);

// `sizes`, where each that is over `max_tokens` gives way to the two nearest that are not: one with
// fewer rows, and one with shorter rows. A size comes before any that is larger in every dim.
std::vector<Dims> CutTo(int64_t max_tokens, const Signature& signature,
                        const std::vector<Dims>& sizes);

// The sizes that `listed` gives each dim. A batch or a padded dim that it leaves out gets the usual
// ones. Fails with INVALID_ARGUMENT if `listed` is wrong, and with FAILED_PRECONDITION if it says
// too little for this model.
absl::StatusOr<SizeLists> GraphBuckets(const Signature& signature, int64_t max_batch_size,
                                       const GraphSizes& listed);

// Every choice of one size from each list, in the same order as above.
std::vector<Dims> Combine(const SizeLists& lists);

}  // namespace aotiserve
