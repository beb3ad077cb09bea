// Sends a package's known answers to the executors that will serve, in each way that a request can
// take. Probes compare a model with itself, so only this sees a device that is always wrong.
#pragma once

#include <string>
#include <vector>

#include "runtime/package/known_answers.h"
#include "runtime/probing/verdict.h"

namespace aotiserve {

// Not thread-safe.
class AnswerCheck {
 public:
  // It leaves out the answers whose requests the manifest rules out. `answers` and `verdict` must
  // outlive this.
  AnswerCheck(const KnownAnswers& answers, const ProbeVerdict& verdict, int64_t max_batch_tokens,
              Tolerance tolerance);
  AnswerCheck(const AnswerCheck&) = delete;
  AnswerCheck& operator=(const AnswerCheck&) = delete;

  bool empty() const { return runs_.empty(); }
  // DATA_LOSS, with the path and the difference, if an answer is wrong or its run fails. `where`
  // names the executor, as in "on cuda:0, in instance 2".
  absl::Status Check(Executor& executor, std::string_view where);
  // What the checks so far have shown. Empty for a package without known answers.
  std::string Describe() const;

 private:
  struct Request {
    const KnownAnswer* answer;
    ValidInputs inputs;
  };
  struct Run {
    const Signature* signature;
    std::vector<Request> requests;

    std::vector<const ValidInputs*> Inputs() const;
    std::vector<std::string> Path() const;  // Such as "merged" and "padded".
  };

  bool CanRun(const Run& run) const;
  void PlanBatches(const std::vector<Request>& requests);
  absl::Status Compare(const Run& run, const Request& request, const std::vector<Tensor>& outputs);

  const ProbeVerdict& verdict_;
  const int64_t max_batch_tokens_;
  const Tolerance tolerance_;
  const size_t stored_;
  Signature without_graphs_;
  std::vector<Run> runs_;
  double largest_difference_ = 0;
};

}  // namespace aotiserve
