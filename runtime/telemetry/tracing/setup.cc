// Sets OpenTelemetry up from its standard variables. Its library reads most of them by itself.
#include <opentelemetry/exporters/otlp/otlp_http_exporter_factory.h>
#include <opentelemetry/exporters/otlp/otlp_http_exporter_options.h>
#include <opentelemetry/exporters/zipkin/zipkin_exporter_factory.h>
#include <opentelemetry/sdk/common/global_log_handler.h>
#include <opentelemetry/sdk/resource/resource_detector.h>
#include <opentelemetry/sdk/trace/batch_span_processor_factory.h>
#include <opentelemetry/sdk/trace/batch_span_processor_options.h>
#include <opentelemetry/sdk/trace/samplers/parent.h>
#include <opentelemetry/sdk/trace/samplers/trace_id_ratio.h>

#include <cstdlib>

#include <absl/status/statusor.h>
#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/strip.h>

#include "config/text.h"
#include "runtime/telemetry/tracing/spans.h"

namespace aotiserve {
namespace {

namespace otel = opentelemetry;
namespace sdk = opentelemetry::sdk::trace;
namespace internal_log = opentelemetry::sdk::common::internal_log;

using Warn = void (*)(std::string_view);

std::string Variable(const char* name, const std::string& otherwise) {
  const char* value = std::getenv(name);
  return value != nullptr && *value != 0 ? absl::AsciiStrToLower(value) : otherwise;
}

class LogToOurs final : public internal_log::LogHandler {
 public:
  explicit LogToOurs(Warn warn) : warn_(warn) {}

  void Handle(internal_log::LogLevel /*level*/, const char* /*file*/, int /*line*/,
              const char* message,
              const otel::sdk::common::AttributeMap& /*attributes*/) noexcept override {
    if (message != nullptr) warn_(IsPrintable(message) ? std::string(message) : Quote(message));
  }

 private:
  const Warn warn_;
};

// A batch has a trace of its own, which is wanted whenever one of its requests is.
class KeepLinked final : public sdk::Sampler {
 public:
  explicit KeepLinked(std::shared_ptr<sdk::Sampler> others) : others_(std::move(others)) {}

  sdk::SamplingResult ShouldSample(
      const otel::trace::SpanContext& parent, otel::trace::TraceId trace,
      otel::nostd::string_view name, otel::trace::SpanKind kind,
      const otel::common::KeyValueIterable& attributes,
      const otel::trace::SpanContextKeyValueIterable& links) noexcept override {
    if (links.size() > 0) return {sdk::Decision::RECORD_AND_SAMPLE, nullptr, {}};
    return others_->ShouldSample(parent, trace, name, kind, attributes, links);
  }
  otel::nostd::string_view GetDescription() const noexcept override { return "KeepLinked"; }

 private:
  const std::shared_ptr<sdk::Sampler> others_;
};

absl::StatusOr<std::shared_ptr<sdk::Sampler>> ChooseSampler() {
  const std::string name = Variable("OTEL_TRACES_SAMPLER", "parentbased_always_on");
  std::string_view root = name;
  const bool follows_parent = absl::ConsumePrefix(&root, "parentbased_");
  double share = root == "always_off" ? 0 : 1;
  if (root == "traceidratio") {
    const bool parsed = absl::SimpleAtod(Variable("OTEL_TRACES_SAMPLER_ARG", "1"), &share);
    const bool is_share = share >= 0 && share <= 1;
    if (!parsed || !is_share) {
      return absl::InvalidArgumentError("OTEL_TRACES_SAMPLER_ARG must be from 0 to 1");
    }
  } else if (root != "always_on" && root != "always_off") {
    return Invalid("OTEL_TRACES_SAMPLER is ", Quote(name), "; write always_on, always_off or ",
                   "traceidratio, with or without parentbased_ before it");
  }
  const std::shared_ptr<sdk::Sampler> sampler =
      std::make_shared<sdk::TraceIdRatioBasedSampler>(share);
  return follows_parent ? std::make_shared<sdk::ParentBasedSampler>(sampler) : sampler;
}

absl::StatusOr<std::unique_ptr<sdk::SpanExporter>> ChooseExporter() {
  const std::string name = Variable("OTEL_TRACES_EXPORTER", "otlp");
  if (name == "zipkin") return otel::exporter::zipkin::ZipkinExporterFactory::Create();
  if (name != "otlp") {
    return Invalid("OTEL_TRACES_EXPORTER is ", Quote(name), "; write otlp, zipkin or none");
  }
  const std::string protocol = Variable("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL",
                                        Variable("OTEL_EXPORTER_OTLP_PROTOCOL", "http/protobuf"));
  if (protocol != "http/protobuf" && protocol != "http/json") {
    return Invalid("the OTLP protocol is ", Quote(protocol), "; write http/protobuf, and name ",
                   "the collector's port for HTTP, which is usually 4318");
  }
  otel::exporter::otlp::OtlpHttpExporterOptions options;
  if (options.ssl_ca_cert_path.empty() && options.ssl_ca_cert_string.empty()) {
    // Our libcurl would look in the folder that it was built in.
    options.ssl_ca_cert_path = "/etc/ssl/certs/ca-certificates.crt";
  }
  return otel::exporter::otlp::OtlpHttpExporterFactory::Create(options);
}

// What the variables say wins over our defaults.
otel::sdk::resource::Resource DescribeService() {
  otel::sdk::resource::ResourceAttributes attributes =
      otel::sdk::resource::OTELResourceDetector().Detect().GetAttributes();
  attributes.emplace("service.name", std::string("aotiserve"));
  attributes.emplace("service.version", std::string(AOTISERVE_VERSION));
  return otel::sdk::resource::Resource::Create(attributes);
}

Tracer* Make(Warn warn) {
  internal_log::GlobalLogHandler::SetLogHandler(
      otel::nostd::shared_ptr<internal_log::LogHandler>(new LogToOurs(warn)));
  auto sampler = ChooseSampler();
  auto exporter = ChooseExporter();
  if (!sampler.ok() || !exporter.ok()) {
    warn(absl::StrCat("none are sent, since ",
                      (sampler.ok() ? exporter.status() : sampler.status()).message()));
    return nullptr;
  }
  // This processor queues spans for a thread of its own, and drops them when its queue is full.
  return TraceWith(std::make_unique<sdk::TracerProvider>(
      sdk::BatchSpanProcessorFactory::Create(*std::move(exporter), {}), DescribeService(),
      std::make_unique<KeepLinked>(*std::move(sampler))));
}

}  // namespace

extern "C" const MakeTracer kAotiserveTracing = Make;

}  // namespace aotiserve
