#include "server/http/routes/json_reader.h"

#include <cmath>

#include <absl/status/status_macros.h>
#include <absl/strings/ascii.h>
#include <absl/strings/str_cat.h>

#include "config/text.h"
#include "runtime/tensor/elements.h"
#include "runtime/tensor/text_tensor.h"
#include "server/http/message.h"

namespace aotiserve {
namespace {

static_assert(kBodyPadding >= simdjson::SIMDJSON_PADDING);

// It is over the highest max_rank, with room for the objects around a tensor.
constexpr int kDeepestJson = 200;

absl::Status Malformed(simdjson::error_code error) {
  return Invalid("the body is not valid JSON: ", simdjson::error_message(error));
}

absl::Status Expect(JsonValue& value, JsonType type, std::string_view what, const char* kind) {
  if (JsonReader::TypeOf(value) != type) return Invalid(what, " must be ", kind);
  if (value.current_depth() <= kDeepestJson) return absl::OkStatus();
  return Invalid("the JSON nests over ", kDeepestJson, " deep");
}

// Each of these is false if `value` is not one that the dtype holds.

template <std::integral T>
bool ReadNumber(JsonValue& value, T& element) {
  std::conditional_t<std::is_signed_v<T>, int64_t, uint64_t> wide = 0;
  if (value.get(wide) != simdjson::SUCCESS || !std::in_range<T>(wide)) return false;
  element = static_cast<T>(wide);
  return true;
}

template <typename T>
  requires(!std::integral<T>)
bool ReadNumber(JsonValue& value, T& element) {
  if (double wide = 0; value.get(wide) == simdjson::SUCCESS) {
    element = static_cast<T>(wide);
    return std::isfinite(static_cast<double>(element));
  }
  // Python and perf_analyzer write these words without quotes.
  std::string_view word = absl::StripAsciiWhitespace(value.raw_json_token());
  if (word.starts_with('"') && value.get(word) != simdjson::SUCCESS) return false;
  const double infinity = word == "Infinity" ? HUGE_VAL : -HUGE_VAL;
  element = static_cast<T>(word == "NaN" ? std::nan("") : infinity);
  return word == "NaN" || word == "Infinity" || word == "-Infinity";
}

std::string DescribeValues(DType dtype) {
  if (IsText(dtype)) return "strings";
  if (dtype == DType::kBool) return "true or false";
  if (IsFloat(dtype)) {
    return R"(numbers in its range, and the strings "NaN", "Infinity" and "-Infinity")";
  }
  const uint64_t most = dtype == DType::kUInt64 ? UINT64_MAX : LimitsOf(dtype).max;
  return absl::StrCat("whole numbers from ", LimitsOf(dtype).min, " to ", most,
                      ", with no point or exponent");
}

// Follows nested lists, and finds their shape.
class TensorReader {
 public:
  TensorReader(DType dtype, int64_t max_rank, int64_t max_bytes)
      : dtype_(dtype), max_rank_(max_rank), max_bytes_(max_bytes) {}

  // `append` adds a value to the bytes, or gives false.
  absl::StatusOr<Tensor> Read(JsonValue value, auto append) && {
    if (JsonReader::TypeOf(value) == JsonType::array) {
      RETURN_IF_ERROR(ReadList(value, 0, append));
    } else if (const std::string_view token = value.raw_json_token(); !append(value, bytes_)) {
      return Misfit(token);
    }
    if (bytes_.capacity() > bytes_.size() + (64 << 10)) bytes_.shrink_to_fit();
    return AdoptBytes(dtype_, shape_, std::move(bytes_));
  }

 private:
  absl::Status ReadList(JsonValue list, size_t axis, auto& append) {
    const bool is_first = axis == shape_.size();
    if (is_first && std::ssize(shape_) == max_rank_) {
      return Invalid("it has more dims than max_rank of ", max_rank_);
    }
    if (is_first) shape_.push_back(0);
    simdjson::ondemand::array items;
    if (const auto error = list.get(items)) return Malformed(error);
    int64_t count = 0;
    for (auto item : items) {
      JsonValue value;
      if (const auto error = item.get(value)) return Malformed(error);
      const bool is_list = JsonReader::TypeOf(value) == JsonType::array;
      if ((!is_first || count > 0) && is_list != (axis + 1 < shape_.size())) {
        return Ragged(axis + 1);
      }
      if (is_list) {
        RETURN_IF_ERROR(ReadList(value, axis + 1, append));
      } else if (const std::string_view token = value.raw_json_token(); append(value, bytes_)) {
        ++values_;
      } else {
        return Misfit(token);
      }
      if (std::ssize(bytes_) > max_bytes_) {
        return TooLarge("as tensors, the request is larger than max_message_size");
      }
      ++count;
    }
    if (is_first) shape_[axis] = count;
    return count == shape_[axis] ? absl::OkStatus() : Ragged(axis);
  }

  static absl::Status Ragged(size_t axis) {
    return Invalid("its lists are ragged: they differ in dim ", axis);
  }

  absl::Status Misfit(std::string_view token) const {
    token = absl::StripAsciiWhitespace(token);
    const bool is_plain = token.size() <= 40 && IsPrintable(token);
    return Invalid("value ", values_, " is ", is_plain ? token : Quote(token), ", but ",
                   NameOf(dtype_), " takes ", DescribeValues(dtype_));
  }

  const DType dtype_;
  const int64_t max_rank_;
  const int64_t max_bytes_;
  Shape shape_;
  std::string bytes_;
  int64_t values_ = 0;
};

}  // namespace

absl::Status JsonReader::ReadDocument(std::string& text, size_t length,
                                      absl::FunctionRef<absl::Status(JsonValue)> read) {
  text.reserve(length + kBodyPadding);
  simdjson::ondemand::document document;
  if (const auto error = parser_.iterate(text.data(), length, text.capacity()).get(document)) {
    return Malformed(error);
  }
  JsonValue root;
  const auto error = document.get_value().get(root);
  if (error == simdjson::SCALAR_DOCUMENT_AS_VALUE) return Invalid("the body must be a JSON object");
  if (error != simdjson::SUCCESS) return Malformed(error);
  RETURN_IF_ERROR(read(root));
  return document.at_end() ? absl::OkStatus() : Malformed(simdjson::TRAILING_CONTENT);
}

JsonType JsonReader::TypeOf(JsonValue value) {
  JsonType type = JsonType::unknown;
  return value.type().get(type) == simdjson::SUCCESS ? type : JsonType::unknown;
}

absl::Status JsonReader::ReadObject(
    JsonValue value, std::string_view what,
    absl::FunctionRef<absl::Status(std::string_view, JsonValue)> read) {
  RETURN_IF_ERROR(Expect(value, JsonType::object, what, "an object"));
  simdjson::ondemand::object fields;
  if (const auto error = value.get(fields)) return Malformed(error);
  for (auto field : fields) {
    std::string_view key;
    JsonValue inner;
    if (const auto error = field.unescaped_key().get(key)) return Malformed(error);
    if (const auto error = field.value().get(inner)) return Malformed(error);
    RETURN_IF_ERROR(read(key, inner));
  }
  return absl::OkStatus();
}

absl::Status JsonReader::ReadList(JsonValue value, std::string_view what,
                                  absl::FunctionRef<absl::Status(JsonValue)> read) {
  RETURN_IF_ERROR(Expect(value, JsonType::array, what, "a list"));
  simdjson::ondemand::array items;
  if (const auto error = value.get(items)) return Malformed(error);
  for (auto item : items) {
    JsonValue inner;
    if (const auto error = item.get(inner)) return Malformed(error);
    RETURN_IF_ERROR(read(inner));
  }
  return absl::OkStatus();
}

absl::StatusOr<std::string_view> JsonReader::ReadString(JsonValue value, std::string_view what) {
  RETURN_IF_ERROR(Expect(value, JsonType::string, what, "a string"));
  std::string_view text;
  const simdjson::error_code error = value.get(text);
  if (error == simdjson::STRING_ERROR) {
    return absl::InvalidArgumentError(
        "a string has a bad escape, such as a lone surrogate (\\ud800), which is no character");
  }
  if (error != simdjson::SUCCESS) return Malformed(error);
  return text;
}

absl::StatusOr<Parameter> JsonReader::ReadParameter(JsonValue value) {
  if (TypeOf(value) == JsonType::string) return ReadString(value, "");
  if (bool flag = false; value.get(flag) == simdjson::SUCCESS) return flag;
  if (uint64_t count = 0; value.get(count) == simdjson::SUCCESS) return count;
  if (int64_t negative = 0; value.get(negative) == simdjson::SUCCESS) return negative;
  RETURN_IF_ERROR(Skip(value));
  return Parameter();
}

// The parser would pass over a value without checking it.
absl::Status JsonReader::Skip(JsonValue value) {
  const JsonType type = TypeOf(value);
  if (type == JsonType::array) {
    return ReadList(value, "", [](JsonValue item) { return Skip(item); });
  }
  if (type == JsonType::object) {
    return ReadObject(value, "", [](std::string_view, JsonValue inner) { return Skip(inner); });
  }
  if (type == JsonType::string) return ReadString(value, "").status();
  simdjson::error_code error = simdjson::TAPE_ERROR;
  if (type == JsonType::number) error = value.get_double().error();
  if (type == JsonType::boolean) error = value.get_bool().error();
  if (type == JsonType::null) error = value.is_null().error();
  return error == simdjson::SUCCESS ? absl::OkStatus() : Malformed(error);
}

absl::StatusOr<Tensor> JsonReader::ReadTensor(JsonValue value, DType dtype) {
  const auto read = [&](auto append) {
    return TensorReader(dtype, limits_.max_rank, bytes_left_).Read(value, append);
  };
  absl::StatusOr<Tensor> tensor;
  if (dtype == DType::kJson) {
    ASSIGN_OR_RETURN(const std::string_view text, Defer(value));
    tensor = TextScalar(dtype, text);
  } else if (IsText(dtype)) {
    tensor = read([](JsonValue& item, std::string& bytes) {
      std::string_view text;
      const bool fits = item.get(text) == simdjson::SUCCESS;
      AppendText(bytes, text);
      return fits;
    });
  } else if (dtype == DType::kBool) {
    tensor = read([](JsonValue& item, std::string& bytes) {
      bool flag = false;
      const bool fits = item.get(flag) == simdjson::SUCCESS;
      bytes += static_cast<char>(flag);
      return fits;
    });
  } else {
    tensor = Visit(dtype, [&]<typename T>(T) {
      return read([](JsonValue& item, std::string& bytes) {
        T element{};
        const bool fits = ReadNumber(item, element);
        bytes.append(reinterpret_cast<const char*>(&element), sizeof(element));
        return fits;
      });
    });
  }
  if (tensor.ok()) bytes_left_ -= std::ssize(tensor->bytes);
  return tensor;
}

absl::StatusOr<std::string_view> JsonReader::Defer(JsonValue value) {
  std::string_view text;
  if (const auto error = value.raw_json().get(text)) return Malformed(error);
  return text;
}

absl::StatusOr<Tensor> JsonReader::ReadDeferredTensor(std::string_view deferred, DType dtype) {
  // In a list, since a lone number is no document for this parser.
  std::string text;
  text.reserve(deferred.size() + 2 + kBodyPadding);
  absl::StrAppend(&text, "[", deferred, "]");
  Tensor tensor;
  RETURN_IF_ERROR(JsonReader(limits_).ReadDocument(text, text.size(), [&](JsonValue list) {
    return ReadList(list, "", [&](JsonValue value) -> absl::Status {
      ASSIGN_OR_RETURN(tensor, ReadTensor(value, dtype));
      return absl::OkStatus();
    });
  }));
  return tensor;
}

}  // namespace aotiserve
