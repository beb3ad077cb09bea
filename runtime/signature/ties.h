// A package may not say that two sizes are equal, as with Dim.AUTO. To tie them is to treat them as
// one dim. Requests in which they are equal then batch by the tied signature, and others run alone.
#pragma once

#include <optional>
#include <vector>

#include "runtime/signature/signature.h"

namespace aotiserve {

class Ties {
 public:
  // Nothing is tied at first.
  explicit Ties(const Signature& signature);

  void Add(int a, int b);
  bool empty() const;
  bool operator==(const Ties&) const = default;

  // The number that `dim` has in the tied signature.
  int Tied(int dim) const;
  // Nothing if some tied dims have no size in common.
  std::optional<Signature> Apply(const Signature& untied) const;
  // A signature that takes every request that `tied` or `untied` takes. `tied` may have gained dims
  // and roles since Apply. Its dims come first in the result.
  Signature Undo(const Signature& tied, const Signature& untied) const;

 private:
  bool Leads(int dim) const { return leaders_[dim] == dim; }

  std::vector<int> leaders_;  // For each dim, the first that it is tied to.
};

}  // namespace aotiserve
