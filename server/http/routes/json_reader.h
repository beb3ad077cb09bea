// Reads JSON strictly, in one pass and without building a tree. A tensor's values go straight into
// its bytes.
#pragma once

#include <simdjson.h>

#include <string>
#include <string_view>

#include <absl/functional/function_ref.h>

#include "server/api/open_inference.h"

namespace aotiserve {

using JsonValue = simdjson::ondemand::value;
using JsonType = simdjson::ondemand::json_type;

// Values are read in the order of the text, and once each. Every error is INVALID_ARGUMENT, or
// TooLarge.
class JsonReader {
 public:
  explicit JsonReader(const Limits& limits)
      : limits_(limits), bytes_left_(limits.max_message_size) {}

  // Gives `read` the object or the list that the first `length` bytes of `text` hold. This may move
  // the text, to make room after it.
  absl::Status ReadDocument(std::string& text, size_t length,
                            absl::FunctionRef<absl::Status(JsonValue)> read);

  // `what` names the value in an error. `read` must read or skip what it is given.
  static absl::Status ReadObject(JsonValue value, std::string_view what,
                                 absl::FunctionRef<absl::Status(std::string_view, JsonValue)> read);
  static absl::Status ReadList(JsonValue value, std::string_view what,
                               absl::FunctionRef<absl::Status(JsonValue)> read);
  // Its text lasts as long as this reader.
  static absl::StatusOr<std::string_view> ReadString(JsonValue value, std::string_view what);
  static absl::StatusOr<Parameter> ReadParameter(JsonValue value);
  static absl::Status Skip(JsonValue value);
  static JsonType TypeOf(JsonValue value);

  // The tensor has the shape of the value's nesting, up to its first empty list. All the tensors of
  // a request may take max_message_size together.
  absl::StatusOr<Tensor> ReadTensor(JsonValue value, DType dtype);
  // For a list that came before its dtype. Its text is valid until the document's is changed.
  static absl::StatusOr<std::string_view> Defer(JsonValue value);
  absl::StatusOr<Tensor> ReadDeferredTensor(std::string_view deferred, DType dtype);

  const Limits& limits() const { return limits_; }

 private:
  const Limits& limits_;
  int64_t bytes_left_;
  simdjson::ondemand::parser parser_;
};

}  // namespace aotiserve
