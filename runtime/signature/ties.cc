#include "runtime/signature/ties.h"

#include <algorithm>
#include <numeric>

namespace aotiserve {
namespace {

Interval Hull(Interval a, Interval b) { return {std::min(a.min, b.min), std::max(a.max, b.max)}; }

}  // namespace

Ties::Ties(const Signature& signature) : leaders_(signature.dims.size()) {
  std::iota(leaders_.begin(), leaders_.end(), 0);
}

void Ties::Add(int a, int b) {
  const auto [first, second] = std::minmax({leaders_[a], leaders_[b]});
  std::ranges::replace(leaders_, second, first);
}

bool Ties::empty() const {
  return std::ranges::adjacent_find(leaders_, std::greater_equal()) == leaders_.end();
}

int Ties::Tied(int dim) const {
  int number = 0;
  for (int other = 0; other < leaders_[dim]; ++other) number += Leads(other) ? 1 : 0;
  return number;
}

std::optional<Signature> Ties::Apply(const Signature& untied) const {
  Signature tied = untied;
  tied.dims.clear();
  for (int i = 0; i < std::ssize(leaders_); ++i) {
    const Dim& own = untied.dims[i];
    Dim& dim = Leads(i) ? tied.dims.emplace_back(own) : tied.dims[Tied(i)];
    dim.bounds = {std::max(dim.bounds.min, own.bounds.min),
                  std::min(dim.bounds.max, own.bounds.max)};
    if (dim.bounds.min > dim.bounds.max) return std::nullopt;
    dim.may_be_empty &= own.may_be_empty;
    if (own.declared_by > dim.declared_by) {
      dim.declared = own.declared;
      dim.declared_by = own.declared_by;
    }
  }
  const auto renumber = [&](int dim) { return Formula::Symbol(Tied(dim)); };
  tied.inputs.Substitute(renumber);
  tied.outputs.Substitute(renumber);
  return tied;
}

Signature Ties::Undo(const Signature& tied, const Signature& untied) const {
  if (empty()) return tied;
  Signature either = tied;
  std::vector<int> numbers;
  for (int i = 0; i < std::ssize(leaders_); ++i) {
    const Dim& own = untied.dims[i];
    const Dim& batched = tied.dims[Tied(i)];
    numbers.push_back(Leads(i) ? Tied(i) : static_cast<int>(either.dims.size()));
    if (std::ranges::count(leaders_, leaders_[i]) == 1) continue;
    Dim& dim = Leads(i) ? either.dims[Tied(i)] : either.dims.emplace_back(own);
    dim.role = batched.role;
    dim.widened = Hull(own.bounds, batched.widened.value_or(batched.bounds));
    dim.may_be_empty = own.may_be_empty;
  }
  const auto follows = [&](int dim) { return dim == kUnknownDim || !Leads(dim); };
  const auto renumber = [&](int dim) {
    return Formula::Symbol(dim == kUnknownDim ? dim : numbers[dim]);
  };
  const auto restore = [&](const TensorSpecs& from, TensorSpecs& to) {
    for (size_t i = 0; i < from.size(); ++i) {
      for (size_t axis = 0; const Formula& size : from[i].shape) {
        if (std::ranges::any_of(size.Symbols(), follows)) {
          to.ShapeOf(i)[axis] = size.Substitute(renumber);
        }
        ++axis;
      }
    }
  };
  restore(untied.inputs, either.inputs);
  restore(untied.outputs, either.outputs);
  return either;
}

}  // namespace aotiserve
