// The channel between the server and a worker process: a socket for short messages, and shared
// memory for tensors' bytes.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "runtime/executor/load.h"

namespace aotiserve {

// A program that uses workers must call WorkerMain when this is its only argument.
inline constexpr std::string_view kWorkerArgument = "--worker";

// Loads a model with `load`, and serves commands until the server closes the channel or dies.
[[noreturn]] void WorkerMain(decltype(&LoadLibrary) load);

// A lane is one instance's part of the channel. The worker finds a lane's socket under this number,
// and its inputs and outputs under the next two.
constexpr int WorkerSocket(int lane) { return 3 + 3 * lane; }

// A memory file that both processes map.
class SharedMemory {
 public:
  explicit SharedMemory(int fd) : fd_(fd) {}  // Takes `fd`.
  SharedMemory(const SharedMemory&) = delete;
  SharedMemory& operator=(const SharedMemory&) = delete;
  ~SharedMemory();

  int fd() const { return fd_; }
  std::span<std::byte> mapped() const { return mapped_; }
  // The first `bytes` of the file. Asking for more than ever before moves the mapping.
  FailureOr<std::span<std::byte>> Map(size_t bytes);
  void Unmap();
  // Empties the file if it is over kKeptStaging, and then maps `bytes`. The other process must have
  // unmapped it.
  FailureOr<std::span<std::byte>> ShrinkTo(size_t bytes);
  // Has `executor`, which must outlive this, pin each later mapping.
  void PinFor(Executor& executor) { pinned_for_ = &executor; }

 private:
  int fd_;
  std::span<std::byte> mapped_;
  Executor* pinned_for_ = nullptr;
  std::shared_ptr<void> pin_;
};

// A lane's memory outlasts a worker process, so a restart keeps the staged inputs.
struct Lane {
  Lane(int inputs_fd, int outputs_fd) : inputs(inputs_fd), outputs(outputs_fd) {}

  SharedMemory inputs;
  SharedMemory outputs;
};

// The server sends a command, and the worker answers each with one message.
struct Message {
  enum class Kind : uint8_t {
    kLoad,    // First, on lane 0. Text: ExecutorOptions. The answer's: the two call specs.
    kWarmUp,  // Text: a WarmUpPlan, since the lane may hold a request. The answer's: its report.
    kRun,     // Tensors: the inputs. The answer's: the outputs.
    kDigest,  // The answer's text: a digest of the weights.
    kShrink,  // The server has unmapped the lane.
    kAnswer,
  };
  Kind kind = Kind::kAnswer;
  std::optional<Failure> failure;  // Of an answer.
  std::vector<std::string> texts;
  Layout tensors;
};

// Python reads JSON without a further package. Its texts must be UTF-8.
enum class Encoding : uint8_t { kMessagePack, kJson };

// False, or nothing, if the other process has gone.
[[nodiscard]] bool Send(int socket, const Message& message, Encoding encoding = {});
std::optional<Message> Receive(int socket, Encoding encoding = {});

// The text that stands for ExecutorOptions, a WarmUpPlan or a WarmUpReport in a message, and back.
template <typename T>
std::string Encode(const T& value);
template <typename T>
T Decode(const std::string& text);

}  // namespace aotiserve
