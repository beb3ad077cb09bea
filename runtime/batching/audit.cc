#include "runtime/batching/audit.h"

#include <algorithm>
#include <array>

#include <absl/strings/str_cat.h>

namespace aotiserve {

Audit::Audit(Signature signature, const RunContext& context, Options options)
    : signature_(std::move(signature)), context_(context), options_(std::move(options)) {
  signature_.graph_sizes.clear();
}

std::optional<Audit::Sample> Audit::Pick(const Batch& batch, const BatchOutcome& outcome) {
  if (!outcome.took) return std::nullopt;
  const auto grew_for_a_graph = [&] {
    const std::array only = {&batch.pieces[0].inputs()};
    return !batch.signature().graph_sizes.empty() &&
           RunDims(batch.signature(), only) != RunDims(signature_, only);
  };
  size_t i = 0;
  {
    const MutexLock lock(mutex_);
    // A check is paid for in advance, as if it took as long as this batch. No more is ever saved
    // up, so a quiet time brings no burst of checks.
    const absl::Duration earned = *outcome.took * (options_.share / (1 - options_.share));
    credit_ = std::min(credit_ + earned, std::max(credit_, *outcome.took));
    if (checking_ || credit_ < *outcome.took) return std::nullopt;
    if (batch.pieces.size() == 1 && !grew_for_a_graph()) return std::nullopt;
    i = picks_++ % batch.pieces.size();
    if (!outcome.results[i].ok()) return std::nullopt;
    checking_ = true;
  }
  Sample sample = {batch.pieces[i].inputs(), *outcome.results[i]};
  std::vector<const ValidInputs*> all;
  for (const Piece& piece : batch.pieces) {
    if (all.size() < i) sample.first_row += RowsOf(signature_, piece.inputs());
    all.push_back(&piece.inputs());
  }
  sample.run_dims = RunDims(batch.signature(), all);
  for (Tensor& input : sample.inputs.tensors) {
    input = Tensor::CopyOf(input.dtype, input.shape, input.bytes);
  }
  return sample;
}

bool Audit::Check(const Sample& sample, Executor& executor) {
  const absl::Time start = MonotonicNow();
  const std::array only = {&sample.inputs};
  FailureOr<Outputs> outputs = GatherAndRun(executor, signature_, only);
  auto alone = outputs.ok() ? Scatter(signature_, outputs.value(), only) : outputs.failure();
  // A failure shows nothing about the reply: part of a split request may not be able to run alone.
  auto difference = alone.ok() ? Compare(sample, alone.value()[0]) : std::nullopt;
  if (difference && IsNearTie(sample, alone.value()[0], executor)) difference.reset();
  const absl::Duration took = MonotonicNow() - start;
  context_.metrics.OnAudit(!alone.ok()  ? AuditResult::kFailed
                           : difference ? AuditResult::kDifferent
                                        : AuditResult::kSame,
                           took);
  if (difference) context_.faults.OnWrongReply(*difference);
  const MutexLock lock(mutex_);
  credit_ -= took;
  checking_ = difference.has_value();  // One is enough.
  return !difference;
}

// Rounding can tip an integer, such as an argmax, and it depends on a run's shape and a row's
// place. So the request runs again at both, among copies of its own rows. If it gets its reply
// again, then no other request had a part in that.
bool Audit::IsNearTie(const Sample& sample, const std::vector<Tensor>& alone,
                      Executor& executor) const {
  std::vector<Tensor> but_for_integers = alone;
  for (size_t i = 0; i < alone.size(); ++i) {
    if (!IsFloat(alone[i].dtype)) but_for_integers[i] = sample.reply[i];
  }
  if (Compare(sample, but_for_integers)) return false;
  Signature as_it_ran = signature_;
  as_it_ran.graph_sizes = {sample.run_dims};  // The run then grows to those dims.
  const ValidInputs row = SliceRows(signature_, sample.inputs, 0, 1);
  std::vector<const ValidInputs*> requests(sample.first_row, &row);
  requests.push_back(&sample.inputs);
  FailureOr<Outputs> outputs = GatherAndRun(executor, as_it_ran, requests);
  auto replies = outputs.ok() ? Scatter(as_it_ran, outputs.value(), requests) : outputs.failure();
  return !replies.ok() || !Compare(sample, replies.value().back());
}

std::optional<std::string> Audit::Compare(const Sample& sample,
                                          const std::vector<Tensor>& alone) const {
  for (size_t i = 0; i < alone.size(); ++i) {
    const double typical = std::max(TypicalSize(alone[i]), options_.typical_sizes[i]);
    const double difference = Difference(alone[i], sample.reply[i], typical);
    const double allowed = options_.tolerance.For(alone[i]);
    if (difference <= allowed) continue;
    return absl::StrCat(signature_.outputs.Label(i), " differs",
                        DescribeExcess(difference, allowed));
  }
  return std::nullopt;
}

}  // namespace aotiserve
