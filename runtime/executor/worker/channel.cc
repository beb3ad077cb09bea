#include "runtime/executor/worker/channel.h"

#include <fcntl.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <bit>
#include <cerrno>

#include <absl/strings/str_cat.h>
#include <nlohmann/json.hpp>

namespace aotiserve {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Device, kind, index)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(BuiltFor, device, machine, cpu_isa, multiplies_bfloat16,
                                   gpu_code)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(StoredWeight, name, file, shape, strides, offset, on_cpu)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Library, file, built_for, kernel_folder, weights_blob, weights,
                                   cpu_inputs, fixed_gpu, has_own_graphs, op_libraries, threads,
                                   tf32)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Interval, min, max)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Variant, library, sizes)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(ExecutorOptions, library, device, instances, max_output_size,
                                   probing, variants)

// A list, since every run sends several, and names would take longer than the values.
void to_json(nlohmann::json& list, const Placement& p) {
  list = std::tie(p.present, p.dtype, p.shape, p.strides, p.offset, p.size);
}
void from_json(const nlohmann::json& list, Placement& p) {
  p = {list.at(0), list.at(1), list.at(2), list.at(3), list.at(4), list.at(5)};
}

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(WarmUpInput, layout, bytes)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(WarmUpPlan, inputs, sizes, graphs, restores_weights, noise)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(WarmUpReport, memory_share, warning)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Failure, kind, message, safe_values)

namespace {

using nlohmann::json;

// Repeats `transfer`, a send or a recv, until all of `bytes` have passed.
bool TransferAll(auto transfer, int socket, std::span<std::byte> bytes) {
  while (!bytes.empty()) {
    const ssize_t done =
        TEMP_FAILURE_RETRY(transfer(socket, bytes.data(), bytes.size(), MSG_NOSIGNAL));
    if (done <= 0) return false;
    bytes = bytes.subspan(done);
  }
  return true;
}

}  // namespace

SharedMemory::~SharedMemory() {
  Unmap();
  close(fd_);
}

void SharedMemory::Unmap() {
  pin_.reset();
  UnmapStaging(mapped_);
  mapped_ = {};
}

FailureOr<std::span<std::byte>> SharedMemory::ShrinkTo(size_t bytes) {
  if (lseek(fd_, 0, SEEK_END) > std::max<int64_t>(std::bit_ceil(bytes), kKeptStaging)) {
    Unmap();
    std::ignore = ftruncate(fd_, 0);
  }
  return Map(bytes);
}

FailureOr<std::span<std::byte>> SharedMemory::Map(size_t bytes) {
  if (bytes <= mapped_.size()) return mapped_.first(bytes);
  const size_t size = std::bit_ceil(bytes);
  // Unlike ftruncate, this never shrinks a file that the other process has just grown.
  const bool large_enough =
      TEMP_FAILURE_RETRY(fallocate(fd_, 0, static_cast<off_t>(size) - 1, 1)) == 0;
  const std::span<std::byte> larger = large_enough ? MapStaging(size, fd_) : std::span<std::byte>();
  if (larger.empty()) {
    return Failure{Failure::Kind::kOutOfMemory,
                   absl::StrCat("cannot share ", size,
                                " bytes with a worker: ", std::generic_category().message(errno))};
  }
  Unmap();
  mapped_ = larger;
  if (pinned_for_ != nullptr) pin_ = pinned_for_->Pin(mapped_);
  return mapped_.first(bytes);
}

// A length, then the fields as a list.
bool Send(int socket, const Message& message, Encoding encoding) {
  const json fields = json::array({message.kind, message.failure, message.texts, message.tensors});
  std::string body;
  if (encoding == Encoding::kJson) {
    body = fields.dump();
  } else {
    json::to_msgpack(fields, body);
  }
  const auto length = std::bit_cast<std::array<char, 4>>(static_cast<uint32_t>(body.size()));
  body.insert(body.begin(), length.begin(), length.end());
  return TransferAll(send, socket, std::as_writable_bytes(std::span(body)));
}

std::optional<Message> Receive(int socket, Encoding encoding) try {
  uint32_t length = 0;
  if (!TransferAll(recv, socket, std::as_writable_bytes(std::span(&length, 1)))) {
    return std::nullopt;
  }
  std::vector<uint8_t> body(length);
  if (!TransferAll(recv, socket, std::as_writable_bytes(std::span(body)))) return std::nullopt;
  const json fields = encoding == Encoding::kJson ? json::parse(body) : json::from_msgpack(body);
  return Message{fields.at(0),
                 fields.at(1).is_null() ? std::nullopt : std::optional(fields.at(1).get<Failure>()),
                 fields.at(2), fields.at(3)};
} catch (const json::exception&) {
  return std::nullopt;  // A model has overwritten its worker's memory.
}

template <typename T>
std::string Encode(const T& value) {
  std::string text;
  json::to_msgpack(json(value), text);
  return text;
}

template <typename T>
T Decode(const std::string& text) {
  return json::from_msgpack(text);
}

template std::string Encode(const ExecutorOptions&);
template std::string Encode(const WarmUpPlan&);
template std::string Encode(const WarmUpReport&);
template ExecutorOptions Decode(const std::string&);
template WarmUpPlan Decode(const std::string&);
template WarmUpReport Decode(const std::string&);

}  // namespace aotiserve
