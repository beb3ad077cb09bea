#include "runtime/package/size_condition.h"

#include <algorithm>
#include <array>
#include <cmath>

#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>
#include <re2/re2.h>

#include "config/text.h"

namespace aotiserve {
namespace {

using enum SizeCondition::Term::Kind;

// A double holds any product of sizes, and a division by 0 leaves no comparison true.
struct Operator {
  std::string_view word;
  double (*apply)(double, double);
};

constexpr auto kOperators = std::to_array<Operator>({
    {"+", [](double a, double b) { return a + b; }},
    {"*", [](double a, double b) { return a * b; }},
    {"//", [](double a, double b) { return std::floor(a / b); }},
    {"%", [](double a, double b) { return a - b * std::floor(a / b); }},
    {"min", [](double a, double b) { return std::min(a, b); }},
    {"max", [](double a, double b) { return std::max(a, b); }},
    {"==", [](double a, double b) -> double { return static_cast<int>(a == b); }},
    {"!=", [](double a, double b) -> double { return static_cast<int>(a < b || a > b); }},
    {"<", [](double a, double b) -> double { return static_cast<int>(a < b); }},
    {"<=", [](double a, double b) -> double { return static_cast<int>(a <= b); }},
    {"and", [](double a, double b) { return std::min(a, b); }},
    {"or", [](double a, double b) { return std::max(a, b); }},
});

template <typename T>
T Reduce(std::span<const SizeCondition::Term> terms, auto leaf, auto join) {
  absl::InlinedVector<T, 8> stack;
  for (const SizeCondition::Term& term : terms) {
    if (term.kind != kOperator) {
      stack.push_back(leaf(term));
      continue;
    }
    const T right = stack.back();
    stack.pop_back();
    stack.back() = join(kOperators[term.value], stack.back(), right);
  }
  return stack.back();
}

}  // namespace

absl::StatusOr<SizeCondition> SizeCondition::Parse(std::span<const std::string> words) {
  static const LazyRE2 kAxis = {R"((\d+)\.(\d+))"};
  SizeCondition condition;
  int depth = 0;
  for (const std::string& word : words) {
    Term& term = condition.terms.emplace_back();
    const auto* known = std::ranges::find(kOperators, word, &Operator::word);
    if (known != kOperators.end() && depth >= 2) {
      term = {kOperator, known - kOperators.begin()};
    } else if (RE2::FullMatch(word, *kAxis, &term.value, &term.axis)) {
      term.kind = kSize;
    } else if (!absl::SimpleAtoi(word, &term.value)) {
      depth = 0;
      break;
    }
    depth += term.kind == kOperator ? -1 : 1;
  }
  if (depth == 1) return condition;
  return Invalid("its condition ", Quote(absl::StrJoin(words, " ")),
                 " cannot be read; upgrade the server, or export the model again");
}

bool SizeCondition::Holds(absl::FunctionRef<int64_t(size_t, size_t)> size) const {
  const auto leaf = [&](const Term& term) {
    return static_cast<double>(term.kind == kSize ? size(term.value, term.axis) : term.value);
  };
  return Reduce<double>(terms, leaf,
                        [](const Operator& op, double a, double b) { return op.apply(a, b); }) == 1;
}

std::string SizeCondition::Describe(absl::FunctionRef<std::string(size_t)> name) const {
  const auto leaf = [&](const Term& term) {
    return term.kind == kSize ? absl::StrCat(name(term.value), ".", term.axis)
                              : absl::StrCat(term.value);
  };
  const auto join = [](const Operator& op, const std::string& a, const std::string& b) {
    return absl::StrCat("(", a, " ", op.word, " ", b, ")");
  };
  const auto text = Reduce<std::string>(terms, leaf, join);
  return terms.size() > 1 ? text.substr(1, text.size() - 2) : text;
}

}  // namespace aotiserve
