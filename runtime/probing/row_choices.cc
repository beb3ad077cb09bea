#include "runtime/probing/row_choices.h"

#include <algorithm>
#include <set>

#include <absl/strings/str_cat.h>

#include "runtime/batching/jagged.h"
#include "runtime/probing/remedies.h"

namespace aotiserve {
namespace {

// Such a model has its batch there, so its other dims are lengths.
bool TakesOneRow(const Signature& signature) {
  const auto starts_with_one = [](const TensorSpec& spec) {
    return spec.shape.empty() || spec.shape[0] == Formula(1);
  };
  return std::ranges::all_of(signature.inputs, starts_with_one) &&
         std::ranges::all_of(signature.outputs, starts_with_one);
}

bool CountsJaggedValues(const Signature& signature, int dim) {
  return std::ranges::any_of(signature.inputs, [&](const TensorSpec& spec) {
    return spec.offsets_into && signature.inputs[*spec.offsets_into].shape[0].AsSymbol() == dim;
  });
}

bool HasJaggedValues(const Signature& signature, const TensorSpec& spec) {
  return std::ranges::any_of(spec.shape, [&](const Formula& size) {
    const std::optional<int> dim = size.AsSymbol();
    return dim && CountsJaggedValues(signature, *dim);
  });
}

// Ties `dim` to a dim of each input that lacks it: the one at the same axis, or else its first.
// False if some input has none.
bool TieRows(const Signature& signature, int dim, Ties& ties) {
  const TensorSpec& first =
      *std::ranges::find_if(signature.inputs, [&](const auto& spec) { return spec.Has(dim); });
  const size_t axis = std::ranges::find(first.shape, Formula::Symbol(dim)) - first.shape.begin();
  for (const TensorSpec& spec : signature.inputs) {
    if (spec.Has(dim) || HasJaggedValues(signature, spec)) continue;
    std::optional<int> own = axis < spec.shape.size() ? spec.shape[axis].AsSymbol() : std::nullopt;
    for (size_t other = 0; !own && other < spec.shape.size(); ++other) {
      own = spec.shape[other].AsSymbol();
    }
    if (!own) return false;
    ties.Add(dim, *own);
  }
  return true;
}

// This spares the probes of a tied signature. An output's unknown size may turn out to be the rows.
bool OutputsMayHave(const Signature& signature, int dim, const Ties& ties) {
  const auto may_be_rows = [&](const Formula& size) {
    return std::ranges::any_of(size.Symbols(), [&](int symbol) {
      return symbol == kUnknownDim || ties.Tied(symbol) == ties.Tied(dim);
    });
  };
  return std::ranges::all_of(signature.outputs, [&](const TensorSpec& spec) {
    return std::ranges::any_of(spec.shape, may_be_rows) || HasJaggedValues(signature, spec);
  });
}

// A tensor may lack rows only if there is no `remedy` for that.
std::optional<Finding> FindMisfitAmong(const Signature& signature, const TensorSpecs& specs,
                                       const std::string& remedy) {
  const auto is_joined = [&](int dim) {
    return dim != kUnknownDim && signature.dims[dim].role != Dim::Role::kExact;
  };
  for (size_t i = 0; i < specs.size(); ++i) {
    const TensorSpec& spec = specs[i];
    const std::optional<RowsAxis> rows = signature.RowsAxisOf(spec);
    const auto misfit = [&](std::string_view why) {
      return absl::StrCat(specs.Label(i), " has shape ", signature.DescribeShape(spec), why);
    };
    for (size_t axis = 0; axis < spec.shape.size(); ++axis) {
      const Formula& size = spec.shape[axis];
      const bool is_rows =
          rows && rows->axis == axis && (size.AsSymbol() || spec.HasClosingOffset());
      if (!is_rows && std::ranges::any_of(size.Symbols(), is_joined)) {
        return {{false, misfit(", so it is not one part for each row")}};
      }
    }
    if (!rows && !remedy.empty()) return {{false, misfit(", with no dim for the batch"), remedy}};
  }
  return std::nullopt;
}

}  // namespace

std::vector<RowChoice> ListRowChoices(const Signature& signature, const Ties& lengths) {
  if (signature.inputs.size() == 0 || TakesOneRow(signature)) return {};
  std::vector<RowChoice> merging;
  std::vector<RowChoice> splitting;
  const std::vector<Formula>& first = signature.inputs[0].shape;
  if (!first.empty() && first[0].AsConstant() > 1) merging.push_back({std::nullopt, lengths});
  for (int dim = 0; dim < std::ssize(signature.dims); ++dim) {
    if (CountsJaggedValues(signature, dim)) continue;
    Ties ties = lengths;
    const bool in_all = TieRows(signature, dim, ties);
    const auto is_same = [&](const RowChoice& other) {
      return other.dim && other.ties == ties && ties.Tied(*other.dim) == ties.Tied(dim);
    };
    const bool as_it_is = ties == lengths;
    if (in_all && (as_it_is || OutputsMayHave(signature, dim, ties)) &&
        std::ranges::none_of(merging, is_same)) {
      merging.push_back({dim, ties});
    }
    if (!in_all || !as_it_is) splitting.push_back({dim, lengths});
  }
  merging.insert(merging.end(), splitting.begin(), splitting.end());
  return merging;
}

Finding WhyOnlySplit(const Signature& signature) {
  return FindMisfitAmong(signature, signature.inputs, AskForRowsInInput()).value_or(Finding());
}

std::optional<Finding> FindMisfit(const Signature& signature) {
  const Dim& rows = signature.dims[signature.RowsDim().value()];
  if (rows.bounds.max == 1) {
    const bool asked = rows.bounds_source == Source::kManifest;
    return {{false, "it takes one row at most", asked ? "Widen its `dims`" : AskForDynamicBatch()}};
  }
  std::set<int> counted;
  for (const JaggedFeature& feature : JaggedFeatures(signature)) {
    if (counted.insert(feature.dim).second) continue;
    return {{false,
             absl::StrCat(signature.inputs.Label(feature.offsets),
                          " counts its values with the same Dim as other offsets do"),
             "Export it again with a Dim for each feature's values"}};
  }
  // A static size may be a coincidence, so it is the batch only if every tensor has it.
  const bool is_static = rows.bounds.min == rows.bounds.max;
  if (auto misfit =
          FindMisfitAmong(signature, signature.inputs, is_static ? AskForDynamicBatch() : "")) {
    return misfit;
  }
  return FindMisfitAmong(signature, signature.outputs, AskToDropOutput());
}

}  // namespace aotiserve
