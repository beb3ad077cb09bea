#include "runtime/telemetry/tracing/spans.h"

#include <opentelemetry/trace/context.h>
#include <opentelemetry/trace/propagation/http_trace_context.h>

#include <string>
#include <vector>

#include <absl/time/clock.h>

#include "config/text.h"
#include "runtime/base/clock.h"
#include "runtime/base/mutex.h"

namespace aotiserve {
namespace {

namespace otel = opentelemetry;
namespace trace = opentelemetry::trace;

using Text = otel::nostd::string_view;
using Span = otel::nostd::shared_ptr<trace::Span>;
using Attributes = std::vector<std::pair<Text, otel::common::AttributeValue>>;
using Links = std::vector<std::pair<trace::SpanContext, Attributes>>;

class Traceparent final : public otel::context::propagation::TextMapCarrier {
 public:
  static trace::SpanContext Parse(std::string_view header) {
    otel::context::Context none;
    return trace::GetSpan(trace::propagation::HttpTraceContext().Extract(Traceparent(header), none))
        ->GetContext();
  }

  Text Get(Text key) const noexcept override { return key == "traceparent" ? header_ : ""; }
  void Set(Text /*key*/, Text /*value*/) noexcept override {}

 private:
  explicit Traceparent(std::string_view header) : header_(header.data(), header.size()) {}

  const Text header_;
};

// A client's text is cut short and made valid, or a collector could refuse everyone's spans.
std::string Tidy(std::string_view text) {
  constexpr size_t kLongest = 1000;
  return text.size() <= kLongest && IsPrintable(text) ? std::string(text) : Quote(text);
}

class SampledRequest final : public RequestSpan {
 public:
  SampledRequest(trace::Tracer& tracer, std::string_view model, int64_t version, Span span)
      : tracer_(tracer), model_(model), span_(std::move(span)) {
    span_->SetAttribute("aotiserve.model", Text(model_));
    span_->SetAttribute("aotiserve.version", version);
  }

  std::unique_ptr<RequestSpan> StartStep(std::string_view model, int64_t version) override {
    trace::StartSpanOptions options;
    options.parent = span_->GetContext();
    return std::make_unique<SampledRequest>(
        tracer_, model, version, tracer_.StartSpan("step " + std::string(model), options));
  }

  void RecordBatch(const TracedBatch& batch) override {
    const Attributes facts = {{"aotiserve.model", Text(model_)},
                              {"aotiserve.batch.requests", batch.requests},
                              {"aotiserve.batch.rows", batch.rows}};
    Links requests;
    for (RequestSpan* span : batch.spans) {
      requests.emplace_back(static_cast<SampledRequest*>(span)->span_->GetContext(), Attributes());
    }
    const trace::SpanContext whole = Record("batch " + model_, trace::SpanContext::GetInvalid(),
                                            batch.start, batch.end, facts, requests);
    for (RequestSpan* span : batch.spans) {
      auto& request = *static_cast<SampledRequest*>(span);
      request.RecordWait(batch.start, batch.end);
      Record("run", request.span_->GetContext(), batch.start, batch.end, facts, {{whole, {}}});
    }
  }

  void End(const absl::Status& result) override {
    span_->SetAttribute("aotiserve.code", absl::StatusCodeToString(result.code()));
    if (!result.ok()) span_->SetStatus(trace::StatusCode::kError, Tidy(result.message()));
    span_->End();
  }

 private:
  // A split request waits again before each of its runs, unless they overlap.
  void RecordWait(absl::Time run_start, absl::Time run_end) {
    const MutexLock lock(mutex_);
    if (waits_since_ < run_start) Record("wait", span_->GetContext(), waits_since_, run_start);
    waits_since_ = std::max(waits_since_, run_end);
  }

  trace::SpanContext Record(const std::string& name, const trace::SpanContext& parent,
                            absl::Time start, absl::Time end, const Attributes& attributes = {},
                            const Links& links = {}) {
    const auto steady = [](absl::Time time) {
      return otel::common::SteadyTimestamp(std::chrono::nanoseconds(absl::ToUnixNanos(time)));
    };
    trace::StartSpanOptions options;
    options.start_system_time = absl::ToChronoTime(absl::Now() - (MonotonicNow() - start));
    options.start_steady_time = steady(start);
    options.parent = parent;
    const Span span = tracer_.StartSpan(name, attributes, links, options);
    span->End({steady(end)});
    return span->GetContext();
  }

  trace::Tracer& tracer_;
  const std::string model_;
  const Span span_;
  Mutex mutex_;
  absl::Time waits_since_ ABSL_GUARDED_BY(mutex_) = MonotonicNow();
};

class ProviderTracer final : public Tracer {
 public:
  explicit ProviderTracer(std::unique_ptr<otel::sdk::trace::TracerProvider> provider)
      : provider_(std::move(provider)),
        tracer_(provider_->GetTracer("aotiserve", AOTISERVE_VERSION)) {}

  std::unique_ptr<RequestSpan> StartRequest(std::string_view model, int64_t version,
                                            TraceContext context) override {
    trace::StartSpanOptions options;
    options.kind = trace::SpanKind::kServer;
    options.parent = Traceparent::Parse(context.traceparent);
    Span span = tracer_->StartSpan("infer " + std::string(model), options);
    if (!span->IsRecording()) return nullptr;
    if (!context.id.empty()) span->SetAttribute("aotiserve.request.id", Tidy(context.id));
    return std::make_unique<SampledRequest>(*tracer_, model, version, std::move(span));
  }

  void Flush(absl::Duration patience) override {
    provider_->ForceFlush(absl::ToChronoMicroseconds(patience));
  }

 private:
  const std::unique_ptr<otel::sdk::trace::TracerProvider> provider_;
  const otel::nostd::shared_ptr<trace::Tracer> tracer_;
};

}  // namespace

Tracer* TraceWith(std::unique_ptr<otel::sdk::trace::TracerProvider> provider) {
  return new ProviderTracer(std::move(provider));
}

}  // namespace aotiserve
