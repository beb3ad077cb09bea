// Gathers requests into the inputs of one run, and scatters the run's outputs back among them.
#pragma once

#include <map>
#include <span>
#include <vector>

#include "runtime/executor/executor.h"
#include "runtime/signature/validate.h"

namespace aotiserve {

// The requests of one run. They differ only in their rows and their padded lengths, and together
// they are within the upper bounds.
using Requests = std::span<const ValidInputs* const>;

// Where the signature has no rows, dim 0 of the first input, or 1 if it has none.
int64_t RowsOf(const Signature& signature, const ValidInputs& request);

// The dims at which `requests` run together: their rows in all, their greatest lengths, and each
// rounded up to a size that was compiled. If they fit into a CUDA graph, they take the smallest.
std::vector<int64_t> RunDims(const Signature& signature, Requests requests);

// How many rows of the length that `dims` give fit into `max_tokens`, and at least one. A length is
// the largest of the dims that are not rows.
int64_t RowsWithin(int64_t max_tokens, const Signature& signature, std::span<const int64_t> dims);

// Where each input lies in the staging memory of a run at `dims`. Text never merges, and takes the
// room that it has in `texts`, which are the tensors of the one request.
Layout LayOut(const Signature& signature, std::span<const int64_t> dims,
              std::span<const Tensor> texts = {});

// Copies `requests` into `staging`, as `layout` says. If they have fewer rows than the layout, the
// last row is repeated as filler. An input without rows is taken from the first request.
std::vector<StagedInput> Gather(const Signature& signature, Requests requests, const Layout& layout,
                                std::span<std::byte> staging);

// The part of `output` that a request with `dims` would get by itself.
Tensor Trim(const TensorSpec& spec, const Tensor& output, std::span<const int64_t> dims);

// Each request's outputs in the signature's order, without filler and padding. If an output does
// not have the predicted shape, this fails rather than guess which rows are whose.
FailureOr<std::vector<std::vector<Tensor>>> Scatter(const Signature& signature,
                                                    const Outputs& outputs, Requests requests);

// Some of a request's rows, with the whole of each input that has none. It may share their bytes.
ValidInputs SliceRows(const Signature& signature, const ValidInputs& request, int64_t first,
                      int64_t count);

// Cuts the signature's LengthDim down to `length`.
void CutToLength(const Signature& signature, int64_t length, ValidInputs& request);

// The outputs of such slices, each under its first row. What was cut off comes back as zeros.
using Pieces = std::map<int64_t, std::vector<Tensor>>;
FailureOr<std::vector<Tensor>> JoinRows(const Signature& signature, const Pieces& pieces,
                                        const ValidInputs& whole);

}  // namespace aotiserve
