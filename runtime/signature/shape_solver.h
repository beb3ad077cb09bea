// Reconciles what the wrapper, the exporter and the manifest say about the inputs' shapes.
#pragma once

#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include <absl/status/statusor.h>

#include "runtime/package/wrapper_source.h"
#include "runtime/signature/equations.h"
#include "runtime/signature/signature.h"

namespace aotiserve {

// Every dynamic axis starts as a symbol of its own, and every statement about it is an equation.
// The symbols that stay free are the model's dims.
class ShapeSolver {
 public:
  struct Solution {
    std::vector<Dim> dims;
    std::vector<std::vector<Formula>> shapes;
    std::vector<std::vector<std::optional<Formula>>> strides;  // Where the wrapper states them.
  };

  // `inputs` supplies names, and must outlive this. `wrapper` may be null.
  ShapeSolver(const TensorSpecs& inputs, const WrapperFacts* wrapper);

  // Sizes, -1s, names and formulas. The helper and the manifest share their names.
  absl::Status Declare(size_t input, std::span<const std::string> shape, Source source);
  // `dim` is a declared name, "batch" or "TENSOR.AXIS". Call this after every Declare.
  absl::Status Bound(const std::string& dim, Interval bounds, Source source, std::string origin);

  absl::StatusOr<Solution> Solve() &&;

 private:
  struct Axis {
    Formula size;
    // Whether anything says what the size is. Up to torch 2.12, an axis that shares another's
    // symbol leaves only its bounds.
    enum : uint8_t { kStated, kSilent, kUnreadable } knowledge = kStated;
    Interval compiled = {1, INT64_MAX};
  };
  struct Constraint {
    Formula size;
    Interval bounds;
    Source source;
    std::string label;
  };
  using Scope = std::map<std::string, int, std::less<>>;

  Scope& ScopeOf(Source source);
  std::optional<Formula> Parse(std::string_view text, Scope& scope);
  void ReadWrapper();
  void BoundAsCompiled(size_t input, size_t axis);
  absl::Status TieSilentAxes();
  std::string AskForShape(size_t input, size_t axis) const;
  absl::Status NumberDims(Solution& solution);
  void NameDims(Solution& solution) const;
  absl::Status ApplyConstraints(Solution& solution) const;
  // In terms of the numbered dims. Nothing if it needs another symbol.
  std::optional<Formula> InDims(const Formula& formula) const;
  std::string AxisName(size_t input, size_t axis) const;

  const TensorSpecs& inputs_;
  const WrapperFacts* wrapper_;
  Equations equations_;
  std::vector<std::vector<Axis>> axes_;
  std::vector<bool> rank_known_;
  std::map<Source, Scope> scopes_;
  std::vector<std::string> declared_names_;  // Later ones win.
  std::vector<Constraint> constraints_;
  std::map<int, int> dim_of_symbol_;
};

}  // namespace aotiserve
