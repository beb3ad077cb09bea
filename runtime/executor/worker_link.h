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

// The worker finds a lane's socket under this number, and its inputs and outputs under the next
// two.
constexpr int WorkerSocket(int lane) { return 3 + 3 * lane; }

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

// The memory of one instance. It outlasts the workers.
struct Lane {
  Lane(int inputs_fd, int outputs_fd) : inputs(inputs_fd), outputs(outputs_fd) {}

  SharedMemory inputs;
  SharedMemory outputs;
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

// From inputs that lie in `memory` to their places in it, and back.
std::vector<Placement> Place(std::span<const StagedInput> inputs, const std::byte* memory);
std::vector<StagedInput> Locate(std::span<const Placement> placed, std::span<std::byte> memory);

// The bytes of shared memory that `tensors` reach into.
size_t Extent(std::span<const Placement> tensors);

// The server sends a command, and the worker answers each with one message.
struct Message {
  enum class Kind : uint8_t {
    kLoad,    // First, on lane 0. Texts: EncodeLoad. The answer's: the two call specs.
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

// Inputs that a worker runs on each instance before it counts as started. They travel in the
// message, since the lanes may hold requests.
struct WarmUp {
  std::vector<Placement> inputs;  // Empty for no warm-up.
  std::string bytes;
};

struct LoadOrder {
  Library library;
  Device device;
  int instances = 1;
  int64_t max_output_size = INT64_MAX;  // Of a run.
  WarmUp warm_up;
};

std::string EncodeLoad(const LoadOrder& order);
LoadOrder DecodeLoad(const std::string& text);

}  // namespace aotiserve
