#include "runtime/model/incidents.h"

#include <absl/log/log.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>

#include "runtime/batching/request.h"

namespace aotiserve {

void Incidents::OnCrash(std::string_view why) {
  metrics_.OnCrash(stateful_);
  Log(kCrash, absl::StrCat("a worker is gone", stateful_ ? ", and the model's state with it" : "",
                           ": ", why));
}

void Incidents::OnRestart(absl::Duration took) {
  metrics_.OnRestart(took);
  Log(kRestart, absl::StrFormat("a worker restarted in %.2f s", absl::ToDoubleSeconds(took)));
}

void Incidents::OnFailedRestart(const absl::Status& why) {
  Log(kFailedRestart, absl::StrCat("a worker cannot be restarted: ", why.message()));
}

void Incidents::OnFailure(const absl::Status& why, std::string_view advice) {
  Log(kFailure,
      absl::StrCat("a request was refused: ", why.message(), advice.empty() ? "" : "; ", advice));
}

void Incidents::Log(Topic topic, std::string_view text) {
  std::optional<std::string> note;
  {
    const MutexLock lock(mutex_);
    note = throttles_[topic].Admit(MonotonicNow());
  }
  if (!note) return;
  LOG(LEVEL(topic == kRestart ? absl::LogSeverity::kInfo : absl::LogSeverity::kWarning))
      << model_ << ": " << text << *note;
}

}  // namespace aotiserve
