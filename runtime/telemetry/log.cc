#include "runtime/telemetry/log.h"

#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <map>
#include <random>

#include <absl/base/no_destructor.h>
#include <absl/log/globals.h>
#include <absl/log/initialize.h>
#include <absl/log/log.h>
#include <absl/log/log_sink.h>
#include <absl/log/log_sink_registry.h>
#include <absl/strings/ascii.h>
#include <absl/strings/string_view.h>
#include <absl/strings/strip.h>
#include <absl/time/clock.h>
#include <nlohmann/json.hpp>

#include "config/text.h"
#include "runtime/base/clock.h"
#include "runtime/base/mutex.h"
#include "runtime/base/throttle.h"
#include "runtime/telemetry/line_writer.h"

namespace aotiserve {
namespace {

using Json = nlohmann::ordered_json;

constexpr size_t kLongestField = 200;

// These are set before any other thread starts.
bool as_json = false;
absl::LogSeverity least_of_libraries = absl::LogSeverity::kInfo;
LineWriter* writer = nullptr;

void Print(const std::string& line) {
  if (writer != nullptr) return writer->Write(line + "\n");
  fputs((line + "\n").c_str(), stderr);
}

// In ASCII, and on one line.
std::string Dump(const Json& json) {
  return json.dump(-1, ' ', /*ensure_ascii=*/true, Json::error_handler_t::replace);
}

std::string ToJson(absl::LogSeverity level, std::string_view message,
                   const Json& more = Json::object()) {
  Json line = {{"time", absl::FormatTime("%Y-%m-%dT%H:%M:%E6SZ", absl::Now(), absl::UTCTimeZone())},
               {"level", absl::AsciiStrToLower(absl::LogSeverityName(level))},
               {"message", message}};
  line.update(more);
  return Dump(line);
}

std::string DescribeLoss(int64_t lines) {
  const std::string text = absl::StrCat(lines, " lines were dropped, since the log was not read");
  return (as_json ? ToJson(absl::LogSeverity::kWarning, text) : "warning: " + text) + "\n";
}

bool IsOurs(std::string_view file) {
  return absl::ConsumePrefix(&file, absl::StripSuffix(__FILE__, "runtime/telemetry/log.cc")) &&
         (file.starts_with("runtime/") || file.starts_with("server/"));
}

class Sink final : public absl::LogSink {
 public:
  void Send(const absl::LogEntry& entry) override {
    const bool is_ours = IsOurs(entry.source_filename());
    if (!is_ours && entry.log_severity() < least_of_libraries) return;
    const std::optional<std::string> note =
        is_ours ? "" : AdmitLine(absl::StrCat(entry.source_filename(), ":", entry.source_line()));
    if (!note) return;
    if (!as_json) return Print(absl::StrCat(entry.text_message_with_prefix(), *note));
    Print(ToJson(entry.log_severity(), absl::StrCat(entry.text_message(), *note)));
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

std::string NewRequestId() {
  thread_local std::mt19937_64 random(std::random_device{}());
  return absl::StrCat(absl::Hex(random(), absl::kZeroPad16));
}

void StartLog(LogFormat format) {
  static absl::NoDestructor<Sink> sink;
  as_json = format == LogFormat::kJson;
  // gRPC would apply this to the whole process.
  const std::string verbosity =
      absl::AsciiStrToUpper(absl::NullSafeStringView(std::getenv("GRPC_VERBOSITY")));
  if (verbosity == "ERROR" || verbosity == "NONE") {
    least_of_libraries =
        verbosity == "ERROR" ? absl::LogSeverity::kError : absl::LogSeverity::kFatal;
    unsetenv("GRPC_VERBOSITY");
  }
  absl::InitializeLog();
  absl::SetStderrThreshold(absl::LogSeverityAtLeast::kFatal);
  absl::AddLogSink(sink.get());
}

void StopWaitingForLogReader() { writer = new LineWriter(STDERR_FILENO, DescribeLoss); }

void FlushLog() {
  if (writer != nullptr) writer->Flush(absl::Seconds(1));
}

int64_t DroppedLogLines() { return writer != nullptr ? writer->dropped() : 0; }

void LogFailedRequest(std::string_view listed_model, const absl::Status& why, TraceContext trace) {
  const std::string code = absl::StatusCodeToString(why.code());
  const std::optional<std::string> cause = PrivateCauseOf(why);
  const std::optional<std::string> note =
      cause ? ": " + *cause : AdmitLine(absl::StrCat(listed_model, "\n", code));
  if (!note) return;
  if (as_json) {
    return Print(ToJson(absl::LogSeverity::kWarning,
                        absl::StrCat("a request failed: ", why.message(), *note),
                        {{"code", code},
                         {"id", trace.id.substr(0, kLongestField)},
                         {"traceparent", trace.traceparent.substr(0, kLongestField)}}));
  }
  LOG(WARNING) << "a request failed: code=" << code << " id=" << Quote(trace.id)
               << " traceparent=" << Quote(trace.traceparent) << ": " << why.message() << *note;
}

void LogRequest(std::string_view model, absl::StatusCode code, const Receipt& receipt,
                std::string_view id, bool is_slow) {
  const auto ms = [](absl::Duration time) {
    return static_cast<double>(absl::ToInt64Microseconds(time)) / 1000;
  };
  const Json fields = {
      {"id", id.substr(0, kLongestField)}, {"model", model.substr(0, kLongestField)},
      {"version", receipt.version},        {"code", absl::StatusCodeToString(code)},
      {"total_ms", ms(receipt.Total())},   {"load_ms", ms(receipt.load)},
      {"queue_ms", ms(receipt.queue)},     {"compute_ms", ms(receipt.compute)}};
  const auto level = is_slow ? absl::LogSeverity::kWarning : absl::LogSeverity::kInfo;
  std::string line = is_slow ? "a slow request" : "a request";
  if (as_json) return Print(ToJson(level, line, fields));
  line += ':';
  for (const auto& [key, value] : fields.items()) {
    absl::StrAppend(&line, " ", key, "=", Dump(value));
  }
  LOG(LEVEL(level)) << line;
}

int Fail(std::string_view problem) {
  Print(as_json ? ToJson(absl::LogSeverity::kError, problem) : absl::StrCat("error: ", problem));
  return 1;
}

}  // namespace aotiserve
