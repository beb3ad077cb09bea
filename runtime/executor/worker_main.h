// The far side of a WorkerExecutor.
#pragma once

#include <string_view>

namespace aotiserve {

// A program that uses workers must call WorkerMain when this is its only argument.
inline constexpr std::string_view kWorkerArgument = "--worker";

// Serves commands until the server closes the link or dies.
[[noreturn]] void WorkerMain();

}  // namespace aotiserve
