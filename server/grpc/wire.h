// Looks at a message's bytes before protobuf parses them. Two bytes can stand for an object of a
// hundred, so a message of an allowed size could otherwise take gigabytes and seconds.
#pragma once

#include <absl/status/status.h>
#include <google/protobuf/descriptor.h>
#include <google/protobuf/io/zero_copy_stream.h>

#include "config/manifest.h"

namespace aotiserve {

// The error for bytes that are no message.
absl::Status Malformed();

// INVALID_ARGUMENT if the message is malformed, or has too many tensors, dims or other fields. It
// skips tensors' data unread. `type` must not be recursive.
absl::Status CheckWire(google::protobuf::io::ZeroCopyInputStream& bytes,
                       const google::protobuf::Descriptor& type, const Limits& limits);

}  // namespace aotiserve
