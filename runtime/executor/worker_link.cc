#include "runtime/executor/worker_link.h"

#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <bit>
#include <cerrno>

#include <absl/strings/str_cat.h>
#include <nlohmann/json.hpp>

namespace aotiserve {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Device, kind, index)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(BuiltFor, device, machine, cpu_isa, compute_capability,
                                   cubins_only)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(StoredWeight, name, file, shape, strides, offset)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Library, file, built_for, kernel_folder, weights_blob, weights,
                                   cpu_inputs, op_libraries, threads, tf32)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Placement, present, dtype, shape, strides, offset, size)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(WarmUp, inputs, bytes)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(LoadOrder, library, device, instances, max_output_size, warm_up)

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
  if (!mapped_.empty()) munmap(mapped_.data(), mapped_.size());
  close(fd_);
}

absl::StatusOr<std::span<std::byte>> SharedMemory::Map(size_t bytes) {
  if (bytes <= mapped_.size()) return mapped_.first(bytes);
  const size_t size = std::bit_ceil(bytes);
  struct stat file{};
  const bool large_enough =
      fstat(fd_, &file) == 0 &&
      (std::cmp_greater_equal(file.st_size, size) || ftruncate(fd_, static_cast<off_t>(size)) == 0);
  void* start =
      large_enough ? mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd_, 0) : MAP_FAILED;
  if (start == MAP_FAILED) {
    return absl::ResourceExhaustedError(absl::StrCat(
        "cannot share ", size, " bytes with a worker: ", std::generic_category().message(errno)));
  }
  if (!mapped_.empty()) munmap(mapped_.data(), mapped_.size());
  mapped_ = {static_cast<std::byte*>(start), size};
  return mapped_.first(bytes);
}

std::vector<Placement> Place(std::span<const StagedInput> inputs, const std::byte* memory) {
  std::vector<Placement> placed;
  for (const StagedInput& input : inputs) {
    placed.push_back({.dtype = input.dtype,
                      .shape = input.shape,
                      .strides = input.strides,
                      .offset = static_cast<size_t>(input.bytes.data() - memory),
                      .size = input.bytes.size()});
  }
  return placed;
}

std::vector<StagedInput> Locate(std::span<const Placement> placed, std::span<std::byte> memory) {
  std::vector<StagedInput> inputs;
  for (const Placement& in : placed) {
    inputs.push_back({in.dtype, in.shape, in.strides, memory.subspan(in.offset, in.size)});
  }
  return inputs;
}

size_t Extent(std::span<const Placement> tensors) {
  size_t extent = 0;
  for (const Placement& tensor : tensors) extent = std::max(extent, tensor.offset + tensor.size);
  return extent;
}

// A length, then MessagePack.
bool Send(int socket, const Message& message) {
  std::vector<uint8_t> body =
      json::to_msgpack(json::array({message.kind, message.status.code(), message.status.message(),
                                    message.texts, message.tensors}));
  const auto length = std::bit_cast<std::array<uint8_t, 4>>(static_cast<uint32_t>(body.size()));
  body.insert(body.begin(), length.begin(), length.end());
  return TransferAll(send, socket, std::as_writable_bytes(std::span(body)));
}

std::optional<Message> Receive(int socket) try {
  uint32_t length = 0;
  if (!TransferAll(recv, socket, std::as_writable_bytes(std::span(&length, 1)))) {
    return std::nullopt;
  }
  std::vector<uint8_t> body(length);
  if (!TransferAll(recv, socket, std::as_writable_bytes(std::span(body)))) return std::nullopt;
  const json fields = json::from_msgpack(body);
  return Message{fields.at(0), absl::Status(fields.at(1), fields.at(2).get<std::string>()),
                 fields.at(3), fields.at(4)};
} catch (const json::exception&) {
  return std::nullopt;  // A model has overwritten its worker's memory.
}

std::string EncodeLoad(const LoadOrder& order) {
  std::string text;
  json::to_msgpack(json(order), text);
  return text;
}

LoadOrder DecodeLoad(const std::string& text) { return json::from_msgpack(text); }

}  // namespace aotiserve
