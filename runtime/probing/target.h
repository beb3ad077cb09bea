// A probe is a run of a model on made-up inputs, at load. This file makes up those inputs.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include <absl/status/statusor.h>

#include "runtime/executor/executor.h"
#include "runtime/signature/validate.h"
#include "runtime/tensor/compare.h"

namespace aotiserve {

// A value for each of a signature's dims.
using Dims = std::vector<int64_t>;

// Integers stay within their declared range, or else within 0 and 1, except with kHugeIntegers.
// Offsets always share the values out evenly.
enum class ProbeValues : uint8_t {
  kSample,  // The sample's values, repeated as far as needed.
  kOnes,
  kUniform,  // Floats in (0, 1).
  kZeros,
  kNegative,  // As kUniform, with floats in (-1, 0).
  // These change only one kind of input, and leave the others as kOnes.
  kHuge,
  kHugeNegative,
  kNaN,
  kHugeIntegers,  // Or the ends of their range.
};

// One run.
struct Example {
  ValidInputs inputs;
  Outputs outputs;
};

// The model under test.
struct ProbeTarget {
  // A run that fails proves nothing, and the next may still work. Each run finds other bytes around
  // its inputs, so a model that reads past them gives other results.
  std::function<absl::StatusOr<Outputs>(const Signature&, const ValidInputs&)> run;
  std::function<absl::StatusOr<std::string>()> digest_weights;
  // Whether a value that has lost these rows flows back into them, as far as its source shows.
  std::function<bool(const Signature&)> mixes_rows = [](const Signature&) { return false; };
  Tolerance tolerance;
  std::optional<ValidInputs> sample;  // A real request, if the manifest names one.

  // The same arguments give the same inputs. Fails if they would take over 2 GiB, or break a
  // condition.
  absl::StatusOr<ValidInputs> MakeInputs(const Signature& signature, const Dims& dims,
                                         ProbeValues values, int seed = 0) const;
  absl::StatusOr<Outputs> RunAt(const Signature& signature, const Dims& dims,
                                ProbeValues values) const;
};

// `inputs`, which were valid before `signature` gained or changed dims, with the values of its
// dims.
ValidInputs Rebind(const Signature& signature, const ValidInputs& inputs);

// Reads the manifest's `sample`, which must be a valid request.
absl::StatusOr<ValidInputs> ReadSample(const Signature& signature,
                                       const std::filesystem::path& npz);

}  // namespace aotiserve
