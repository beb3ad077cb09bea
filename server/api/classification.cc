#include "server/api/classification.h"

#include <algorithm>
#include <cmath>
#include <ranges>

#include <absl/status/status_macros.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>
#include <absl/strings/str_split.h>
#include <absl/strings/strip.h>

#include "config/text.h"
#include "runtime/tensor/elements.h"
#include "runtime/tensor/text_tensor.h"
#include "server/api/calls.h"

namespace aotiserve {
namespace {

constexpr size_t kMostClasses = 1 << 20;  // Each takes a microsecond of a shared thread.

absl::StatusOr<std::vector<std::string>> ReadLines(const std::filesystem::path& file) {
  ASSIGN_OR_RETURN(
      const std::string text, ReadFile(file, /*most_mib=*/64),
      Invalid("cannot read the labels in ", file.string(), ": ", absl::Status(_).message()));
  std::vector<std::string> lines = absl::StrSplit(WithoutByteOrderMark(text), '\n');
  if (lines.back().empty()) lines.pop_back();
  for (std::string& line : lines) line = std::string(absl::StripSuffix(line, "\r"));
  return lines;
}

const TensorConfig* FindConfig(const LoadedModel& model, size_t i) {
  for (const TensorConfig& config : model.config.outputs) {
    if (model.servable->signature().outputs.Find(config.tensor).value_or(SIZE_MAX) == i) {
      return &config;
    }
  }
  return nullptr;
}

// Triton takes a whole tensor as one row, unless its config has a batch dim.
bool HasRows(const LoadedModel& model, size_t i, const TensorConfig* config, const Shape& shape) {
  if (config != nullptr && config->triton_shape) {
    return model.config.batching.enabled && !shape.empty();
  }
  const Signature& signature = model.servable->signature();
  return shape.size() > 1 || (shape.size() == 1 && signature.RowsAxisOf(signature.outputs[i]));
}

// Integers compare exactly. A NaN ranks last.
template <typename T>
auto RankOf(T value) {
  if constexpr (std::is_integral_v<T>) {
    return value;
  } else {
    const auto wide = static_cast<double>(value);
    return std::pair(!std::isnan(wide), std::isnan(wide) ? 0 : wide);
  }
}

template <typename T>
std::string Spell(T value) {
  if constexpr (std::is_integral_v<T>) {
    return std::to_string(value);
  } else {
    return absl::StrFormat("%f", static_cast<double>(value));
  }
}

// The positions of the `count` highest in `row`. Of equal values, the first ranks higher.
template <typename T>
std::vector<size_t> FindHighest(std::span<const std::byte> row, size_t count) {
  std::vector<size_t> highest(count);
  std::ranges::partial_sort_copy(
      std::views::iota(size_t{0}, row.size() / sizeof(T)), highest, [&](size_t a, size_t b) {
        return std::pair(RankOf(Load<T>(row, a)), b) > std::pair(RankOf(Load<T>(row, b)), a);
      });
  return highest;
}

}  // namespace

absl::Status ReadLabelFiles(LoadedModel& model) {
  for (TensorConfig& output : model.config.outputs) {
    if (output.label_file.empty()) continue;
    absl::StatusOr<std::vector<std::string>> labels = ReadLines(output.label_file);
    if (labels.ok()) {
      output.labels = *std::move(labels);
    } else if (output.triton_shape) {  // A repository is often copied without them.
      model.info.warnings.emplace_back(labels.status().message());
    } else {
      return labels.status();
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<Tensor> Classify(const LoadedModel& model, size_t i, const Tensor& scores,
                                uint64_t count, int64_t max_bytes) {
  const TensorConfig* config = FindConfig(model, i);
  const auto labels = config != nullptr ? std::span(config->labels) : std::span<std::string>();
  const bool has_rows = HasRows(model, i, config, scores.shape);
  const size_t rows = has_rows ? scores.shape[0] : 1;
  const size_t width = rows == 0 ? 0 : scores.size() / rows;
  count = std::min<uint64_t>(count, width);
  if (rows * count > kMostClasses) {
    return TooLarge(absl::StrCat("a classification gives ", kMostClasses, " classes at most"));
  }
  std::string bytes;
  Visit(scores.dtype, [&]<typename T>(T) {
    for (size_t row = 0; row < rows && count > 0; ++row) {
      const auto values = scores.bytes.subspan(row * width * sizeof(T), width * sizeof(T));
      for (const size_t at : FindHighest<T>(values, count)) {
        if (std::ssize(bytes) > max_bytes) return;
        const std::string_view label = at < labels.size() ? labels[at] : std::string_view();
        AppendText(bytes, absl::StrCat(Spell(Load<T>(values, at)), ":", at,
                                       label.empty() ? "" : ":", label));
      }
    }
  });
  if (std::ssize(bytes) > max_bytes) {
    return TooLarge(absl::StrCat("its classes are over max_output_size of ", max_bytes));
  }
  Shape shape = {static_cast<int64_t>(count)};
  if (has_rows) shape.insert(shape.begin(), scores.shape[0]);
  return AdoptBytes(DType::kBytes, std::move(shape), std::move(bytes));
}

}  // namespace aotiserve
