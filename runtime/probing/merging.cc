#include "runtime/probing/merging.h"

#include <algorithm>

#include <absl/strings/str_cat.h>

#include "runtime/batching/gather.h"

namespace aotiserve {
namespace {

// Keeps the probe of the largest batch affordable.
constexpr int64_t kMostProbeBytes = 256 << 20;

MergeBlocker FindBlockerInTensors(const Signature& signature, const TensorSpecs& specs,
                                  std::optional<int> batch) {
  for (size_t i = 0; i < specs.size(); ++i) {
    const std::vector<Formula>& shape = specs[i].shape;
    const std::string has =
        absl::StrCat(specs.Label(i), " has shape ", signature.DescribeShape(specs[i]));
    if (!batch || shape.empty() || shape[0].AsSymbol() != batch) {
      return absl::StrCat(has, ", whose dim 0 is not a batch that all tensors share");
    }
    for (const Formula& size : std::span(shape).subspan(1)) {
      if (std::ranges::count(size.Symbols(), *batch) == 0) continue;
      return absl::StrCat(has, ", so its rows grow with the batch");
    }
  }
  return std::nullopt;
}

// One row of some inputs.
struct Row {
  const ValidInputs* of;
  int64_t index;
};

ValidInputs Stack(std::span<const Row> rows, int batch) {
  ValidInputs stacked = *rows[0].of;
  stacked.dims[batch] = std::ssize(rows);
  for (size_t i = 0; i < stacked.tensors.size(); ++i) {
    Shape shape = stacked.tensors[i].shape;
    shape[0] = std::ssize(rows);
    stacked.tensors[i] =
        Tensor::Make(stacked.tensors[i].dtype, shape, [&](std::span<std::byte> to) {
          auto end = to.begin();
          for (const Row& row : rows) {
            end = std::ranges::copy(row.of->tensors[i].Rows(row.index, 1).bytes, end).out;
          }
        });
  }
  return stacked;
}

// Runs rows of one base batch in other company, and compares each with its result in the base.
class RowProber {
 public:
  RowProber(const RowProbes& probes, ValidInputs base, Outputs results)
      : probes_(probes), base_(std::move(base)), results_(std::move(results)) {}

  int64_t count() const { return base_.dims[probes_.batch]; }
  const ValidInputs& base() const { return base_; }
  const MergeBlocker& blocker() const { return blocker_; }

  // `size` rows of the base, from `first` on and wrapping around.
  std::vector<Row> Take(int64_t first, int64_t size) const {
    std::vector<Row> rows;
    for (int64_t i = 0; i < size; ++i) {
      rows.push_back({&base_, (first + i) % count()});
    }
    return rows;
  }

  // False if the model failed. If a base row's result moved, the blocker says it moved with
  // `cause`.
  bool Try(std::span<const Row> rows, Tolerance tolerance, std::string_view cause) {
    if (blocker_) return true;
    const absl::StatusOr<Outputs> outputs =
        probes_.target.run(probes_.signature, Stack(rows, probes_.batch));
    if (!outputs.ok()) return false;
    for (size_t i = 0; i < probes_.signature.outputs.size() && !blocker_; ++i) {
      const size_t leaf = probes_.signature.outputs[i].leaf;
      if (!Agrees(results_[leaf], (*outputs)[leaf], rows, tolerance)) {
        blocker_ =
            absl::StrCat("a row of ", probes_.signature.outputs.Label(i), " changes with ", cause);
      }
    }
    return true;
  }

 private:
  bool Agrees(const std::optional<Tensor>& expected, const std::optional<Tensor>& actual,
              std::span<const Row> rows, Tolerance tolerance) const {
    const auto has_rows = [](const Tensor& t, int64_t size) {
      return !t.shape.empty() && t.shape[0] == size;
    };
    if (!expected || !actual || !has_rows(*expected, count()) ||
        !has_rows(*actual, std::ssize(rows))) {
      return false;
    }
    for (int64_t i = 0; i < std::ssize(rows); ++i) {
      if (rows[i].of != &base_) continue;
      if (!Same(expected->Rows(rows[i].index, 1), actual->Rows(i, 1), tolerance)) return false;
    }
    return true;
  }

  const RowProbes& probes_;
  const ValidInputs base_;
  const Outputs results_;
  MergeBlocker blocker_;
};

// A small batch with real numbers in its results. Random rows show more than equal ones do.
std::optional<RowProber> FindBase(const RowProbes& probes, Dims dims) {
  const Interval bounds = probes.signature.dims[probes.batch].bounds;
  dims[probes.batch] = std::clamp<int64_t>(3, bounds.min, bounds.max);
  for (const ProbeValues values :
       {probes.target.sample ? ProbeValues::kSample : ProbeValues::kUniform,
        probes.results.values}) {
    absl::StatusOr<ValidInputs> base = probes.target.MakeInputs(probes.signature, dims, values);
    absl::StatusOr<Outputs> results =
        base.ok() ? probes.target.run(probes.signature, *base) : base.status();
    if (!results.ok() || HasOnlyNaNs(*results)) continue;
    return RowProber(probes, *std::move(base), *std::move(results));
  }
  return std::nullopt;
}

// Other rows for the base. Extreme values go only into the inputs of their kind, and the others
// keep the base's values, which are known to work. Huge integers go into one input at a time, since
// any may be an index.
std::vector<ValidInputs> NeighbourRows(const RowProbes& probes, const ValidInputs& base,
                                       ProbeValues values) {
  const absl::StatusOr<ValidInputs> made =
      probes.target.MakeInputs(probes.signature, base.dims, values, /*seed=*/1);
  if (!made.ok()) return {};
  if (values < ProbeValues::kHuge) return {*made};
  std::vector<ValidInputs> all(values == ProbeValues::kHugeIntegers ? 0 : 1, base);
  for (size_t i = 0; i < base.tensors.size(); ++i) {
    if (IsFloat(base.tensors[i].dtype) == (values == ProbeValues::kHugeIntegers)) continue;
    if (values == ProbeValues::kHugeIntegers) all.push_back(base);
    all.back().tensors[i] = made->tensors[i];
  }
  return all;
}

// Keeps the first row, then the last, and replaces all the others. False if no such pair ran.
bool TryNeighbours(const RowProbes& probes, RowProber& prober,
                   const std::vector<ProbeValues>& kinds) {
  const ValidInputs& base = prober.base();
  const Tolerance tolerance = probes.results.noisy ? probes.target.tolerance : Tolerance::kNone;
  bool completed = false;
  for (const ProbeValues values : kinds) {
    for (const ValidInputs& others : NeighbourRows(probes, base, values)) {
      const auto same = [](const Tensor& a, const Tensor& b) {
        return Same(a, b, Tolerance::kNone);
      };
      if (std::ranges::equal(base.tensors, others.tensors, same)) continue;
      completed |=
          std::ranges::all_of(std::array<int64_t, 2>{0, prober.count() - 1}, [&](int64_t kept) {
            std::vector<Row> rows;
            for (int64_t i = 0; i < prober.count(); ++i) {
              rows.push_back({i == kept ? &base : &others, i});
            }
            return prober.Try(rows, tolerance, "the other rows of its batch");
          });
    }
  }
  return completed;
}

}  // namespace

MergeBlocker FindBlockerInShapes(const Signature& signature, std::optional<int> batch) {
  if (signature.inputs.size() == 0) return "it takes no tensor";
  if (MergeBlocker found = FindBlockerInTensors(signature, signature.inputs, batch)) return found;
  if (signature.dims[*batch].bounds.max == 1) return "it takes one row at most";
  return FindBlockerInTensors(signature, signature.outputs, batch);
}

MergeBlocker FindBlockerByProbes(const RowProbes& probes, int64_t most_rows) {
  std::string unproven =
      "no probe could show that its rows are independent; a `sample` with several real rows may "
      "help";
  std::optional<RowProber> prober =
      FindBase(probes, Rebind(probes.signature, probes.results.inputs).dims);
  if (!prober) return unproven;

  const Tolerance tolerance = probes.target.tolerance;
  const int64_t count = prober->count();
  std::vector kinds = {ProbeValues::kUniform,     ProbeValues::kOnes,         ProbeValues::kZeros,
                       ProbeValues::kHuge,        ProbeValues::kHugeNegative, ProbeValues::kNaN,
                       ProbeValues::kHugeIntegers};
  if (probes.target.sample) kinds.push_back(ProbeValues::kSample);
  const bool neighbours = TryNeighbours(probes, *prober, kinds);
  const bool position = prober->Try(prober->Take(1, count), tolerance, "its position in the batch");

  const int64_t fewest = probes.signature.dims[probes.batch].bounds.min;
  const int64_t affordable = kMostProbeBytes * count / BytesOf(prober->base());
  for (const int64_t size : {fewest, std::min(most_rows, affordable)}) {
    if (size != count && size >= fewest) {
      prober->Try(prober->Take(0, size), tolerance, "the size of its batch");
    }
  }
  if (prober->blocker() || (neighbours && position)) return prober->blocker();
  return unproven;
}

bool RowsLeakAtSizeOne(const RowProbes& probes, int dim) {
  if (probes.signature.dims[dim].bounds.min > 1) return false;
  Dims dims = Rebind(probes.signature, probes.results.inputs).dims;
  dims[dim] = 1;
  std::optional<RowProber> prober = FindBase(probes, dims);
  return prober && TryNeighbours(probes, *prober, {ProbeValues::kUniform, ProbeValues::kZeros}) &&
         prober->blocker();
}

}  // namespace aotiserve
