#include <absl/strings/ascii.h>
#include <absl/strings/strip.h>
#include <re2/re2.h>

#include "runtime/signature/formula.h"

namespace aotiserve {
namespace {

// Bounds the recursion, and the terms that products of sums can make.
constexpr int kMostFactors = 32;

// Recursive descent. After a failure the result is meaningless, and Parse discards it.
class Parser {
 public:
  Parser(std::string_view text, absl::FunctionRef<int(std::string_view)> symbol)
      : rest_(text), symbol_(symbol) {}

  std::optional<Formula> Parse() {
    Formula formula = Sum();
    if (failed_ || !absl::StripAsciiWhitespace(rest_).empty()) return std::nullopt;
    return formula;
  }

 private:
  Formula Sum() {
    for (Formula sum = Product();;) {
      if (Take("+")) {
        sum = sum + Product();
      } else if (Take("-")) {
        sum = sum - Product();
      } else {
        return sum;
      }
    }
  }

  Formula Product() {
    for (Formula product = Factor();;) {
      if (Take("*")) {
        product = product * Factor();
      } else if (Take("/")) {
        product = Divide(product, Factor());
      } else {
        return product;
      }
    }
  }

  Formula Factor() {
    static const LazyRE2 kNumber = {R"(\s*(\d{1,15}(?:\.\d+)?)L*)"};
    static const LazyRE2 kName = {R"(\s*([\pL_][\pL\pN_:]*)(?:<\w+>)?)"};
    if (++factors_ > kMostFactors) return Fail();
    if (Take("-")) return Formula(-1) * Factor();
    if (Take("(")) return Call("");
    if (double number = 0; RE2::Consume(&rest_, *kNumber, &number)) return Formula(number);
    std::string_view name;
    if (!RE2::Consume(&rest_, *kName, &name)) return Fail();
    return Take("(") ? Call(name) : Formula::Symbol(symbol_(name));
  }

  // Parentheses are a call of the function with no name.
  Formula Call(std::string_view function) {
    std::vector<Formula> arguments = {Sum()};
    while (Take(",")) arguments.push_back(Sum());
    if (!Take(")")) return Fail();
    Formula result = arguments[0];
    if (function == "Add" || function == "Mul") {
      for (const Formula& argument : std::span(arguments).subspan(1)) {
        result = function == "Add" ? result + argument : result * argument;
      }
      return result;
    }
    if (arguments.size() == 1 &&
        (function.empty() || function == "static_cast" || function == "Integer")) {
      return result;
    }
    if (arguments.size() != 2) return Fail();
    if (function == "c10::div_floor_integer") return Divide(result, arguments[1]);
    if (function == "std::max" && result == Formula(1)) return arguments[1];  // No size is 0.
    return Fail();
  }

  Formula Divide(const Formula& dividend, const Formula& divisor) {
    if (divisor.AsConstant().value_or(0) == 0) return Fail();
    return dividend * Formula(1 / divisor.ConstantTerm());
  }

  bool Take(std::string_view token) {
    rest_ = absl::StripLeadingAsciiWhitespace(rest_);
    return !failed_ && absl::ConsumePrefix(&rest_, token);
  }

  Formula Fail() {
    failed_ = true;
    return Formula();
  }

  std::string_view rest_;
  absl::FunctionRef<int(std::string_view)> symbol_;
  int factors_ = 0;
  bool failed_ = false;
};

}  // namespace

std::optional<Formula> ParseFormula(std::string_view text,
                                    absl::FunctionRef<int(std::string_view)> symbol) {
  return Parser(text, symbol).Parse();
}

}  // namespace aotiserve
