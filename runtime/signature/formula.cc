#include "runtime/signature/formula.h"

#include <algorithm>
#include <cmath>
#include <set>

#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>

namespace aotiserve {
namespace {

std::string Number(double value) {
  return value == std::round(value) ? absl::StrCat(std::llround(value)) : absl::StrCat(value);
}

}  // namespace

Formula::Formula(double constant) { Add({}, constant); }

Formula Formula::Symbol(int symbol) {
  Formula formula;
  formula.Add({symbol}, 1);
  return formula;
}

void Formula::Add(const std::vector<int>& symbols, double coefficient) {
  double& sum = terms_[symbols];
  sum += coefficient;
  if (std::abs(sum - std::round(sum)) < 1e-9) sum = std::round(sum);  // Three thirds are one.
  if (sum == 0) terms_.erase(symbols);
}

Formula operator+(Formula a, const Formula& b) {
  for (const auto& [symbols, coefficient] : b.terms_) a.Add(symbols, coefficient);
  return a;
}

Formula operator*(const Formula& a, const Formula& b) {
  Formula product;
  for (const auto& [a_symbols, a_coefficient] : a.terms_) {
    for (const auto& [b_symbols, b_coefficient] : b.terms_) {
      std::vector<int> symbols;
      std::ranges::merge(a_symbols, b_symbols, std::back_inserter(symbols));
      product.Add(symbols, a_coefficient * b_coefficient);
    }
  }
  return product;
}

double Formula::ConstantTerm() const {
  return !terms_.empty() && terms_.begin()->first.empty() ? terms_.begin()->second : 0;
}

std::optional<int64_t> Formula::AsConstant() const {
  if (!terms_.empty() && !terms_.rbegin()->first.empty()) return std::nullopt;
  return std::llround(ConstantTerm());
}

std::optional<Formula::Affine> Formula::AsAffine() const {
  if (terms_.size() != (ConstantTerm() == 0 ? 1 : 2)) return std::nullopt;
  const auto& [symbols, scale] = *terms_.rbegin();
  if (symbols.size() != 1 || scale < 1 || scale != std::round(scale)) return std::nullopt;
  return Affine{symbols[0], std::llround(scale), std::llround(ConstantTerm())};
}

std::optional<int> Formula::AsSymbol() const {
  const std::optional<Affine> affine = AsAffine();
  if (!affine || affine->scale != 1 || affine->offset != 0) return std::nullopt;
  return affine->symbol;
}

std::vector<int> Formula::Symbols() const {
  std::set<int> all;
  for (const auto& [symbols, coefficient] : terms_) all.insert(symbols.begin(), symbols.end());
  return {all.begin(), all.end()};
}

std::optional<Formula> Formula::SolveFor(int symbol) const {
  const auto lone = terms_.find({symbol});
  if (lone == terms_.end()) return std::nullopt;
  Formula solution = Symbol(symbol) - *this * Formula(1 / lone->second);
  for (const auto& [symbols, coefficient] : solution.terms_) {
    const bool shrinks = !symbols.empty() && coefficient < 0;
    if (shrinks || coefficient != std::round(coefficient) ||
        std::ranges::count(symbols, symbol) > 0) {
      return std::nullopt;
    }
  }
  return solution;
}

Formula Formula::Substitute(absl::FunctionRef<Formula(int)> replacement) const {
  Formula sum;
  for (const auto& [symbols, coefficient] : terms_) {
    Formula term(coefficient);
    for (const int symbol : symbols) term = term * replacement(symbol);
    sum = std::move(sum) + term;
  }
  return sum;
}

int64_t Formula::Evaluate(std::span<const int64_t> values) const {
  double sum = 0;  // Exact for any size that fits in memory, and cannot overflow.
  for (const auto& [symbols, coefficient] : terms_) {
    double term = coefficient;
    for (const int symbol : symbols) term *= static_cast<double>(values[symbol]);
    sum += term;
  }
  return std::llround(std::ceil(sum - 1e-6));
}

std::string Formula::ToString(absl::FunctionRef<std::string(int)> name) const {
  std::string text;
  for (const auto& [symbols, coefficient] : terms_) {
    if (symbols.empty()) continue;
    std::vector<std::string> factors;
    if (coefficient != 1) factors.push_back(Number(coefficient));
    for (const int symbol : symbols) factors.push_back(name(symbol));
    absl::StrAppend(&text, text.empty() ? "" : "+", absl::StrJoin(factors, "*"));
  }
  const double constant = ConstantTerm();
  if (text.empty() || constant != 0) {
    absl::StrAppend(&text, text.empty() || constant < 0 ? "" : "+", Number(constant));
  }
  return text;
}

}  // namespace aotiserve
