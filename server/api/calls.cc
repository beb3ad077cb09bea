#include "server/api/calls.h"

#include <absl/strings/cord.h>

namespace aotiserve {
namespace {

constexpr std::string_view kTooLarge = "aotiserve/too_large";

}  // namespace

absl::Status TooLarge(std::string_view message) {
  absl::Status status = absl::ResourceExhaustedError(message);
  status.SetPayload(kTooLarge, absl::Cord());
  return status;
}

bool IsTooLarge(const absl::Status& status) { return status.GetPayload(kTooLarge).has_value(); }

}  // namespace aotiserve
