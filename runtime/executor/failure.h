// How a run of a model can fail. Callers decide what to do next from the kind, never from the text.
#pragma once

#include <cstdint>
#include <string>
#include <variant>

#include <absl/status/statusor.h>

#include "config/manifest.h"

namespace aotiserve {

inline constexpr Interval kEveryInteger = {INT64_MIN, INT64_MAX};

struct Failure {
  enum class Kind : uint8_t {
    kModelError,     // The model raised an error.
    kWrongShape,     // An output does not have the shape that the signature predicts.
    kWrongResult,    // A Python step has not returned what the manifest declares.
    kStepFault,      // A Python step has raised an exception that says nothing of its input.
    kOutOfMemory,    // Or the outputs are over their size limit.
    kCrashed,        // This run, and nothing else, ended its worker process.
    kWorkerLost,     // The worker process died, perhaps through no fault of this run.
    kCannotLoad,     // A new worker process could not load the model.
    kCannotRestart,  // The worker process is dead, and none could be started in its place.
    kDeviceLost,     // The GPU is unusable for the rest of this process's life.
  };

  Kind kind = Kind::kModelError;
  std::string message;  // One line. A client may see it, unless it is that of a kStepFault.
  // An integer input outside this range is a suspect. After an index error that names a bound of
  // 100, the range is 0..99.
  Interval safe_values = kEveryInteger;

  // The one place where a failure gets its status code.
  absl::Status ToStatus() const;
};

// As absl::StatusOr, with a Failure for the error. `FailureOr<>` has no value.
template <typename T = std::monostate>
class [[nodiscard]] FailureOr {
 public:
  FailureOr() = default;
  FailureOr(T value) : state_(std::move(value)) {}            // NOLINT(google-explicit-constructor)
  FailureOr(Failure failure) : state_(std::move(failure)) {}  // NOLINT(google-explicit-constructor)

  bool ok() const { return state_.index() == 0; }
  bool Is(Failure::Kind kind) const { return !ok() && failure().kind == kind; }
  const Failure& failure() const { return std::get<Failure>(state_); }
  absl::Status status() const { return ok() ? absl::OkStatus() : failure().ToStatus(); }
  absl::StatusOr<T> ToStatusOr() && {
    return ok() ? absl::StatusOr<T>(std::move(value())) : status();
  }

  T& value() & { return std::get<T>(state_); }
  T&& value() && { return std::move(value()); }

 private:
  std::variant<T, Failure> state_;
};

// As RETURN_IF_ERROR and ASSIGN_OR_RETURN, for a function that returns a FailureOr.
#define RETURN_IF_FAILED(...) \
  if (const auto& outcome = (__VA_ARGS__); !outcome.ok()) return outcome.failure()
#define ASSIGN_OR_FAIL(type, name, ...)            \
  auto name##_or = (__VA_ARGS__);                  \
  if (!name##_or.ok()) return name##_or.failure(); \
  type name = std::move(name##_or).value()

}  // namespace aotiserve
