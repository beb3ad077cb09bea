// What joins the server to a worker process: a socket for short messages, and shared memory for
// tensors' bytes.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include <absl/status/statusor.h>

#include "runtime/executor/executor.h"
#include "runtime/package/library.h"

namespace aotiserve {

// The worker finds its ends of the link under these numbers.
inline constexpr int kWorkerSocket = 3;
inline constexpr int kWorkerInputs = 4;
inline constexpr int kWorkerOutputs = 5;

// A memory file that both processes map. It only grows.
class SharedMemory {
 public:
  explicit SharedMemory(int fd) : fd_(fd) {}  // Takes `fd`.
  SharedMemory(const SharedMemory&) = delete;
  SharedMemory& operator=(const SharedMemory&) = delete;
  ~SharedMemory();

  int fd() const { return fd_; }
  std::byte* data() const { return mapped_.data(); }
  // Its first `bytes`. A larger call than any before moves the mapping.
  absl::StatusOr<std::span<std::byte>> Map(size_t bytes);

 private:
  int fd_;
  std::span<std::byte> mapped_;
};

// A tensor in shared memory.
struct Placement {
  bool present = true;  // False for None.
  DType dtype = DType::kFloat32;
  Shape shape;
  Shape strides;
  size_t offset = 0;
  size_t size = 0;
};

// The bytes of shared memory that `tensors` reach into.
size_t Extent(std::span<const Placement> tensors);

// The server sends a command, and the worker answers each with one message.
struct Message {
  enum class Kind : uint8_t {
    kLoad,    // Texts: EncodeLoad. The answer's texts: the two call specs.
    kRun,     // Tensors: the inputs. The answer's: the outputs.
    kDigest,  // The answer's text: a digest of the weights.
    kAnswer,
  };
  Kind kind = Kind::kAnswer;
  absl::Status status;
  std::vector<std::string> texts;
  std::vector<Placement> tensors;
};

// False, or nothing, if the other process has gone.
[[nodiscard]] bool Send(int socket, const Message& message);
std::optional<Message> Receive(int socket);

std::string EncodeLoad(const Library& library, Device device);
std::pair<Library, Device> DecodeLoad(const std::string& text);

}  // namespace aotiserve
