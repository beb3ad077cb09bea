// What several unit tests share.
#pragma once

#include <string>
#include <vector>

#include <absl/status/statusor.h>
#include <gmock/gmock.h>

#include "runtime/signature/validate.h"
#include "runtime/telemetry/metrics.h"

namespace aotiserve {

// "OK", or "INVALID_ARGUMENT: why".
inline std::string Outcome(const absl::Status& status) { return status.ToString(); }
template <typename T>
std::string Outcome(const absl::StatusOr<T>& result) {
  return Outcome(result.status());
}

inline std::vector<double> Values(const Tensor& tensor) {
  std::vector<double> values(tensor.size());
  for (size_t i = 0; i < values.size(); ++i) values[i] = tensor.At(i);
  return values;
}

// The sum of a counter's series that have `label` as the value of a label.
inline double Count(const ModelMetrics& metrics, std::string_view name,
                    std::string_view label = "m") {
  double sum = 0;
  for (const prometheus::MetricFamily& family : metrics.Collect()) {
    for (const prometheus::ClientMetric& series : family.metric) {
      const auto has_label = [&](const auto& one) { return one.value == label; };
      if (family.name == name && std::ranges::any_of(series.label, has_label)) {
        sum += series.counter.value;
      }
    }
  }
  return sum;
}

// One float32 input and one output, both [batch, length]. Its pad is -1, if its length is padded.
inline Signature RowsSignature(Dim::Role batch = Dim::Role::kExact,
                               Dim::Role length = Dim::Role::kExact) {
  const std::vector shape = {Formula::Symbol(0), Formula::Symbol(1)};
  const Tensor pad = Tensor::Generate(DType::kFloat32, {}, [](size_t) { return -1; });
  return {.dims = {{.name = "batch", .bounds = {1, 64}, .role = batch},
                   {.name = "length", .bounds = {1, 100}, .role = length}},
          .inputs = {"input", {{.name = "x", .shape = shape, .pad = pad}}},
          .outputs = {"output", {{.name = "y", .shape = shape}}}};
}

// A request for RowsSignature in which every element is `value`.
inline ValidInputs Rows(int64_t rows, int64_t length = 1, double value = 0) {
  return {{Tensor::Generate(DType::kFloat32, {rows, length}, [&](size_t) { return value; })},
          {rows, length}};
}

}  // namespace aotiserve
