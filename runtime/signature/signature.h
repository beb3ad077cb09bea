// A signature lists a model's inputs and outputs: their names, dtypes and shapes.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include <absl/container/flat_hash_map.h>
#include <absl/status/statusor.h>

#include "runtime/package/call_spec.h"
#include "runtime/package/declaration.h"
#include "runtime/signature/formula.h"
#include "runtime/tensor/tensor.h"

namespace aotiserve {

// A size that may change from one request to the next.
struct Dim {
  enum class Role : uint8_t {
    kExact,   // Requests that share a batch agree on it.
    kRows,    // Requests are joined, filled and split along it.
    kPadded,  // Requests are padded along it.
    kJagged,  // It counts the values of all rows together, and offsets say where each row starts.
  };

  std::string name;
  Interval bounds = {1, INT64_MAX};  // The model can run every `step`th size in them.
  int64_t step = 1;
  Source bounds_source = Source::kDefault;
  std::optional<Interval> declared;  // What a person asked for, which may be wider.
  Source declared_by = Source::kDefault;
  Role role = Role::kExact;
  std::optional<Interval> widened;  // Set with any other role.
  bool may_be_empty = false;        // The manifest asks for a size of 0, beside the bounds.

  // The sizes that a request may have.
  Interval Accepted() const;
  bool Accepts(int64_t size) const {
    return size == 0 ? may_be_empty : widened.value_or(bounds).Contains(size);
  }
  // The smallest size from `size` up that the model can run, if it is within the upper bound.
  int64_t RoundUp(int64_t size) const;
};

// Stands for an output's size that only a run can tell.
inline constexpr int kUnknownDim = -1;

struct TensorSpec {
  std::string name;
  std::vector<std::string> aliases;  // Triton's spellings, and names that a later source replaced.
  size_t leaf = 0;                   // Among the call's or the result's leaves.
  DType dtype = DType::kFloat32;
  std::vector<Formula> shape;     // Symbols index Signature::dims, or are kUnknownDim.
  std::vector<Formula> strides;   // What an input was compiled for. Empty if that is row-major.
  std::optional<Interval> range;  // Of an integer input's values.
  std::optional<Tensor> pad;      // The 0-d value that an input may be padded with.
  std::optional<size_t> offsets_into;  // The input in whose dim 0 these values start each row.
  std::optional<Tensor> fallback;      // Stands in for an input that a request leaves out.
  bool finite = false;                 // A NaN or an infinity in this output fails its request.

  struct {
    Source name = Source::kDefault;
    Source dtype = Source::kDefault;
    Source shape = Source::kDefault;
    Source range = Source::kDefault;
  } sources;

  // Whether it holds one offset more than there are rows, which is where the last row ends.
  bool HasClosingOffset() const { return offsets_into && shape[0].ConstantTerm() == 1; }
  // Whether any of its sizes depends on `dim`.
  bool Has(int dim) const;
  // With -1 for each dynamic axis.
  Shape StaticShape() const;
  // With -1 for each unknown size.
  Shape ShapeAt(std::span<const int64_t> dims) const;
};

// The inputs or the outputs, in flattened order, without constants and None.
class TensorSpecs {
 public:
  TensorSpecs() = default;
  // `role` is "input" or "output".
  TensorSpecs(std::string role, std::vector<TensorSpec> specs);

  // By name, or else by alias.
  absl::StatusOr<size_t> Find(std::string_view name) const;
  // These two count aliases as names.
  bool Has(std::string_view name) const { return index_.contains(name); }
  bool HasNameStartingWith(std::string_view prefix) const;
  // `input "x"`
  std::string Label(size_t i) const;

  std::span<Formula> ShapeOf(size_t i) { return specs_[i].shape; }
  // In every shape and stride.
  void Substitute(absl::FunctionRef<Formula(int dim)> replacement);
  void Substitute(int dim, const Formula& replacement);

  const TensorSpec& operator[](size_t i) const { return specs_[i]; }
  const std::string& role() const { return role_; }
  size_t size() const { return specs_.size(); }
  auto begin() const { return specs_.begin(); }
  auto end() const { return specs_.end(); }

 private:
  std::string role_;
  std::vector<TensorSpec> specs_;
  absl::flat_hash_map<std::string, size_t> index_;
};

// Where a tensor is joined with those of other requests.
struct RowsAxis {
  size_t axis;
  int dim;  // The rows, or a jagged dim.
};

struct Signature {
  std::vector<Dim> dims;
  TensorSpecs inputs;
  TensorSpecs outputs;
  Tree result;  // Lets a client rebuild what the model returned.
  std::vector<std::string> warnings;
  // The dims of each CUDA graph, with smaller graphs first.
  std::vector<std::vector<int64_t>> graph_sizes;
  std::vector<SizeCondition> conditions;  // On top of the dims' bounds.
  bool has_state = false;                 // Each request is a step of a sequence.

  // The dim whose role is kRows, if requests are filled and split.
  std::optional<size_t> RowsDim() const;
  // Nothing for an input that all the rows of a request share, or if there are no rows.
  std::optional<RowsAxis> RowsAxisOf(const TensorSpec& spec) const;
  // Whether requests can share a batch, which takes rows in every input.
  bool Merges() const;
  // Whether dim 0 of every input and output is the rows.
  bool LeadsWithRows() const;
  // The dim along which a row may be shorter than its tensor. Nothing unless the tensors lead with
  // rows and have one such dim as their axis 1: of a query's and a document's, either could be
  // meant.
  std::optional<int> LengthDim() const;
  // False if only a run can tell the size of some output.
  bool KnowsOutputSizes() const;
  // Whether those values of the dims meet every condition.
  bool Allows(std::span<const int64_t> values) const;
  // A condition that a change of `dim` alone could break, in words. Nothing if there is none.
  std::optional<std::string> ConditionOn(int dim) const;
  std::string Describe(const SizeCondition& condition) const;
  // "ids.1": a name for `dim` that the manifest's `dims` takes. Empty if no axis holds it alone.
  std::string AxisName(int dim) const;
  // "4*k", or "?" for an unknown size.
  std::string Describe(const Formula& size) const;
  // "[batch, 500]"
  std::string DescribeShape(const TensorSpec& spec) const;
};

// The size of all inputs at `dims`.
int64_t InputBytes(const Signature& signature, std::span<const int64_t> dims);

// The size of the outputs whose shapes are known at `dims`. A double holds any sum of sizes.
double OutputBytes(const Signature& signature, std::span<const int64_t> dims);

}  // namespace aotiserve
