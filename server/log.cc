#include "server/log.h"

#include <cstdio>
#include <map>

#include <absl/log/globals.h>
#include <absl/log/initialize.h>
#include <absl/log/log_sink.h>
#include <absl/log/log_sink_registry.h>
#include <absl/strings/strip.h>

#include "runtime/batching/request.h"
#include "runtime/executor/mutex.h"
#include "runtime/model/throttle.h"

namespace aotiserve {
namespace {

bool IsOurs(std::string_view file) {
  return absl::ConsumePrefix(&file, absl::StripSuffix(__FILE__, "server/log.cc")) &&
         (file.starts_with("runtime/") || file.starts_with("server/"));
}

class Sink final : public absl::LogSink {
 public:
  void Send(const absl::LogEntry& entry) override {
    const std::optional<std::string> note = IsOurs(entry.source_filename()) ? "" : Admit(entry);
    if (note) fputs(absl::StrCat(entry.text_message_with_prefix(), *note, "\n").c_str(), stderr);
  }

 private:
  std::optional<std::string> Admit(const absl::LogEntry& entry) {
    const MutexLock lock(mutex_);
    const std::string site = absl::StrCat(entry.source_filename(), ":", entry.source_line());
    return throttles_[site].Admit(MonotonicNow());
  }

  Mutex mutex_;
  std::map<std::string, Throttle> throttles_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace

void StartLog() {
  absl::InitializeLog();
  absl::SetStderrThreshold(absl::LogSeverityAtLeast::kFatal);
  absl::AddLogSink(new Sink);  // gRPC's threads may log until the very end.
}

}  // namespace aotiserve
