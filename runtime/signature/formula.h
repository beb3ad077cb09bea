// A size or a stride in terms of a model's dynamic dims: 500, batch, 4*k + 1, 3*h*w.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include <absl/functional/function_ref.h>

namespace aotiserve {

// A polynomial over numbered symbols. Coefficients can be fractions.
class Formula {
 public:
  // scale * symbol + offset
  struct Affine {
    int symbol;
    int64_t scale;
    int64_t offset;

    int64_t At(int64_t value) const { return scale * value + offset; }
  };

  using Terms = std::map<std::vector<int>, double>;  // From a sorted product of symbols. No zeros.

  explicit Formula(double constant = 0);
  explicit Formula(Terms terms) : terms_(std::move(terms)) {}
  static Formula Symbol(int symbol);

  friend Formula operator+(Formula a, const Formula& b);
  friend Formula operator*(const Formula& a, const Formula& b);
  friend Formula operator-(const Formula& a, const Formula& b) { return a + Formula(-1) * b; }
  bool operator==(const Formula&) const = default;

  const Terms& terms() const { return terms_; }
  std::optional<int64_t> AsConstant() const;
  std::optional<Affine> AsAffine() const;
  std::optional<int> AsSymbol() const;
  std::vector<int> Symbols() const;  // Ascending.

  // What `symbol` must be for this to be zero, if that has whole coefficients and grows with its
  // own symbols.
  std::optional<Formula> SolveFor(int symbol) const;
  double ConstantTerm() const;
  Formula Substitute(absl::FunctionRef<Formula(int)> replacement) const;
  int64_t Evaluate(std::span<const int64_t> values) const;  // Rounds up.
  std::string ToString(absl::FunctionRef<std::string(int)> name) const;

 private:
  void Add(const std::vector<int>& symbols, double coefficient);

  Terms terms_;
};

// Reads arithmetic as people, the wrapper's C++ and sympy write it. `symbol` numbers each name.
// A floor division is taken to be exact, which can only narrow the sizes that are accepted.
std::optional<Formula> ParseFormula(std::string_view text,
                                    absl::FunctionRef<int(std::string_view)> symbol);

}  // namespace aotiserve
