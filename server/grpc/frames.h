// As much of HTTP/2's and gRPC's framing as it takes to see where calls and messages begin and end.
// gRPC reads what is inside them.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <string>
#include <string_view>

#include <absl/status/status.h>

namespace aotiserve {

using StreamId = uint32_t;

struct FrameHeader {
  static constexpr size_t kSize = 9;
  enum Type : uint8_t { kData = 0, kHeaders = 1, kReset = 3, kGoAway = 7, kContinuation = 9 };
  enum Flag : uint8_t { kEndStream = 1, kEndHeaders = 4, kPadded = 8 };
  static constexpr size_t kFlagsAt = 4;

  static FrameHeader Read(std::string_view bytes);
  bool Has(Flag flag) const { return (flags & flag) != 0; }

  uint32_t length;
  uint8_t type;
  uint8_t flags;
  StreamId stream;
};

uint32_t ReadBigEndian(std::string_view bytes);

// Neither of these two changes the tables that compress a connection's headers.
// Adds one header to a block of them, and ends it.
std::string LastHeaderFrame(StreamId stream, std::string_view name, std::string_view value);
// Ends a call, for its client. `started` says whether the response's headers have been sent.
std::string FinalStatusFrames(StreamId stream, const absl::Status& status, bool started);
// Tells a client to start no more calls on this connection. Those under way are all taken.
std::string GoAwayFrame();
// Cancels a call, for the server.
std::string CancelFrame(StreamId stream);

// Follows a run of records that each have a header and a body, in whatever chunks it arrives.
template <size_t kHeaderSize>
class RecordScanner {
 public:
  bool mid_record() const { return header_size_ > 0; }

  // `on_header` gives the length of the body. `on_body` takes a chunk of it and whether that is the
  // last, which may be empty.
  void Feed(std::string_view bytes, auto on_header, auto on_body) {
    while (!bytes.empty()) {
      if (header_size_ < kHeaderSize) {
        const size_t taken = bytes.copy(&header_[header_size_], kHeaderSize - header_size_);
        bytes.remove_prefix(taken);
        header_size_ += taken;
        if (header_size_ < kHeaderSize) return;
        left_ = on_header(std::string_view(header_.data(), kHeaderSize));
      }
      const std::string_view chunk = bytes.substr(0, left_);
      bytes.remove_prefix(chunk.size());
      left_ -= chunk.size();
      if (left_ == 0) header_size_ = 0;
      on_body(chunk, left_ == 0);
    }
  }

 private:
  std::array<char, kHeaderSize> header_{};
  size_t header_size_ = 0;
  size_t left_ = 0;
};

using FrameScanner = RecordScanner<FrameHeader::kSize>;
// A message's header is one byte that says whether it is compressed, and then its length.
using MessageScanner = RecordScanner<5>;

}  // namespace aotiserve
