#include "runtime/telemetry/tracer.h"

#include <dlfcn.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>

#include <absl/log/log.h>
#include <absl/strings/match.h>
#include <absl/strings/string_view.h>

namespace aotiserve {
namespace {

std::string_view Variable(const char* name) { return absl::NullSafeStringView(std::getenv(name)); }

bool TracesAreWanted() {
  if (absl::EqualsIgnoreCase(Variable("OTEL_SDK_DISABLED"), "true") ||
      absl::EqualsIgnoreCase(Variable("OTEL_TRACES_EXPORTER"), "none")) {
    return false;
  }
  constexpr std::array kSwitches = {"OTEL_TRACES_EXPORTER", "OTEL_EXPORTER_OTLP_ENDPOINT",
                                    "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT"};
  return std::ranges::any_of(kSwitches, [](const char* name) { return !Variable(name).empty(); });
}

void Warn(std::string_view problem) {
  if (const std::optional<std::string> note = AdmitLine("traces")) {
    LOG(WARNING) << "traces: " << problem << *note;
  }
}

}  // namespace

Tracer* OpenTracer() {
  if (!TracesAreWanted()) return nullptr;
  const auto file = std::filesystem::read_symlink("/proc/self/exe").replace_filename("tracing.so");
  void* module = dlopen(file.c_str(), RTLD_NOW);
  const void* make = module != nullptr ? dlsym(module, "kAotiserveTracing") : nullptr;
  if (make != nullptr) return (*static_cast<const MakeTracer*>(make))(Warn);
  LOG(WARNING) << "traces: none are sent: " << dlerror();
  return nullptr;
}

}  // namespace aotiserve
