#include "runtime/telemetry/log.h"

#include <cstdio>
#include <map>

#include <absl/base/no_destructor.h>
#include <absl/log/globals.h>
#include <absl/log/initialize.h>
#include <absl/log/log.h>
#include <absl/log/log_sink.h>
#include <absl/log/log_sink_registry.h>
#include <absl/strings/ascii.h>
#include <absl/strings/strip.h>
#include <absl/time/clock.h>
#include <nlohmann/json.hpp>

#include "config/text.h"
#include "runtime/base/clock.h"
#include "runtime/base/mutex.h"
#include "runtime/base/throttle.h"

namespace aotiserve {
namespace {

using Json = nlohmann::ordered_json;

bool as_json = false;  // Set before any thread starts.

void Print(const std::string& line) { fputs((line + "\n").c_str(), stderr); }

void PrintJson(absl::LogSeverity level, std::string_view message,
               const Json& more = Json::object()) {
  Json line = {{"time", absl::FormatTime("%Y-%m-%dT%H:%M:%E6SZ", absl::Now(), absl::UTCTimeZone())},
               {"level", absl::AsciiStrToLower(absl::LogSeverityName(level))},
               {"message", message}};
  line.update(more);
  Print(line.dump(-1, ' ', /*ensure_ascii=*/true, Json::error_handler_t::replace));
}

bool IsOurs(std::string_view file) {
  return absl::ConsumePrefix(&file, absl::StripSuffix(__FILE__, "runtime/telemetry/log.cc")) &&
         (file.starts_with("runtime/") || file.starts_with("server/"));
}

class Sink final : public absl::LogSink {
 public:
  void Send(const absl::LogEntry& entry) override {
    const std::optional<std::string> note =
        IsOurs(entry.source_filename())
            ? ""
            : AdmitLine(absl::StrCat(entry.source_filename(), ":", entry.source_line()));
    if (!note) return;
    if (!as_json) return Print(absl::StrCat(entry.text_message_with_prefix(), *note));
    PrintJson(entry.log_severity(), absl::StrCat(entry.text_message(), *note));
  }
};

}  // namespace

std::optional<std::string> AdmitLine(const std::string& topic) {
  // gRPC's threads may log until the very end.
  static absl::NoDestructor<Mutex> mutex;
  static absl::NoDestructor<std::map<std::string, Throttle>> throttles;
  const MutexLock lock(*mutex);
  return (*throttles)[topic].Admit(MonotonicNow());
}

void StartLog(LogFormat format) {
  static absl::NoDestructor<Sink> sink;
  as_json = format == LogFormat::kJson;
  absl::InitializeLog();
  absl::SetStderrThreshold(absl::LogSeverityAtLeast::kFatal);
  absl::AddLogSink(sink.get());
}

void LogFailedRequest(std::string_view listed_model, const absl::Status& why, TraceContext trace) {
  constexpr size_t kLongestField = 200;
  const std::string code = absl::StatusCodeToString(why.code());
  const std::optional<std::string> note = AdmitLine(absl::StrCat(listed_model, "\n", code));
  if (!note) return;
  if (as_json) {
    return PrintJson(absl::LogSeverity::kWarning,
                     absl::StrCat("a request failed: ", why.message(), *note),
                     {{"code", code},
                      {"id", trace.id.substr(0, kLongestField)},
                      {"traceparent", trace.traceparent.substr(0, kLongestField)}});
  }
  LOG(WARNING) << "a request failed: code=" << code << " id=" << Quote(trace.id)
               << " traceparent=" << Quote(trace.traceparent) << ": " << why.message() << *note;
}

int Fail(std::string_view problem) {
  as_json ? PrintJson(absl::LogSeverity::kError, problem) : Print(absl::StrCat("error: ", problem));
  return 1;
}

}  // namespace aotiserve
