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
    // It never rises above zero, so that a quiet time saves nothing up for a burst of checks.
    const absl::Duration earned = *outcome.took * (options_.share / (1 - options_.share));
    credit_ = std::min(credit_ + earned, absl::ZeroDuration());
    if (checking_ || credit_ < absl::ZeroDuration()) return std::nullopt;
    if (batch.pieces.size() == 1 && !grew_for_a_graph()) return std::nullopt;
    i = picks_++ % batch.pieces.size();
    if (!outcome.results[i].ok()) return std::nullopt;
    checking_ = true;
  }
  Sample sample = {batch.pieces[i].inputs(), *outcome.results[i]};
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
  const auto difference = alone.ok() ? Compare(sample, alone.value()[0]) : std::nullopt;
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
