#include "runtime/model/veto.h"

#include <algorithm>
#include <numeric>

#include <absl/strings/str_cat.h>

namespace aotiserve {
namespace {

using Veto = std::optional<std::string>;

Veto VetoTensors(const Signature& signature, const TensorSpecs& specs) {
  for (size_t i = 0; i < specs.size(); ++i) {
    const std::vector<Formula>& shape = specs[i].shape;
    const std::string has =
        absl::StrCat(specs.Label(i), " has shape ", signature.DescribeShape(specs[i]));
    if (shape.empty() || shape[0].AsSymbol() != kBatchDim) {
      return absl::StrCat(has, ", whose dim 0 is not a dynamic batch that all tensors share");
    }
    for (const Formula& size : std::span(shape).subspan(1)) {
      if (std::ranges::count(size.Symbols(), kBatchDim) == 0) continue;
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

ValidInputs Stack(std::span<const Row> rows) {
  ValidInputs stacked = *rows[0].of;
  stacked.dims[kBatchDim] = std::ssize(rows);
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
  RowProber(const Signature& signature, const ProbeTarget& target, ValidInputs base,
            Outputs results)
      : signature_(signature),
        target_(target),
        base_(std::move(base)),
        results_(std::move(results)) {}

  const ValidInputs& base() const { return base_; }
  const Veto& veto() const { return veto_; }

  // `count` rows of the base, from `first` on and wrapping around.
  std::vector<Row> Take(int64_t first, int64_t count) const {
    std::vector<Row> rows;
    for (int64_t i = 0; i < count; ++i) {
      rows.push_back({&base_, (first + i) % base_.dims[kBatchDim]});
    }
    return rows;
  }

  // False if the model failed. If a base row's result moved, the veto says it moved with `cause`.
  bool Try(std::span<const Row> rows, Slack slack, std::string_view cause) {
    if (veto_) return true;
    const absl::StatusOr<Outputs> outputs = target_.run(Stack(rows));
    if (!outputs.ok()) return false;
    for (size_t i = 0; i < signature_.outputs.size() && !veto_; ++i) {
      const size_t leaf = signature_.outputs[i].leaf;
      if (!Agrees(results_[leaf], (*outputs)[leaf], rows, slack)) {
        veto_ = absl::StrCat("a row of ", signature_.outputs.Label(i), " changes with ", cause);
      }
    }
    return true;
  }

 private:
  bool Agrees(const std::optional<Tensor>& expected, const std::optional<Tensor>& actual,
              std::span<const Row> rows, Slack slack) const {
    const auto has_rows = [](const Tensor& t, int64_t count) {
      return !t.shape.empty() && t.shape[0] == count;
    };
    if (!expected || !actual || !has_rows(*expected, base_.dims[kBatchDim]) ||
        !has_rows(*actual, std::ssize(rows))) {
      return false;
    }
    for (int64_t i = 0; i < std::ssize(rows); ++i) {
      if (rows[i].of != &base_) continue;
      if (!Same(expected->Rows(rows[i].index, 1), actual->Rows(i, 1), slack)) return false;
    }
    return true;
  }

  const Signature& signature_;
  const ProbeTarget& target_;
  const ValidInputs base_;
  const Outputs results_;
  Veto veto_;
};

// A small batch with real numbers in its results. Random rows show more than equal ones do.
std::optional<RowProber> FindBase(const Signature& signature, const ProbeInputs& inputs,
                                  const ProbeTarget& target, const Findings& findings) {
  const Interval bounds = signature.dims[kBatchDim].bounds;
  std::vector<int64_t> dims = findings.inputs.dims;
  dims[kBatchDim] = std::clamp<int64_t>(3, bounds.min, bounds.max);
  for (const Fill fill : {inputs.sample() ? Fill::kSample : Fill::kUniform, findings.fill}) {
    absl::StatusOr<ValidInputs> base = inputs.Make(dims, fill);
    absl::StatusOr<Outputs> results = base.ok() ? target.run(*base) : base.status();
    const auto is_void = [](const std::optional<Tensor>& result) {
      return result && IsAllNaN(*result);
    };
    if (!results.ok() || std::ranges::any_of(*results, is_void)) continue;
    return RowProber(signature, target, *std::move(base), *std::move(results));
  }
  return std::nullopt;
}

// `made`, with the base's values in the inputs that `fill` is not about: they are known to work.
ValidInputs Blend(ValidInputs made, const ValidInputs& base, Fill fill) {
  for (size_t i = 0; fill >= Fill::kHuge && i < made.tensors.size(); ++i) {
    if (IsFloat(made.tensors[i].dtype) == (fill == Fill::kHugeIntegers)) {
      made.tensors[i] = base.tensors[i];
    }
  }
  return made;
}

// Keeps the first row, then the last, and replaces all the others. False if no such pair ran.
bool TryNeighbours(RowProber& prober, const ProbeInputs& inputs, std::span<const Fill> fills,
                   Slack slack) {
  const ValidInputs& base = prober.base();
  const int64_t count = base.dims[kBatchDim];
  bool completed = false;
  for (const Fill fill : fills) {
    absl::StatusOr<ValidInputs> made = inputs.Make(base.dims, fill, /*seed=*/1);
    if (!made.ok()) continue;
    const ValidInputs others = Blend(*std::move(made), base, fill);
    const auto same = [](const Tensor& a, const Tensor& b) { return Same(a, b, Slack::kNone); };
    if (std::ranges::equal(base.tensors, others.tensors, same)) continue;
    completed |= std::ranges::all_of(std::array<int64_t, 2>{0, count - 1}, [&](int64_t kept) {
      std::vector<Row> rows;
      for (int64_t i = 0; i < count; ++i) rows.push_back({i == kept ? &base : &others, i});
      return prober.Try(rows, slack, "the other rows of its batch");
    });
  }
  return completed;
}

}  // namespace

Veto VetoByShape(const Signature& signature) {
  if (signature.inputs.size() == 0) return "it takes no tensor";
  if (Veto veto = VetoTensors(signature, signature.inputs)) return veto;
  const Interval bounds = signature.dims[kBatchDim].bounds;
  if (bounds.max / 2 < bounds.min) {
    return absl::StrCat("its batch is ", bounds.ToString(),
                        " rows, which two requests never fit in");
  }
  return VetoTensors(signature, signature.outputs);
}

Veto VetoByProbes(const Signature& signature, const ProbeInputs& inputs, const ProbeTarget& target,
                  const Findings& findings, bool try_huge_integers) {
  std::string unproven =
      "no probe could show that its rows are independent; a `sample` with several real rows may "
      "help";
  std::optional<RowProber> prober = FindBase(signature, inputs, target, findings);
  if (!prober) return unproven;

  std::vector fills = {Fill::kUniform, Fill::kOnes,         Fill::kZeros,
                       Fill::kHuge,    Fill::kHugeNegative, Fill::kNaN};
  if (inputs.sample()) fills.push_back(Fill::kSample);
  if (try_huge_integers) fills.push_back(Fill::kHugeIntegers);
  const bool neighbours =
      TryNeighbours(*prober, inputs, fills, findings.noisy ? target.slack : Slack::kNone);

  const int64_t count = prober->base().dims[kBatchDim];
  const bool position =
      prober->Try(prober->Take(1, count), target.slack, "its position in the batch");

  const Interval bounds = signature.dims[kBatchDim].bounds;
  for (const int64_t size : {bounds.min, std::min(count + 5, bounds.max)}) {
    if (size != count) prober->Try(prober->Take(0, size), target.slack, "the size of its batch");
  }
  if (prober->veto() || (neighbours && position)) return prober->veto();
  return unproven;
}

}  // namespace aotiserve
