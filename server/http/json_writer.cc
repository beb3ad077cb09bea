#include "server/http/json_writer.h"

#include <charconv>
#include <cmath>

#include <absl/status/status_macros.h>
#include <absl/strings/str_cat.h>
#include <nlohmann/json.hpp>

#include "config/text.h"
#include "runtime/tensor/elements.h"
#include "runtime/tensor/text_tensor.h"
#include "server/api/calls.h"

namespace aotiserve {
namespace {

// That many take a shared thread most of a second.
constexpr int64_t kMostValues = 1 << 24;

// Floats get the fewest digits that read back as the same value.
template <typename T>
void AppendNumber(T value, std::string& json) {
  if constexpr (!std::is_integral_v<T> && sizeof(T) < sizeof(float)) {
    AppendNumber(static_cast<float>(static_cast<double>(value)), json);
  } else if (std::isfinite(value)) {
    std::array<char, 32> digits{};
    json.append(digits.data(), std::to_chars(digits.begin(), digits.end(), value).ptr);
  } else if (std::isnan(value)) {
    json += R"("NaN")";
  } else {
    json += value > 0 ? R"("Infinity")" : R"("-Infinity")";
  }
}

void Nest(std::span<const int64_t> shape, std::string& json, const auto& append_next) {
  if (shape.empty()) return append_next();
  json += '[';
  for (int64_t i = 0; i < shape[0]; ++i) {
    if (i > 0) json += ',';
    shape.size() == 1 ? append_next() : Nest(shape.subspan(1), json, append_next);
  }
  json += ']';
}

}  // namespace

std::string JsonString(std::string_view text) {
  return nlohmann::json(text).dump(-1, ' ', /*ensure_ascii=*/false,
                                   nlohmann::json::error_handler_t::replace);
}

absl::Status JsonTensorWriter::WriteFlat(const Tensor& tensor) {
  return Write(tensor, {static_cast<int64_t>(BlocksBefore(tensor.shape, tensor.shape.size()))});
}

absl::Status JsonTensorWriter::WriteNested(const Tensor& tensor) {
  if (tensor.dtype != DType::kJson) return Write(tensor, tensor.shape);
  json_ += OnlyText(tensor);
  return absl::OkStatus();
}

absl::Status JsonTensorWriter::Write(const Tensor& tensor, const Shape& shape) {
  double values = 1;  // An empty list counts as one.
  for (const int64_t size : shape) values *= static_cast<double>(std::max<int64_t>(size, 1));
  values_ += values;
  if (values_ > kMostValues) {
    return TooLarge(absl::StrCat("a reply in JSON holds ", kMostValues,
                                 " values at most; ask for binary_data, or use gRPC"));
  }
  size_t next = 0;
  if (IsText(tensor.dtype)) {
    std::vector<std::string_view> elements;
    RETURN_IF_ERROR(ForEachText(tensor, [&](size_t i, std::string_view element) {
      elements.push_back(element);
      if (IsUtf8(element)) return absl::OkStatus();
      return Invalid("element ", i, " is not UTF-8, so JSON cannot hold it; ask for binary_data");
    }));
    Nest(shape, json_, [&] { json_ += JsonString(elements.at(next++)); });
  } else if (tensor.dtype == DType::kBool) {
    Nest(shape, json_, [&] { json_ += tensor.bytes[next++] != std::byte{} ? "true" : "false"; });
  } else {
    Visit(tensor.dtype, [&]<typename T>(T) {
      Nest(shape, json_, [&] { AppendNumber(Load<T>(tensor.bytes, next++), json_); });
    });
  }
  return absl::OkStatus();
}

}  // namespace aotiserve
