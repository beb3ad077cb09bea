#include "runtime/signature/equations.h"

#include <ranges>

namespace aotiserve {

int Equations::NewSymbol() {
  solutions_.emplace_back();
  return static_cast<int>(solutions_.size()) - 1;
}

bool Equations::Equate(const Formula& a, const Formula& b) {
  const Formula difference = Resolve(a - b);
  const std::vector<int> symbols = difference.Symbols();
  // Prefer n = k + 1 to k = n - 1, and removing a new symbol, which keeps chains short.
  for (const bool allow_negative : {false, true}) {
    for (const int symbol : symbols | std::views::reverse) {
      std::optional<Formula> solution = difference.SolveFor(symbol);
      if (solution && (allow_negative || solution->ConstantTerm() >= 0)) {
        solutions_[symbol] = std::move(solution);
        return true;
      }
    }
  }
  return difference == Formula(0);
}

Formula Equations::Resolve(const Formula& formula) const {
  return formula.Substitute([&](int symbol) {
    const std::optional<Formula>& solution = solutions_[symbol];
    return solution ? Resolve(*solution) : Formula::Symbol(symbol);
  });
}

}  // namespace aotiserve
