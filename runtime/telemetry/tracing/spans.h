// Turns requests and batches into OpenTelemetry's spans.
#pragma once

#include <opentelemetry/sdk/trace/tracer_provider.h>

#include <memory>

#include "runtime/telemetry/tracer.h"

namespace aotiserve {

// The provider's sampler must keep every span that has links.
Tracer* TraceWith(std::unique_ptr<opentelemetry::sdk::trace::TracerProvider> provider);

}  // namespace aotiserve
