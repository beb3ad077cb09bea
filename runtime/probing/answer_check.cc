#include "runtime/probing/answer_check.h"

#include <algorithm>
#include <cmath>
#include <set>

#include <absl/status/status_macros.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>
#include <absl/strings/str_join.h>

#include "runtime/batching/gather.h"
#include "runtime/batching/run_batch.h"
#include "runtime/package/npz.h"
#include "runtime/probing/warm_up_sizes.h"

namespace aotiserve {
namespace {

absl::StatusOr<ValidInputs> AsRequest(const Signature& signature, const KnownAnswer& answer) {
  std::vector<NamedTensor> given;
  for (const auto& [position, array] : answer.inputs) {
    if (position >= signature.inputs.size()) return absl::OutOfRangeError("too many inputs");
    const TensorSpec& spec = signature.inputs[position];
    given.push_back({spec.name, NarrowTo(spec.dtype, array)});
  }
  return ValidateInputs(signature, std::move(given));
}

std::string DescribeShapes(const ValidInputs& inputs) {
  const auto shape = [](std::string* out, const Tensor& input) { *out += ToString(input.shape); };
  return absl::StrJoin(inputs.tensors, ", ", shape);
}

}  // namespace

std::vector<const ValidInputs*> AnswerCheck::Run::Inputs() const {
  std::vector<const ValidInputs*> all(requests.size());
  std::ranges::transform(requests, all.begin(), [](const Request& one) { return &one.inputs; });
  return all;
}

std::vector<std::string> AnswerCheck::Run::Path() const {
  const Dims dims = RunDims(*signature, Inputs());
  const auto is_padded = [&](const Request& request) {
    for (size_t i = 0; i < dims.size(); ++i) {
      const bool is_length = signature->dims[i].role == Dim::Role::kPadded;
      if (is_length && request.inputs.dims[i] < dims[i]) return true;
    }
    return false;
  };
  std::vector<std::string> path = {requests.size() > 1 ? "merged" : "alone"};
  if (std::ranges::any_of(requests, is_padded)) path.emplace_back("padded");
  if (std::ranges::count(signature->graph_sizes, dims) > 0) path.emplace_back("from a CUDA graph");
  return path;
}

AnswerCheck::AnswerCheck(const KnownAnswers& answers, const ProbeVerdict& verdict,
                         int64_t max_batch_tokens, Tolerance tolerance)
    : verdict_(verdict),
      max_batch_tokens_(max_batch_tokens),
      tolerance_(tolerance),
      stored_(answers.size()) {
  if (answers.empty()) return;
  without_graphs_ = verdict.batched;
  without_graphs_.graph_sizes.clear();
  std::vector<Request> batched;
  for (const KnownAnswer& answer : answers) {
    const absl::StatusOr<ValidInputs> valid = AsRequest(verdict.accepted, answer);
    if (!valid.ok()) continue;
    for (const Signature* signature : {&std::as_const(without_graphs_), &verdict.compiled}) {
      const absl::StatusOr<Dims> dims = BindDims(*signature, valid->tensors);
      if (!dims.ok()) continue;
      const Run alone = {signature, {{&answer, {valid->tensors, *dims}}}};
      if (signature == &verdict.compiled) {
        runs_.push_back(alone);
      } else if (CanRun(alone)) {
        batched.push_back(alone.requests[0]);
      }
      break;
    }
  }
  PlanBatches(batched);
}

// Larger requests than any graph run plainly, so a batch that grows for a graph runs both ways.
void AnswerCheck::PlanBatches(const std::vector<Request>& requests) {
  std::vector<Run> batches;
  const auto join = [&](Run& batch, const Request& request) {
    batch.requests.push_back(request);
    if (CanRun(batch)) return true;
    batch.requests.pop_back();
    return false;
  };
  for (const Request& request : requests) {
    if (std::ranges::none_of(batches, [&](Run& batch) { return join(batch, request); })) {
      batches.push_back({&without_graphs_, {request}});
    }
  }
  if (batches.empty()) return;
  // The smallest runs both alone and merged, if need be with itself.
  Run smallest = {&without_graphs_, {requests[0]}};
  if (batches[0].requests.size() > 1 || join(smallest, requests[0])) {
    batches.insert(batches.begin(), smallest);
  }
  for (const Run& plain : batches) {
    const Run as_served = {&verdict_.batched, plain.requests};
    if (RunDims(without_graphs_, plain.Inputs()) != RunDims(verdict_.batched, plain.Inputs())) {
      runs_.push_back(plain);
    }
    runs_.push_back(as_served);
  }
}

bool AnswerCheck::CanRun(const Run& run) const {
  const Signature& signature = *run.signature;
  const Dims dims = RunDims(signature, run.Inputs());
  for (size_t i = 0; i < dims.size(); ++i) {
    const auto differs = [&](const Request& request) { return request.inputs.dims[i] != dims[i]; };
    const bool must_agree = signature.dims[i].role == Dim::Role::kExact;
    if (must_agree && std::ranges::any_of(run.requests, differs)) return false;
    if (dims[i] > signature.dims[i].bounds.max) return false;
  }
  if (run.requests.size() == 1) return true;
  int64_t rows = 0;
  for (const Request& request : run.requests) rows += RowsOf(signature, request.inputs);
  return signature.Merges() && rows <= verdict_.max_batch_size &&
         IsWithin(max_batch_tokens_, signature, dims);
}

absl::Status AnswerCheck::Check(Executor& executor, std::string_view where) {
  for (const Run& run : runs_) {
    const std::vector<const ValidInputs*> inputs = run.Inputs();
    FailureOr<Outputs> outputs = GatherAndRun(executor, *run.signature, inputs);
    auto replies =
        outputs.ok() ? Scatter(*run.signature, outputs.value(), inputs) : outputs.failure();
    absl::Status right = replies.status();
    for (size_t i = 0; right.ok() && i < inputs.size(); ++i) {
      right = Compare(run, run.requests[i], replies.value()[i]);
    }
    if (right.ok()) continue;
    return absl::DataLossError(
        absl::StrCat("a known answer ", replies.ok() ? "is wrong " : "fails ", where,
                     ", when it runs ", absl::StrJoin(run.Path(), " and "), ": ", right.message()));
  }
  return absl::OkStatus();
}

absl::Status AnswerCheck::Compare(const Run& run, const Request& request,
                                  const std::vector<Tensor>& outputs) {
  const TensorSpecs& specs = run.signature->outputs;
  for (size_t i = 0; i < specs.size(); ++i) {
    const auto found = request.answer->outputs.find(specs[i].leaf);
    if (found == request.answer->outputs.end()) continue;
    const KnownOutput& known = found->second;
    const Tensor wanted = NarrowTo(outputs[i].dtype, known.value);
    const double difference = Difference(wanted, outputs[i], known.typical_size);
    const double allowed = std::max(known.margin, tolerance_.For(wanted));
    largest_difference_ = std::max(largest_difference_, difference);
    if (difference <= allowed) continue;
    const bool overflows = IsFinite(wanted) && !IsFinite(outputs[i]);
    return absl::DataLossError(
        absl::StrCat("for inputs of ", DescribeShapes(request.inputs), ", ", specs.Label(i),
                     " differs from eager PyTorch's",
                     overflows ? ", by NaN or infinity" : DescribeExcess(difference, allowed)));
  }
  return absl::OkStatus();
}

std::string AnswerCheck::Describe() const {
  if (stored_ == 0) return "";
  std::set<const KnownAnswer*> checked;
  std::vector<std::string> paths;
  for (const Run& run : runs_) {
    for (const Request& request : run.requests) checked.insert(request.answer);
    for (const std::string& way : run.Path()) {
      if (std::ranges::count(paths, way) == 0) paths.push_back(way);
    }
  }
  if (checked.empty()) return "known answers: none fits the sizes and ranges that it serves";
  return absl::StrFormat("known answers: %d of %d pass (%s), with differences of up to %.2g",
                         checked.size(), stored_, absl::StrJoin(paths, ", "), largest_difference_);
}

}  // namespace aotiserve
