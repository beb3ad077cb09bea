#include "server/grpc/wire.h"

#include <string>

#include <absl/container/inlined_vector.h>
#include <absl/status/status_macros.h>
#include <google/protobuf/io/coded_stream.h>
#include <google/protobuf/wire_format_lite.h>
#include <utf8_validity.h>

#include "config/text.h"

namespace aotiserve {
namespace {

using google::protobuf::Descriptor;
using google::protobuf::FieldDescriptor;
using Wire = google::protobuf::internal::WireFormatLite;

// Room for a tensor's name, dtype and parameters, and as much again for an output.
constexpr int64_t kOtherFieldsPerTensor = 32;

class Scanner {
 public:
  Scanner(google::protobuf::io::ZeroCopyInputStream& bytes, const Limits& limits)
      : in_(&bytes), limits_(limits), fields_left_(limits.max_tensors * kOtherFieldsPerTensor) {}

  absl::Status Message(const Descriptor& type) {
    absl::InlinedVector<int64_t, 16> counts(type.field_count());
    while (const uint32_t tag = in_.ReadTag()) {
      const FieldDescriptor* field = type.FindFieldByNumber(Wire::GetTagFieldNumber(tag));
      if (--fields_left_ < 0) {
        return Invalid("the request has more fields than max_tensors of ", limits_.max_tensors,
                       " leaves room for");
      }
      if (Wire::GetTagWireType(tag) == Wire::WIRETYPE_START_GROUP) return Malformed();
      if (field != nullptr) {
        RETURN_IF_ERROR(Field(*field, tag, counts[field->index()]));
      } else {
        RETURN_IF_ERROR(Skip(tag));
      }
    }
    return in_.ConsumedEntireMessage() ? absl::OkStatus() : Malformed();
  }

 private:
  absl::Status Field(const FieldDescriptor& field, uint32_t tag, int64_t& count) {
    const bool delimited = Wire::GetTagWireType(tag) == Wire::WIRETYPE_LENGTH_DELIMITED;
    if (field.name() == "shape") {
      if (delimited) return Within([&] { return PackedShape(count); });
      RETURN_IF_ERROR(CountDim(count));
    }
    if (!delimited) return Skip(tag);
    if (field.is_repeated() && ++count > limits_.max_tensors) {
      return Invalid("the request has more ", field.name(), " than max_tensors of ",
                     limits_.max_tensors);
    }
    if (field.message_type()) return Within([&] { return Message(*field.message_type()); });
    return field.type() == FieldDescriptor::TYPE_STRING ? Text(field) : Skip(tag);
  }

  absl::Status PackedShape(int64_t& rank) {
    for (uint64_t size = 0; in_.BytesUntilLimit() > 0;) {
      if (!in_.ReadVarint64(&size)) return Malformed();
      RETURN_IF_ERROR(CountDim(rank));
    }
    return absl::OkStatus();
  }

  absl::Status CountDim(int64_t& rank) const {
    if (++rank <= limits_.max_rank) return absl::OkStatus();
    return Invalid("an input has more dims than max_rank of ", limits_.max_rank);
  }

  // Protobuf would refuse it too, but with a line in the log each time.
  absl::Status Text(const FieldDescriptor& field) {
    std::string text;
    if (!Wire::ReadString(&in_, &text)) return Malformed();
    if (utf8_range::IsStructurallyValid(text)) return absl::OkStatus();
    return Invalid("the field ", field.name(), " is not UTF-8");
  }

  absl::Status Within(auto read) {
    int length = 0;
    if (!in_.ReadVarintSizeAsInt(&length)) return Malformed();
    const auto outer = in_.PushLimit(length);
    RETURN_IF_ERROR(read());
    in_.PopLimit(outer);
    return absl::OkStatus();
  }

  absl::Status Skip(uint32_t tag) {
    return Wire::SkipField(&in_, tag) ? absl::OkStatus() : Malformed();
  }

  google::protobuf::io::CodedInputStream in_;
  const Limits& limits_;
  int64_t fields_left_;
};

}  // namespace

absl::Status Malformed() { return absl::InvalidArgumentError("the request is no valid protobuf"); }

absl::Status CheckWire(google::protobuf::io::ZeroCopyInputStream& bytes, const Descriptor& type,
                       const Limits& limits) {
  return Scanner(bytes, limits).Message(type);
}

}  // namespace aotiserve
