// Works out which sizes are the same, or follow from one another.
#pragma once

#include <optional>
#include <vector>

#include "runtime/signature/formula.h"

namespace aotiserve {

// Each equation removes one symbol, by expressing it in the others.
class Equations {
 public:
  int NewSymbol();

  // False, with nothing changed, if no whole sizes can be seen to make the two equal.
  [[nodiscard]] bool Equate(const Formula& a, const Formula& b);

  // `formula` in the symbols that are still free.
  Formula Resolve(const Formula& formula) const;

 private:
  std::vector<std::optional<Formula>> solutions_;
};

}  // namespace aotiserve
