#include "runtime/executor/executor.h"

#include <absl/status/status_macros.h>
#include <absl/strings/str_cat.h>

namespace aotiserve {

void Own(Outputs& outputs) {
  for (std::optional<Tensor>& output : outputs) {
    if (output && output->owner == nullptr) {
      output = Tensor::CopyOf(output->dtype, output->shape, output->bytes);
    }
  }
}

absl::StatusOr<WarmUpReport> Executor::WarmUp(const WarmUpPlan& plan) {
  for (const WarmUpInput& input : plan.inputs) {
    ASSIGN_OR_RETURN(const std::span<std::byte> staging, Reserve(Extent(input.layout)));
    const absl::Status ran = Run(input.StageAs(input.layout, staging)).status();
    if (absl::IsResourceExhausted(ran)) {
      return WarmUpReport{.warning = absl::StrCat(kNotWarm, ran.message())};
    }
    RETURN_IF_ERROR(ran);
  }
  return WarmUpReport();
}

}  // namespace aotiserve
