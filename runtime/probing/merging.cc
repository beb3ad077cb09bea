#include "runtime/probing/merging.h"

#include <algorithm>
#include <set>

#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>

#include "runtime/batching/gather.h"
#include "runtime/batching/jagged.h"
#include "runtime/probing/differences.h"
#include "runtime/probing/remedies.h"

namespace aotiserve {
namespace {

using enum ProbeValues;

// Keeps the probe of the largest batch affordable.
constexpr int64_t kMostProbeBytes = 256 << 20;

// A request of one row.
struct Row {
  ValidInputs inputs;
  std::optional<std::vector<Tensor>> result;  // What it gave in the base batch, if it was in that.
};

// Merges `requests` just as serving would.
ValidInputs Join(const Signature& signature, Requests requests) {
  ValidInputs joined = {.dims = RunDims(signature, requests)};
  const Layout layout = LayOut(signature, joined.dims);
  const auto memory = std::make_shared<std::vector<std::byte>>(Extent(layout));
  for (const StagedInput& input : Gather(signature, requests, layout, *memory)) {
    joined.tensors.push_back({input.dtype, input.shape, input.bytes, memory});
  }
  return joined;
}

std::vector<Row> SplitIntoRows(const Signature& signature, const ValidInputs& inputs) {
  std::vector<Row> rows(RowsOf(signature, inputs));
  for (int64_t i = 0; i < std::ssize(rows); ++i) rows[i] = {SliceRows(signature, inputs, i, 1)};
  return rows;
}

// Runs rows of one base batch in other company, and compares each with its result in the base.
class RowProber {
 public:
  RowProber(const Signature& signature, const ProbedModel& model, const Example& base,
            Differences& differences)
      : signature_(signature),
        model_(model),
        base_(base.inputs),
        rows_(SplitIntoRows(signature, base_)),
        differences_(differences) {
    for (const TensorSpec& spec : signature.outputs) {
      typical_.push_back(TypicalSize(base.outputs[spec.leaf].value_or(Tensor())));
    }
    auto results = Scatter(signature, base.outputs, RequestsOf(Take(0, count())));
    for (int64_t i = 0; results.ok() && i < count(); ++i) rows_[i].result = results.value()[i];
  }

  int64_t count() const { return std::ssize(rows_); }

  // Replaces the other rows with each kind in turn. False if no kind ran.
  bool TryNeighbours(std::span<const ProbeValues> kinds) {
    bool completed = false;
    for (const ValidInputs& others : MakeNeighbours(kinds)) completed |= TryNeighbours(others);
    return completed;
  }

  // The same in a quarter of the runs: the middle row is kept, with another kind on each side.
  bool TryNeighboursInPairs(std::span<const ProbeValues> kinds) {
    const std::vector<ValidInputs> others = MakeNeighbours(kinds);
    bool completed = false;
    for (size_t i = 0; i < others.size(); i += 2) {
      completed |= TryAmong(count() / 2, SplitIntoRows(signature_, others[i]),
                            SplitIntoRows(signature_, others[(i + 1) % others.size()]));
    }
    return completed;
  }

  // Keeps the first row, then the last, among the rows of `others`.
  bool TryNeighbours(const ValidInputs& others) {
    const std::vector<Row> rows = SplitIntoRows(signature_, others);
    return TryAmong(0, rows, rows) && TryAmong(count() - 1, rows, rows);
  }

  // `size` rows of the base, from `first` on and wrapping around. False if they did not run.
  bool TryBatch(int64_t first, int64_t size, std::string_view cause) {
    return Try(Take(first, size), /*bit_for_bit=*/false, cause);
  }

  // The most rows, up to `wanted`, that a probe can afford and that keep jagged dims in bounds.
  int64_t MostRows(int64_t wanted) const {
    wanted = std::min(wanted, kMostProbeBytes * count() / BytesOf(base_.tensors));
    JaggedRoom room(signature_);
    int64_t size = 0;
    for (; size < wanted && room.Fit(rows_[size % count()].inputs, 0, 1) == 1; ++size) {
      room.Take(rows_[size % count()].inputs, 0, 1);
    }
    return size;
  }

 private:
  using Batch = std::vector<const Row*>;

  static std::vector<const ValidInputs*> RequestsOf(const Batch& batch) {
    std::vector<const ValidInputs*> requests(batch.size());
    std::ranges::transform(batch, requests.begin(), [](const Row* row) { return &row->inputs; });
    return requests;
  }

  Batch Take(int64_t first, int64_t size) const {
    Batch batch(size);
    for (int64_t i = 0; i < size; ++i) batch[i] = &rows_[(first + i) % count()];
    return batch;
  }

  // Extreme values go only into the inputs of their kind, and the others keep the base's values,
  // which are known to work. But a mask must not hide extreme floats, so it becomes ones.
  bool Replaces(ProbeValues values, const TensorSpec& spec) const {
    const auto is_float = [](const TensorSpec& input) { return IsFloat(input.dtype); };
    if (!signature_.RowsAxisOf(spec)) return false;
    if (values < kHuge) return true;
    if (values == kHugeIntegers) return !is_float(spec);
    const bool may_be_mask = spec.range.value_or(Interval{0, 1}) == Interval{0, 1};
    return is_float(spec) || (may_be_mask && std::ranges::any_of(signature_.inputs, is_float) &&
                              std::ranges::count(model_.results.good_values, kOnes) > 0);
  }

  // Huge integers go into one input at a time, since any may be an index.
  std::vector<ValidInputs> MakeNeighbours(std::span<const ProbeValues> kinds) const {
    std::vector<ValidInputs> all;
    for (const ProbeValues values : kinds) {
      const auto made = model_.target.MakeInputs(signature_, base_.dims, values, /*seed=*/1);
      bool is_new = true;
      for (size_t i = 0; made.ok() && i < base_.tensors.size(); ++i) {
        const Tensor& tensor = made->tensors[i];
        if (!Replaces(values, signature_.inputs[i]) || Same(base_.tensors[i], tensor, kBitForBit)) {
          continue;
        }
        if (std::exchange(is_new, values == kHugeIntegers)) all.push_back(base_);
        all.back().tensors[i] = tensor;
      }
    }
    return all;
  }

  bool TryAmong(int64_t kept, const std::vector<Row>& before, const std::vector<Row>& after) {
    Batch batch = Take(0, count());
    for (int64_t i = 0; i < count(); ++i) {
      if (i != kept) batch[i] = i < kept ? &before[i] : &after[i];
    }
    // Rounding depends on shapes and positions, and never on the values in other rows.
    return Try(batch, !model_.results.noisy, "the other rows of its batch");
  }

  bool Try(const Batch& batch, bool bit_for_bit, std::string_view cause) {
    if (differences_.FoundPlainly()) return true;
    const std::vector<const ValidInputs*> requests = RequestsOf(batch);
    const ValidInputs joined = Join(signature_, requests);
    if (!CheckJaggedDims(signature_, joined.dims).ok()) return false;
    const absl::StatusOr<Outputs> outputs = model_.target.run(signature_, joined);
    if (!outputs.ok()) return false;
    auto results = Scatter(signature_, *outputs, requests);
    if (!results.ok() || !rows_[0].result) return false;
    for (size_t i = 0; i < signature_.outputs.size(); ++i) {
      double most = 0;
      for (size_t r = 0; r < batch.size(); ++r) {
        if (const auto& expected = batch[r]->result) {
          most = std::max(most, Difference((*expected)[i], results.value()[r][i], typical_[i]));
        }
      }
      differences_.Note(
          *(*outputs)[signature_.outputs[i].leaf], bit_for_bit && most > 0 ? INFINITY : most,
          absl::StrCat("a row of ", signature_.outputs.Label(i), " changes with ", cause));
    }
    return true;
  }

  const Signature& signature_;
  const ProbedModel& model_;
  const ValidInputs base_;
  std::vector<Row> rows_;
  std::vector<double> typical_;  // For each output.
  Differences& differences_;
};

Dims BaseDims(const Signature& signature, const ProbedModel& model) {
  Dims dims = BindDims(signature, model.results.inputs.tensors).value();
  const size_t rows = signature.RowsDim().value();
  dims[rows] =
      std::clamp<int64_t>(3, signature.dims[rows].bounds.min, signature.dims[rows].bounds.max);
  return dims;
}

// A small batch with real numbers in its results. Random rows show more than equal ones do. With
// `shared`, those are the values of the integer inputs that have no rows.
std::optional<Example> FindBase(const Signature& signature, const ProbedModel& model,
                                const Dims& dims, std::optional<ProbeValues> shared = {}) {
  const ProbeTarget& target = model.target;
  for (const ProbeValues values : {target.sample ? kSample : kUniform, model.results.values}) {
    absl::StatusOr<ValidInputs> inputs = target.MakeInputs(signature, dims, values);
    if (!inputs.ok()) continue;
    for (size_t i = 0; shared && i < inputs->tensors.size(); ++i) {
      if (IsFloat(signature.inputs[i].dtype) || signature.RowsAxisOf(signature.inputs[i])) continue;
      inputs->tensors[i] = target.MakeInputs(signature, dims, *shared)->tensors[i];
    }
    const auto same = [](const Tensor& a, const Tensor& b) { return Same(a, b, kBitForBit); };
    const std::optional<Example>& known = model.results.random;
    const bool has_run = known && std::ranges::equal(known->inputs.tensors, inputs->tensors, same);
    absl::StatusOr<Outputs> outputs = has_run ? known->outputs : target.run(signature, *inputs);
    if (outputs.ok() && !HasOnlyNaNs(*outputs)) return {{*std::move(inputs), *std::move(outputs)}};
  }
  return std::nullopt;
}

// Adds the sizes of the batches that ran to `sizes`. False if too little ran to show anything.
bool TryAll(RowProber prober, const ProbedModel& model, Interval rows, std::set<int64_t>& sizes) {
  std::vector kinds = {kUniform, kHuge, kNaN, kHugeNegative, kHugeIntegers};
  if (model.target.sample) kinds.push_back(kSample);
  const bool slow = model.results.slow;
  if (!slow) kinds.insert(kinds.end(), {kOnes, kZeros});
  const bool neighbours =
      (slow && prober.TryNeighboursInPairs(kinds)) || prober.TryNeighbours(kinds);
  const bool position = prober.TryBatch(1, prober.count(), "its position in the batch");
  sizes.insert(prober.count());
  for (const int64_t size : {rows.min, prober.MostRows(rows.max)}) {
    if (size < rows.min || sizes.contains(size)) continue;
    if (prober.TryBatch(0, size, "the size of its batch")) sizes.insert(size);
  }
  return neighbours && position;
}

// A model may look one input's ids up among another's, as when it drops the items already seen.
// Random ids never match. So here a row has an id in one input only, and its neighbours in all.
void TryMatchingIds(const Signature& signature, const ProbedModel& model, const ValidInputs& base,
                    Differences& differences) {
  std::vector<size_t> ids;
  Interval shared = kEveryInteger;
  for (size_t i = 0; i < signature.inputs.size(); ++i) {
    const TensorSpec& spec = signature.inputs[i];
    if (!IsInteger(spec.dtype) || spec.offsets_into || !signature.RowsAxisOf(spec)) continue;
    ids.push_back(i);
    if (spec.range) {
      shared = {std::max(shared.min, spec.range->min), std::min(shared.max, spec.range->max)};
    }
  }
  if (ids.size() < 2 || shared.min >= shared.max) return;
  const auto other = static_cast<double>(std::clamp<int64_t>(0, shared.min, shared.max - 1));
  const auto with_id_in = [&](std::optional<size_t> only) {
    ValidInputs inputs = base;
    for (const size_t i : ids) {
      const double id = only.value_or(i) == i ? other + 1 : other;
      inputs.tensors[i] = Tensor::Generate(base.tensors[i].dtype, base.tensors[i].shape,
                                           [&](size_t) { return id; });
    }
    return inputs;
  };
  const size_t most_inputs = model.results.slow ? 2 : 8;
  for (const size_t i : std::span(ids).first(std::min(ids.size(), most_inputs))) {
    const ValidInputs inputs = with_id_in(i);
    const absl::StatusOr<Outputs> outputs = model.target.run(signature, inputs);
    if (!outputs.ok()) continue;
    RowProber(signature, model, {inputs, *outputs}, differences)
        .TryNeighbours(with_id_in(std::nullopt));
  }
}

// A large request is split into batches, so what a batch of `most_rows` shows is not enough: a top
// 10 changes nothing among 8 rows.
int64_t LargestBatchToTry(const Signature& signature, const ProbedModel& model, int64_t most_rows) {
  const Interval bounds = signature.dims[signature.RowsDim().value()].bounds;
  const bool selects = !model.wrapper.reductions.selection.empty();
  if (model.results.slow && !selects && signature.LeadsWithRows()) return bounds.min;
  return std::max(most_rows, std::min<int64_t>(bounds.max, selects ? 4096 : 64));
}

}  // namespace

Finding ProbeRows(const Signature& signature, const ProbedModel& model, int64_t most_rows) {
  const Dims dims = BaseDims(signature, model);
  const Interval rows = {signature.dims[signature.RowsDim().value()].bounds.min,
                         LargestBatchToTry(signature, model, most_rows)};
  Differences differences(model);
  std::set<int64_t> sizes;
  const std::optional<Example> base = FindBase(signature, model, dims);
  const bool shown = base && TryAll({signature, model, *base, differences}, model, rows, sizes);
  if (shown) TryMatchingIds(signature, model, base->inputs, differences);

  // A flag that all rows share may switch on something that mixes them.
  const auto may_be_flag = [&](const TensorSpec& spec) {
    return !IsFloat(spec.dtype) && !signature.RowsAxisOf(spec);
  };
  for (const ProbeValues flags : {kZeros, kOnes}) {
    if (!shown || std::ranges::none_of(signature.inputs, may_be_flag)) break;
    if (const std::optional<Example> other = FindBase(signature, model, dims, flags)) {
      std::set<int64_t> unused;
      TryAll({signature, model, *other, differences}, model, rows, unused);
    }
  }

  if (differences.Found()) return {false, differences.Describe(), differences.SuggestTolerance()};
  if (!shown) {
    return {false, "no probe could show that its rows are independent", AskForSample(signature)};
  }
  return {true, absl::StrCat(
                    "no difference found beside other rows, at other positions or in batches of ",
                    absl::StrJoin(sizes, ", "), differences.DescribeRounding())};
}

bool RowsLeakAtSizeOne(const Signature& signature, const ProbedModel& model, int dim) {
  if (signature.dims[dim].bounds.min > 1) return false;
  Dims dims = BaseDims(signature, model);
  dims[dim] = 1;
  const std::optional<Example> base = FindBase(signature, model, dims);
  if (!base) return false;
  Differences differences(model);
  RowProber(signature, model, *base, differences).TryNeighbours(std::array{kUniform, kZeros});
  return differences.Found();
}

}  // namespace aotiserve
