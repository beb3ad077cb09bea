// Makes up valid inputs for a model that we know only by its signature.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <vector>

#include <absl/status/statusor.h>

#include "runtime/signature/validate.h"

namespace aotiserve {

// Integers stay within their declared range, or else within 0 and 1, unless a fill says otherwise.
enum class Fill : uint8_t {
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

class ProbeInputs {
 public:
  static constexpr size_t kMostBytes = size_t{2} << 30;

  // `signature` must outlive this.
  ProbeInputs(const Signature& signature, std::optional<ValidInputs> sample)
      : signature_(signature), sample_(std::move(sample)) {}

  const std::optional<ValidInputs>& sample() const { return sample_; }

  // The same arguments give the same values. Fails if they would take over kMostBytes.
  absl::StatusOr<ValidInputs> Make(const std::vector<int64_t>& dims, Fill fill, int seed = 0) const;

 private:
  const Signature& signature_;
  std::optional<ValidInputs> sample_;
};

// `inputs`, which were valid before `signature` gained or changed dims, with the values of its
// dims.
ValidInputs Rebind(const Signature& signature, const ValidInputs& inputs);

// Reads the manifest's `sample`, which must be a valid request.
absl::StatusOr<ValidInputs> ReadSample(const Signature& signature,
                                       const std::filesystem::path& npz);

}  // namespace aotiserve
