#include "runtime/serving/length_groups.h"

#include <algorithm>
#include <set>
#include <utility>

#include <absl/status/status_macros.h>
#include <absl/strings/str_cat.h>

#include "runtime/tensor/resize.h"

namespace aotiserve {
namespace {

// A run of its own costs about as much as this many padded positions.
constexpr int64_t kFreePadding = 32;
// A larger group grows while its longest row is within this fraction of its shortest.
constexpr int64_t kSpread = 8;

// Nothing if there are two, such as a query's and a document's, since either could be meant.
std::optional<int> LengthDim(const Signature& signature) {
  std::set<int> dims;
  for (const TensorSpec& spec : signature.inputs) {
    if (spec.shape.size() < 2 || spec.shape[1] == spec.shape[0]) continue;
    if (const std::optional<int> dim = spec.shape[1].AsSymbol()) dims.insert(*dim);
  }
  return dims.size() == 1 ? std::optional(*dims.begin()) : std::nullopt;
}

// Copies one row to another, which may differ in its other sizes.
void CopyRow(const Tensor& from, int64_t from_row, Shape shape, int64_t to_row,
             std::span<std::byte> to) {
  const size_t step = to.size() / std::exchange(shape[0], 1);
  CopyResized(from.Slice(0, from_row, 1), shape, std::nullopt, to.subspan(to_row * step, step));
}

}  // namespace

bool LengthGroups::Suits(const Signature& signature) {
  return signature.LeadsWithRows() && LengthDim(signature);
}

absl::StatusOr<LengthGroups> LengthGroups::Make(const Signature& signature, ValidInputs whole,
                                                const Tensor& lengths) {
  const int length_dim = LengthDim(signature).value();
  const Dim& dim = signature.dims[length_dim];
  const int64_t rows = whole.tensors[0].shape[0];
  const int64_t padded = whole.dims[length_dim];
  if (!IsInteger(lengths.dtype) || lengths.shape != Shape{rows} ||
      FindOutside(lengths, {0, padded})) {
    return absl::InvalidArgumentError(absl::StrCat("its `lengths` must hold a length from 0 to ",
                                                   padded, " for each of ", rows, " rows"));
  }
  const int64_t least = std::min(dim.widened.value_or(dim.bounds).min, padded);
  std::vector<std::pair<int64_t, int64_t>> by_length;
  by_length.reserve(rows);
  for (int64_t row = 0; row < rows; ++row) {
    by_length.emplace_back(std::max(lengths.IntegerAt(row), least), row);
  }
  std::ranges::sort(by_length);

  LengthGroups made(signature, std::move(whole), length_dim);
  int64_t shortest = 0;
  int64_t total = 0;
  for (const auto& [length, row] : by_length) {
    const int64_t count = made.groups_.empty() ? 0 : std::ssize(made.groups_.back().rows);
    const bool is_near =
        count * length - total <= kFreePadding || length - shortest <= shortest / kSpread;
    if (count == 0 || !(dim.role == Dim::Role::kPadded ? is_near : length == shortest)) {
      made.groups_.emplace_back();
      shortest = length;
      total = 0;
    }
    made.groups_.back().rows.push_back(row);
    made.groups_.back().length = length;
    total += length;
  }
  if (made.groups_.empty()) made.groups_.push_back({.length = padded});
  return made;
}

absl::StatusOr<ValidInputs> LengthGroups::InputsOf(size_t group) const {
  const auto& [rows, length] = groups_[group];
  if (size() == 1 && length == whole_.dims[length_dim_]) return whole_;
  ValidInputs part = {.dims = whole_.dims};
  part.dims[length_dim_] = length;
  part.dims[signature_->RowsDim().value()] = std::ssize(rows);
  for (const Tensor& tensor : whole_.tensors) {
    const Shape shape = signature_->inputs[part.tensors.size()].ShapeAt(part.dims);
    part.tensors.push_back(Tensor::Make(tensor.dtype, shape, [&](std::span<std::byte> to) {
      for (int64_t i = 0; i < shape[0]; ++i) CopyRow(tensor, rows[i], shape, i, to);
    }));
  }
  RETURN_IF_ERROR(BindDims(*signature_, part.tensors).status());
  return part;
}

Result LengthGroups::Join(std::vector<std::vector<Tensor>> outputs) const {
  if (size() == 1 && groups_[0].length == whole_.dims[length_dim_]) return std::move(outputs[0]);
  std::vector<Tensor> joined;
  for (size_t i = 0; i < signature_->outputs.size(); ++i) {
    const TensorSpec& spec = signature_->outputs[i];
    const Shape& first = outputs[0][i].shape;
    Shape shape = spec.ShapeAt(whole_.dims);
    for (size_t group = 0; group < size(); ++group) {
      const Shape& own = outputs[group][i].shape;
      bool fits = own.size() == shape.size() && own[0] == std::ssize(groups_[group].rows);
      for (size_t axis = 1; fits && axis < shape.size(); ++axis) {
        if (spec.shape[axis].AsSymbol() == kUnknownDim) shape[axis] = first[axis];
        fits = own[axis] == shape[axis] ||
               (spec.shape[axis].AsSymbol() != kUnknownDim && own[axis] < shape[axis]);
      }
      if (fits) continue;
      return absl::OutOfRangeError(absl::StrCat("its groups of rows gave shapes of ",
                                                signature_->outputs.Label(i),
                                                " that cannot be joined; remove `lengths`"));
    }
    joined.push_back(Tensor::Make(outputs[0][i].dtype, shape, [&](std::span<std::byte> to) {
      for (size_t group = 0; group < size(); ++group) {
        const std::vector<int64_t>& rows = groups_[group].rows;
        for (int64_t row = 0; row < std::ssize(rows); ++row) {
          CopyRow(outputs[group][i], row, shape, rows[row], to);
        }
      }
    }));
  }
  return joined;
}

}  // namespace aotiserve
