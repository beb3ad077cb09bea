#include "server/http/compression.h"

#define ZLIB_CONST
#include <zlib.h>

#include <absl/cleanup/cleanup.h>
#include <absl/strings/str_cat.h>

#include "config/text.h"
#include "server/api/calls.h"

namespace aotiserve {
namespace {

// zlib takes the wrapper as part of the window's size.
constexpr int kGzip = MAX_WBITS + 16;
constexpr int kEither = MAX_WBITS + 32;
constexpr int kUsualMemoryLevel = 8;

z_stream Reading(std::string_view bytes) {
  return {.next_in = reinterpret_cast<const Bytef*>(bytes.data()),
          .avail_in = static_cast<uInt>(bytes.size())};
}

}  // namespace

absl::StatusOr<std::string> Inflate(std::string_view packed, size_t limit) {
  z_stream stream = Reading(packed);
  if (inflateInit2(&stream, kEither) != Z_OK) throw std::bad_alloc();
  const absl::Cleanup end = [&] { inflateEnd(&stream); };
  std::string bytes;
  int result = Z_OK;
  while (result == Z_OK && stream.total_out <= limit) {
    bytes.resize(std::min(limit + 1, 2 * std::max(bytes.size(), packed.size() + 512)));
    stream.next_out = reinterpret_cast<Bytef*>(&bytes[stream.total_out]);
    stream.avail_out = bytes.size() - stream.total_out;
    result = inflate(&stream, Z_NO_FLUSH);
  }
  if (stream.total_out > limit) {
    return TooLarge(
        absl::StrCat("decompressed, the request is larger than max_message_size of ", limit));
  }
  if (result != Z_STREAM_END || stream.avail_in > 0) {
    return Invalid("the body cannot be decompressed: ",
                   stream.msg != nullptr ? stream.msg : "it is not one whole stream");
  }
  bytes.resize(stream.total_out);
  return bytes;
}

std::string Deflate(std::string_view bytes, std::string_view coding) {
  z_stream stream = Reading(bytes);
  if (deflateInit2(&stream, Z_BEST_SPEED, Z_DEFLATED, coding == "gzip" ? kGzip : MAX_WBITS,
                   kUsualMemoryLevel, Z_DEFAULT_STRATEGY) != Z_OK) {
    throw std::bad_alloc();
  }
  std::string packed(deflateBound(&stream, bytes.size()), '\0');
  stream.next_out = reinterpret_cast<Bytef*>(packed.data());
  stream.avail_out = packed.size();
  deflate(&stream, Z_FINISH);
  deflateEnd(&stream);
  return packed.substr(0, stream.total_out);
}

}  // namespace aotiserve
