#include "runtime/signature/formula.h"

#include <gmock/gmock.h>

#include "runtime/signature/equations.h"

namespace aotiserve {
namespace {

// The symbols are a, b, c and so on.
std::optional<Formula> Parse(std::string_view text) {
  return ParseFormula(text, [](std::string_view name) { return name[0] - 'a'; });
}

std::string Print(const std::optional<Formula>& formula) {
  const auto name = [](int symbol) { return std::string(1, static_cast<char>('a' + symbol)); };
  return formula ? formula->ToString(name) : "unreadable";
}

TEST(Formula, ReadsPeopleCppAndSympy) {
  EXPECT_EQ(Print(Parse(" 4 * (a + 1) - 3")), "4*a+1");
  EXPECT_EQ(Print(Parse("1L + 4L*a")), "4*a+1");
  EXPECT_EQ(Print(Parse("Add(Mul(Integer(4), a), Integer(1))")), "4*a+1");
  EXPECT_EQ(Print(Parse("(1.0/4.0)*a*8")), "2*a");
}

TEST(Formula, RefusesWhatItCannotRead) {
  for (const char* text : {"", "a +", "(a", "a / b", "a / 0", "Max(a, 2)"}) {
    EXPECT_EQ(Print(Parse(text)), "unreadable") << text;
  }
  EXPECT_EQ(Print(Parse(std::string(100'000, '('))), "unreadable");
}

TEST(Equations, KeepsTheSymbolThatLeavesSizesWhole) {
  Equations equations;
  const Formula a = Formula::Symbol(equations.NewSymbol());
  const Formula b = Formula::Symbol(equations.NewSymbol());
  ASSERT_TRUE(equations.Equate(b, Formula(0.25) * a));
  EXPECT_EQ(Print(equations.Resolve(a)), "4*b");
}

TEST(Equations, RefusesAContradiction) {
  Equations equations;
  const Formula a = Formula::Symbol(equations.NewSymbol());
  EXPECT_FALSE(equations.Equate(a, a + Formula(1)));
  EXPECT_FALSE(equations.Equate(Formula(2) * a, Formula(7)));
  EXPECT_EQ(equations.Resolve(a), a);
}

}  // namespace
}  // namespace aotiserve
