#include "runtime/executor/gpu_claim.h"

#include <map>
#include <set>

#include <absl/base/no_destructor.h>
#include <absl/strings/str_cat.h>

#include "runtime/base/mutex.h"
#include "runtime/executor/gpus.h"

namespace aotiserve {
namespace {

struct Claims {
  Mutex mutex;
  std::set<int> of_server ABSL_GUARDED_BY(mutex);
  std::map<int, std::weak_ptr<void>> of_workers ABSL_GUARDED_BY(mutex);
};

Claims& AllClaims() {
  static absl::NoDestructor<Claims> claims;
  return *claims;
}

bool IsContested(Device device) {
  return device.kind == Device::Kind::kCuda && AdmitsOneProcess(device.index);
}

absl::Status Taken(Device device, std::string_view by) {
  return absl::FailedPreconditionError(absl::StrCat(
      device.ToString(), " admits one process at a time (compute mode EXCLUSIVE_PROCESS), and ", by,
      " has it. To share it among models, or to reload one, give each model `isolation: none` and "
      "each integer input a `range`, and restart; or use the default compute mode"));
}

}  // namespace

absl::StatusOr<GpuClaim> ClaimForWorker(Device device) {
  if (!IsContested(device)) return nullptr;
  Claims& claims = AllClaims();
  const MutexLock lock(claims.mutex);
  if (claims.of_server.contains(device.index)) return Taken(device, "the server's own process");
  if (!claims.of_workers[device.index].expired()) return Taken(device, "a model's worker");
  GpuClaim claim = std::make_shared<Device>(device);
  claims.of_workers[device.index] = claim;
  return claim;
}

absl::Status ClaimForServer(Device device) {
  if (!IsContested(device)) return absl::OkStatus();
  Claims& claims = AllClaims();
  const MutexLock lock(claims.mutex);
  if (!claims.of_workers[device.index].expired()) return Taken(device, "a model's worker");
  claims.of_server.insert(device.index);
  return absl::OkStatus();
}

bool IsClaimedByServer(Device device) {
  Claims& claims = AllClaims();
  const MutexLock lock(claims.mutex);
  return device.kind == Device::Kind::kCuda && claims.of_server.contains(device.index);
}

}  // namespace aotiserve
