#include "runtime/signature/shape_solver.h"

#include <algorithm>
#include <set>

#include <absl/status/status_macros.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>

#include "config/text.h"

namespace aotiserve {
namespace {

// The values of the symbol that keep `size` within `bounds`.
Interval Invert(const Formula::Affine& size, Interval bounds) {
  const auto floor_divide = [&](int64_t value) {
    return value / size.scale - (value % size.scale < 0 ? 1 : 0);
  };
  constexpr int64_t kNoBound = INT64_MAX / 2;
  return {-floor_divide(size.offset - std::min(bounds.min, kNoBound)),
          bounds.max > kNoBound ? INT64_MAX : floor_divide(bounds.max - size.offset)};
}

}  // namespace

ShapeSolver::ShapeSolver(const TensorSpecs& inputs, const WrapperFacts* wrapper)
    : inputs_(inputs),
      wrapper_(wrapper),
      axes_(inputs.size()),
      rank_known_(inputs.size(), wrapper != nullptr) {
  if (wrapper != nullptr) ReadWrapper();
}

ShapeSolver::Scope& ShapeSolver::ScopeOf(Source source) {
  return scopes_[source == Source::kExportHelper ? Source::kManifest : source];
}

std::optional<Formula> ShapeSolver::Parse(std::string_view text, Scope& scope) {
  return ParseFormula(text, [&](std::string_view name) {
    const auto [entry, is_new] = scope.emplace(name, 0);
    if (is_new) entry->second = equations_.NewSymbol();
    if (&scope == &ScopeOf(Source::kManifest)) declared_names_.emplace_back(name);
    return entry->second;
  });
}

std::string ShapeSolver::AxisName(size_t input, size_t axis) const {
  return absl::StrCat(inputs_[input].name, ".", axis);
}

void ShapeSolver::ReadWrapper() {
  Scope& scope = ScopeOf(Source::kWrapper);
  std::map<std::string, Axis*> axes_by_name;
  for (size_t i = 0; i < axes_.size(); ++i) {
    const CompiledInput& input = wrapper_->inputs[i];
    axes_[i].resize(input.axes.size());
    for (size_t a = 0; a < input.axes.size(); ++a) {
      const CompiledAxis& compiled = input.axes[a];
      Axis& axis = axes_[i][a];
      if (compiled.size) {
        axis.size = Formula(static_cast<double>(*compiled.size));
        continue;
      }
      const int symbol = equations_.NewSymbol();
      const std::string name = absl::StrCat("arg", input.argument, "_1_size_", a);
      scope[name] = symbol;
      axes_by_name[name] = &axis;
      axis = {Formula::Symbol(symbol),
              Axis::kSilent,
              {compiled.min.value_or(1), compiled.max.value_or(INT64_MAX)}};
      if (compiled.size_formula.empty()) continue;
      const std::optional<Formula> size = Parse(compiled.size_formula, scope);
      axis.knowledge =
          size && equations_.Equate(axis.size, *size) ? Axis::kStated : Axis::kUnreadable;
    }
  }
  for (const SymbolDefinition& definition : wrapper_->definitions) {
    const auto equation =
        Parse(absl::StrCat(definition.symbol, "-(", definition.formula, ")"), scope);
    const bool solved = equation && equations_.Equate(*equation, Formula(0));
    const auto axis = axes_by_name.find(definition.axis);
    if (axis != axes_by_name.end() && axis->second->knowledge == Axis::kSilent) {
      axis->second->knowledge = solved ? Axis::kStated : Axis::kUnreadable;
    }
  }
  for (size_t i = 0; i < axes_.size(); ++i) {
    for (size_t a = 0; a < axes_[i].size(); ++a) {
      if (axes_[i][a].knowledge == Axis::kStated) BoundAsCompiled(i, a);
    }
  }
}

void ShapeSolver::BoundAsCompiled(size_t input, size_t axis) {
  const Axis& described = axes_[input][axis];
  Interval bounds = described.compiled;
  // Torch compiles every symbol as if it were 2 or more, and the result is right for 1 too.
  const auto affine = equations_.Resolve(described.size).AsAffine();
  if (affine && bounds.min == affine->At(2)) bounds.min = affine->At(1);
  if (bounds.min <= 2) bounds.min = 1;
  constraints_.push_back({described.size, bounds, Source::kWrapper, Quote(AxisName(input, axis))});
}

absl::Status ShapeSolver::Declare(size_t input, std::span<const std::string> shape, Source source) {
  std::vector<Axis>& axes = axes_[input];
  const auto contradiction = [&](std::string_view known) {
    return Invalid(inputs_.Label(input), " has ", known, " in the package, but the ",
                   NameOf(source), " says ",
                   Quote(absl::StrCat("[", absl::StrJoin(shape, ", "), "]")));
  };
  if (!rank_known_[input]) {
    rank_known_[input] = true;
    while (axes.size() < shape.size()) axes.push_back({Formula::Symbol(equations_.NewSymbol())});
  }
  if (axes.size() != shape.size()) return contradiction(absl::StrCat("rank ", axes.size()));

  for (size_t a = 0; a < axes.size(); ++a) {
    const std::optional<Formula> declared = shape[a] == "-1"
                                                ? Formula::Symbol(equations_.NewSymbol())
                                                : Parse(shape[a], ScopeOf(source));
    if (!declared && source != Source::kManifest) continue;
    if (!declared || declared->AsConstant().value_or(1) < 1) {
      return Invalid(Quote(shape[a]),
                     " is no size; write a number, -1, a name, or a formula such as 4*k+1");
    }
    const bool is_static = wrapper_ != nullptr && wrapper_->inputs[input].axes[a].size;
    const std::optional<int64_t> known = equations_.Resolve(axes[a].size).AsConstant();
    if ((is_static && !declared->AsConstant()) || !equations_.Equate(axes[a].size, *declared)) {
      return contradiction(known
                               ? absl::StrCat("size ", *known, " in dim ", a)
                               : absl::StrCat("a dim ", a, " that follows the others differently"));
    }
    if (axes[a].knowledge == Axis::kUnreadable && shape[a] != "-1") {
      axes[a].knowledge = Axis::kStated;
      BoundAsCompiled(input, a);
    }
  }
  return absl::OkStatus();
}

absl::Status ShapeSolver::Bound(const std::string& dim, Interval bounds, Source source,
                                std::string origin) {
  std::map<std::string, Formula> sizes;
  for (const auto& [name, symbol] : ScopeOf(source)) sizes.emplace(name, Formula::Symbol(symbol));
  if (source == Source::kManifest) {
    if (!axes_.empty() && !axes_[0].empty()) sizes.emplace("batch", axes_[0][0].size);
    for (size_t i = 0; i < axes_.size(); ++i) {
      for (size_t a = 0; a < axes_[i].size(); ++a) {
        sizes.emplace(AxisName(i, a), axes_[i][a].size);
        // The key of an `inputs` entry that renames its tensor is an alias by now.
        for (const std::string& alias : inputs_[i].aliases) {
          if (dim == absl::StrCat(alias, ".", a)) sizes.emplace(dim, axes_[i][a].size);
        }
      }
    }
  }
  const auto size = sizes.find(dim);
  if (size != sizes.end()) {
    // An exported program writes 2 where nothing was declared.
    if (source == Source::kExportedProgram && bounds.min == 2) bounds.min = 1;
    constraints_.push_back({size->second, bounds, source, std::move(origin) + Quote(dim)});
    return absl::OkStatus();
  }
  if (source != Source::kManifest) return absl::OkStatus();  // A size inside the model.
  std::vector<std::string> names;
  names.reserve(sizes.size());
  for (const auto& entry : sizes) names.push_back(entry.first);
  return Invalid(origin, "there is no dim ", Quote(dim), "; ", Suggest(dim, names));
}

std::string ShapeSolver::AskForShape(size_t input, size_t axis) const {
  return absl::StrCat(
      "the package does not say how dim ", axis, " of ", inputs_.Label(input), " (",
      axes_[input][axis].compiled.ToString(),
      ") follows the other dims. Export it with torch 2.13 ",
      "or later, or give the shapes in the manifest, with one name for each dynamic size, as in\n",
      "    inputs:\n      ", Quote(inputs_[0].name), ": {shape: [batch, k]}\n      ",
      Quote(inputs_[input].name), ": {shape: [batch, k+1]}");
}

absl::Status ShapeSolver::TieSilentAxes() {
  std::set<int> stated_symbols;
  std::multimap<std::pair<int64_t, int64_t>, std::pair<size_t, Formula>> stated_by_bounds;
  for (const std::vector<Axis>& axes : axes_) {
    for (size_t a = 0; a < axes.size(); ++a) {
      if (axes[a].knowledge != Axis::kStated || axes[a].size.AsConstant()) continue;
      for (const int symbol : equations_.Resolve(axes[a].size).Symbols()) {
        stated_symbols.insert(symbol);
      }
      stated_by_bounds.emplace(std::pair(axes[a].compiled.min, axes[a].compiled.max),
                               std::pair(a, axes[a].size));
    }
  }
  // The one size with these bounds, among all the axes or among those at `position`.
  const auto only_match = [&](Interval bounds, std::optional<size_t> position) {
    std::optional<Formula> match;
    for (auto [it, end] = stated_by_bounds.equal_range({bounds.min, bounds.max}); it != end; ++it) {
      if (position && it->second.first != *position) continue;
      const Formula size = equations_.Resolve(it->second.second);
      if (match && *match != size) return std::optional<Formula>();
      match = size;
    }
    return match;
  };
  for (size_t i = 0; i < axes_.size(); ++i) {
    for (size_t a = 0; a < axes_[i].size(); ++a) {
      const Axis& axis = axes_[i][a];
      if (axis.knowledge == Axis::kStated) continue;
      bool known = std::ranges::includes(stated_symbols, equations_.Resolve(axis.size).Symbols());
      if (!known && axis.knowledge == Axis::kSilent) {
        std::optional<Formula> match = only_match(axis.compiled, std::nullopt);
        if (!match) match = only_match(axis.compiled, a);
        known = match && equations_.Equate(axis.size, *match);
      }
      if (!known && wrapper_->inputs[i].used) return absl::InvalidArgumentError(AskForShape(i, a));
      BoundAsCompiled(i, a);
    }
  }
  return absl::OkStatus();
}

std::optional<Formula> ShapeSolver::InDims(const Formula& formula) const {
  bool complete = true;
  const Formula renumbered = equations_.Resolve(formula).Substitute([&](int symbol) {
    const auto dim = dim_of_symbol_.find(symbol);
    complete &= dim != dim_of_symbol_.end();
    return complete ? Formula::Symbol(dim->second) : Formula();
  });
  return complete ? std::optional(renumbered) : std::nullopt;
}

absl::Status ShapeSolver::NumberDims(Solution& solution) {
  // A request's value for a dim is read from an axis that holds nothing else.
  for (const std::vector<Axis>& axes : axes_) {
    for (const Axis& axis : axes) {
      if (const auto affine = equations_.Resolve(axis.size).AsAffine()) {
        dim_of_symbol_.emplace(affine->symbol, dim_of_symbol_.size());
      }
    }
  }
  solution.dims.resize(dim_of_symbol_.size());
  for (size_t i = 0; i < axes_.size(); ++i) {
    std::vector<Formula>& shape = solution.shapes.emplace_back();
    auto& strides = solution.strides.emplace_back(axes_[i].size());
    for (size_t a = 0; a < axes_[i].size(); ++a) {
      const std::optional<Formula> size = InDims(axes_[i][a].size);
      if (!size) return absl::InvalidArgumentError(AskForShape(i, a));
      shape.push_back(*size);
      constraints_.push_back(
          {axes_[i][a].size, {1, INT64_MAX}, Source::kDefault, Quote(AxisName(i, a))});
      if (wrapper_ == nullptr) continue;
      const CompiledAxis& compiled = wrapper_->inputs[i].axes[a];
      const auto stride = compiled.stride
                              ? Formula(static_cast<double>(*compiled.stride))
                              : Parse(compiled.stride_formula, ScopeOf(Source::kWrapper));
      if (stride) strides[a] = InDims(*stride);
    }
  }
  return absl::OkStatus();
}

void ShapeSolver::NameDims(Solution& solution) const {
  std::set<std::string> taken;
  const auto offer = [&](const std::optional<Formula>& size, const std::string& name) {
    if (!taken.insert(name).second || !size) return;
    const std::optional<int> dim = size->AsSymbol();
    if (dim && solution.dims[*dim].name.empty()) solution.dims[*dim].name = name;
  };
  for (auto name = declared_names_.rbegin(); name != declared_names_.rend(); ++name) {
    offer(InDims(Formula::Symbol(scopes_.at(Source::kManifest).at(*name))), *name);
  }
  for (size_t i = 0; i < axes_.size(); ++i) {
    for (size_t a = 0; a < axes_[i].size(); ++a) {
      if (i == 0 && a == 0) offer(solution.shapes[i][a], "batch");
      offer(solution.shapes[i][a], AxisName(i, a));
    }
  }
  int count = 0;
  for (int dim = 0; dim < std::ssize(solution.dims); ++dim) {
    while (solution.dims[dim].name.empty()) {
      offer(Formula::Symbol(dim), ++count == 1 ? "k" : absl::StrCat("k", count));
    }
  }
}

absl::Status ShapeSolver::ApplyConstraints(Solution& solution) const {
  std::vector<Constraint> constraints = constraints_;
  std::ranges::stable_sort(constraints, {}, &Constraint::source);
  for (const auto& [formula, bounds, source, label] : constraints) {
    const auto contradiction = [&](std::string_view other) {
      return Invalid(label, " is ", bounds.ToString(), " in the ", NameOf(source), ", but ", other);
    };
    const std::optional<Formula> size = InDims(formula);
    const std::optional<int64_t> fixed = size ? size->AsConstant() : std::nullopt;
    if (fixed && !bounds.Contains(*fixed)) {
      return contradiction(absl::StrCat("its size is fixed at ", *fixed));
    }
    const auto affine = size ? size->AsAffine() : std::nullopt;
    if (!affine && !fixed && source == Source::kManifest) {
      return contradiction("it follows several dims; bound those instead");
    }
    if (!affine) continue;

    Dim& dim = solution.dims[affine->symbol];
    const Interval wanted = Invert(*affine, bounds);
    const Interval both = {std::max(wanted.min, dim.bounds.min),
                           std::min(wanted.max, dim.bounds.max)};
    if (both.min > both.max) {
      return contradiction(absl::StrCat("the ", NameOf(dim.bounds_source), " limits ",
                                        Quote(dim.name), " to ", dim.bounds.ToString()));
    }
    if (source > Source::kWrapper) {
      const Interval before = dim.declared_by == source ? *dim.declared : Interval{1, INT64_MAX};
      dim.declared = {std::max(wanted.min, before.min), std::min(wanted.max, before.max)};
      dim.declared_by = source;
    }
    if (both != dim.bounds || dim.bounds_source == Source::kDefault) dim.bounds_source = source;
    dim.bounds = both;
    // An export declares 0 by default, so only the manifest's counts.
    if (source != Source::kManifest || bounds.min != 0 || affine->offset != 0) continue;
    if (both.min > 1) return contradiction(absl::StrCat("it was compiled for ", both.ToString()));
    dim.may_be_empty = true;
  }
  return absl::OkStatus();
}

absl::StatusOr<ShapeSolver::Solution> ShapeSolver::Solve() && {
  Solution solution;
  RETURN_IF_ERROR(TieSilentAxes());
  RETURN_IF_ERROR(NumberDims(solution));
  NameDims(solution);
  RETURN_IF_ERROR(ApplyConstraints(solution));
  return solution;
}

}  // namespace aotiserve
