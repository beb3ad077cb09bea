#include "runtime/executor/executor.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>

#include "config/text.h"

namespace aotiserve {

absl::Status Failure::ToStatus() const {
  using enum Kind;
  if (kind == kModelError || kind == kCrashed) return absl::InvalidArgumentError(message);
  if (kind == kWorkerLost || kind == kCannotRestart) return absl::UnavailableError(message);
  if (kind == kWrongShape) return absl::OutOfRangeError(message);
  if (kind == kOutOfMemory) return absl::ResourceExhaustedError(message);
  if (kind == kCannotLoad) return absl::FailedPreconditionError(message);
  if (kind == kStepFault) return WithPrivateCause(absl::InternalError("it has failed"), message);
  return absl::InternalError(message);
}

void CopyBorrowed(Outputs& outputs) {
  for (std::optional<Tensor>& output : outputs) {
    if (output && output->owner == nullptr) {
      output = Tensor::CopyOf(output->dtype, output->shape, output->bytes);
    }
  }
}

FailureOr<> CheckOutputSize(double bytes, int64_t limit) {
  if (bytes <= static_cast<double>(limit)) return {};
  return Failure{
      Failure::Kind::kOutOfMemory,
      absl::StrFormat("its outputs take %.0f bytes, over max_output_size of %d", bytes, limit)};
}

FailureOr<WarmUpReport> Executor::WarmUp(const WarmUpPlan& plan) {
  for (const WarmUpInput& input : plan.inputs) {
    ASSIGN_OR_FAIL(const auto, staging, Reserve(Extent(input.layout)));
    const FailureOr<Outputs> ran = Run(input.StageAs(input.layout, staging));
    if (ran.Is(Failure::Kind::kOutOfMemory)) {
      return WarmUpReport{.warning = absl::StrCat(kNotWarm, ran.failure().message)};
    }
    RETURN_IF_FAILED(ran);
  }
  return WarmUpReport();
}

}  // namespace aotiserve
