// Tensors of `string` and `bytes`. Each element is its length, in 4 little-endian bytes, and then
// that many bytes.
#pragma once

#include <string>
#include <string_view>

#include <absl/functional/function_ref.h>
#include <absl/status/status.h>

#include "runtime/tensor/tensor.h"

namespace aotiserve {

// Adds an element to the bytes of a text tensor.
void AppendText(std::string& bytes, std::string_view element);

// A tensor of any dtype that takes `bytes` over.
Tensor AdoptBytes(DType dtype, Shape shape, std::string bytes);

// A 0-d tensor of text, and the text of a sound one with a single element.
Tensor TextScalar(DType dtype, std::string_view text);
std::string_view OnlyText(const Tensor& tensor);

// INVALID_ARGUMENT if the bytes end within an element. The first error of `visit` stops it.
absl::Status ForEachText(const Tensor& tensor,
                         absl::FunctionRef<absl::Status(size_t, std::string_view)> visit);

// Whether the tensor holds as many elements as its shape says, and UTF-8 if it is a `string`.
absl::Status CheckText(const Tensor& tensor);

bool IsUtf8(std::string_view text);

}  // namespace aotiserve
