#include "runtime/telemetry/fault_log.h"

#include <absl/log/log.h>
#include <absl/strings/escaping.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>
#include <absl/strings/str_split.h>

#include "config/text.h"

namespace aotiserve {

void FaultLog::OnCrash(std::string_view why) {
  metrics_.OnCrash(stateful_);
  Log("crash", absl::StrCat("a worker is gone", stateful_ ? ", and the model's state with it" : "",
                            ": ", why));
}

void FaultLog::OnRestart(absl::Duration took) {
  metrics_.OnRestart(took);
  Log("restart", absl::StrFormat("a worker restarted in %.2f s", absl::ToDoubleSeconds(took)),
      absl::LogSeverity::kInfo);
}

void FaultLog::OnFailedRestart(std::string_view why) {
  Log("failed restart", absl::StrCat("a worker cannot be restarted: ", why));
}

// There is no throttle, since the step's author has chosen what to print.
void FaultLog::OnPrinted(std::string_view text) const {
  for (const std::string_view line :
       absl::StrSplit(text, absl::ByAnyChar("\r\n"), absl::SkipWhitespace())) {
    LOG(INFO) << model_ << ": | " << (IsPrintable(line) ? std::string(line) : absl::CEscape(line));
  }
}

void FaultLog::OnWrongReply(std::string_view difference) {
  Log("audit",
      absl::StrCat(
          "the audit ran a request again alone, and ", difference,
          ". Some replies were wrong, so from now on each request runs alone. To keep it "
          "so, remove `pad` or set `batching: off`; if that is only rounding, raise `tolerance`"),
      absl::LogSeverity::kError);
}

void FaultLog::OnFailure(std::string_view why, std::string_view advice, TraceContext trace) {
  const std::string traced =
      trace.traceparent.empty() ? "" : absl::StrCat("; traceparent=", Quote(trace.traceparent));
  Log("failure",
      absl::StrCat("a request was refused: ", why, advice.empty() ? "" : "; ", advice, traced));
}

void FaultLog::Log(std::string_view topic, std::string_view text, absl::LogSeverity level) const {
  const std::optional<std::string> note = AdmitLine(absl::StrCat(model_, "\n", topic));
  if (note) LOG(LEVEL(level)) << model_ << ": " << text << *note;
}

}  // namespace aotiserve
