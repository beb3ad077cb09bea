#include "runtime/tensor/text_tensor.h"

#include <absl/status/status_macros.h>
#include <utf8_validity.h>

#include "config/text.h"
#include "runtime/tensor/elements.h"

namespace aotiserve {
namespace {

using Length = uint32_t;

}  // namespace

void AppendText(std::string& bytes, std::string_view element) {
  const auto length = static_cast<Length>(element.size());
  bytes.append(reinterpret_cast<const char*>(&length), sizeof(length)).append(element);
}

Tensor AdoptBytes(DType dtype, Shape shape, std::string bytes) {
  const auto owner = std::make_shared<const std::string>(std::move(bytes));
  return {dtype, std::move(shape), std::as_bytes(std::span(*owner)), owner};
}

Tensor TextScalar(DType dtype, std::string_view text) {
  std::string bytes;
  AppendText(bytes, text);
  Tensor tensor = AdoptBytes(dtype, {1}, std::move(bytes));
  tensor.shape.clear();
  return tensor;
}

std::string_view OnlyText(const Tensor& tensor) { return tensor.chars().substr(sizeof(Length)); }

absl::Status ForEachText(const Tensor& tensor,
                         absl::FunctionRef<absl::Status(size_t, std::string_view)> visit) {
  std::string_view rest = tensor.chars();
  for (size_t i = 0; !rest.empty(); ++i) {
    const size_t length =
        rest.size() < sizeof(Length) ? 0 : Load<Length>(std::as_bytes(std::span(rest)), 0);
    if (sizeof(Length) + length > rest.size()) {
      return Invalid("its data ends within element ", i,
                     "; each is a 4-byte length, and that many bytes");
    }
    RETURN_IF_ERROR(visit(i, rest.substr(sizeof(Length), length)));
    rest.remove_prefix(sizeof(Length) + length);
  }
  return absl::OkStatus();
}

absl::Status CheckText(const Tensor& tensor) {
  size_t count = 0;
  RETURN_IF_ERROR(ForEachText(tensor, [&](size_t i, std::string_view element) {
    ++count;
    if (tensor.dtype == DType::kBytes || IsUtf8(element)) return absl::OkStatus();
    return Invalid("element ", i, " is not UTF-8");
  }));
  if (ByteCount(DType::kUInt8, tensor.shape) == count) return absl::OkStatus();
  return Invalid("it has ", count, " elements, which do not make the shape ",
                 ToString(tensor.shape));
}

bool IsUtf8(std::string_view text) { return utf8_range::IsStructurallyValid(text); }

}  // namespace aotiserve
