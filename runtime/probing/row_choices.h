// Lists the ways in which a model's tensors might consist of rows. Only shapes count here.
#pragma once

#include <optional>
#include <vector>

#include "runtime/probing/finding.h"
#include "runtime/signature/ties.h"

namespace aotiserve {

struct RowChoice {
  std::optional<int> dim;  // Nothing for the static size that the first input starts with.
  Ties ties;
};

// The likeliest come first, and those that could only split requests come last. Each includes the
// ties of `lengths`.
std::vector<RowChoice> ListRowChoices(const Signature& signature, const Ties& lengths);

// For a signature that has rows, but not in every input.
Finding WhyOnlySplit(const Signature& signature);

// Why the shapes rule out the rows that `signature` has been given. Nothing if they do not.
std::optional<Finding> FindMisfit(const Signature& signature);

}  // namespace aotiserve
