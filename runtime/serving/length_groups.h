// Divides a request whose rows are padded to the longest into groups of rows that are about equally
// long, so that one long text does not make all the others as costly.
#pragma once

#include <span>
#include <vector>

#include "runtime/batching/request.h"

namespace aotiserve {

class LengthGroups {
 public:
  // Whether a model's rows can be split along dim 0, and its inputs have one length as dim 1.
  static bool Suits(const Signature& signature);

  // `lengths` says how much of each row's dim 1 is not padding. Where the model may not be padded,
  // the rows of a group are equally long. `signature` must suit, and outlive the result.
  static absl::StatusOr<LengthGroups> Make(const Signature& signature, ValidInputs whole,
                                           const Tensor& lengths);

  size_t size() const { return groups_.size(); }
  // The group's rows, cut to the longest of them.
  absl::StatusOr<ValidInputs> InputsOf(size_t group) const;
  // Puts each group's outputs back in the request's order. What was cut off comes back as zeros.
  Result Join(std::vector<std::vector<Tensor>> outputs) const;

 private:
  struct Group {
    std::vector<int64_t> rows;
    int64_t length = 0;
  };

  LengthGroups(const Signature& signature, ValidInputs whole, int length_dim)
      : signature_(&signature), whole_(std::move(whole)), length_dim_(length_dim) {}

  const Signature* signature_;
  ValidInputs whole_;
  int length_dim_;
  std::vector<Group> groups_;
};

}  // namespace aotiserve
