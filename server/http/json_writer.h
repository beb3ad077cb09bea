// Writes text and tensors as JSON.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "runtime/signature/validate.h"

namespace aotiserve {

// In quotes. Bytes that are not UTF-8 become U+FFFD.
std::string JsonString(std::string_view text);

// Writes the tensors of one reply. A number that is not finite becomes "NaN", "Infinity" or
// "-Infinity". It fails for bytes that are not UTF-8, and past a limit on all the values together.
class JsonTensorWriter {
 public:
  explicit JsonTensorWriter(std::string& json) : json_(json) {}

  absl::Status WriteFlat(const Tensor& tensor);
  absl::Status WriteNested(const Tensor& tensor);  // A `json` tensor is written as its value.

 private:
  absl::Status Write(const Tensor& tensor, const Shape& shape);

  std::string& json_;
  double values_ = 0;
};

}  // namespace aotiserve
