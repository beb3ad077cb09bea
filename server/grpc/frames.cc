#include "server/grpc/frames.h"

#include <absl/strings/str_cat.h>

namespace aotiserve {
namespace {

using enum FrameHeader::Type;
using enum FrameHeader::Flag;

constexpr uint32_t kNoError = 0;
constexpr uint32_t kCancel = 8;

std::string BigEndian(uint32_t number, int bytes) {
  std::string text;
  while (bytes-- > 0) text += static_cast<char>(number >> (8 * bytes));
  return text;
}

std::string Frame(FrameHeader::Type type, int flags, StreamId stream, std::string_view body) {
  return absl::StrCat(BigEndian(body.size(), 3), BigEndian(type, 1), BigEndian(flags, 1),
                      BigEndian(stream, 4), body);
}

// HPACK's literal without indexing. A length of one byte goes up to 126.
std::string Header(std::string_view name, std::string_view value) {
  value = value.substr(0, 126);
  return absl::StrCat(BigEndian(name.size(), 2), name, BigEndian(value.size(), 1), value);
}

}  // namespace

uint32_t ReadBigEndian(std::string_view bytes) {
  uint32_t number = 0;
  for (const char byte : bytes) number = number << 8 | static_cast<uint8_t>(byte);
  return number;
}

FrameHeader FrameHeader::Read(std::string_view bytes) {
  return {ReadBigEndian(bytes.substr(0, 3)), static_cast<uint8_t>(bytes[3]),
          static_cast<uint8_t>(bytes[kFlagsAt]), ReadBigEndian(bytes.substr(5, 4)) & INT32_MAX};
}

std::string LastHeaderFrame(StreamId stream, std::string_view name, std::string_view value) {
  return Frame(kContinuation, kEndHeaders, stream, Header(name, value));
}

std::string FinalStatusFrames(StreamId stream, const absl::Status& status, bool started) {
  const std::string headers = absl::StrCat(
      started ? "" : Header(":status", "200") + Header("content-type", "application/grpc"),
      Header("grpc-status", absl::StrCat(status.raw_code())),
      Header("grpc-message", status.message()));
  // The reset tells a client that is still sending to stop.
  return Frame(kHeaders, kEndStream | kEndHeaders, stream, headers) +
         Frame(kReset, 0, stream, BigEndian(kNoError, 4));
}

std::string GoAwayFrame() {
  return Frame(kGoAway, 0, 0, BigEndian(INT32_MAX, 4) + BigEndian(kNoError, 4));
}

std::string CancelFrame(StreamId stream) { return Frame(kReset, 0, stream, BigEndian(kCancel, 4)); }

}  // namespace aotiserve
