// Turns the text of torch's exceptions, which goes on with paths and a backtrace, into one line.
#pragma once

#include <string_view>

#include <absl/status/status.h>

namespace aotiserve {

absl::Status ExplainLoadError(std::string_view what, std::string_view torch_version);

// The codes are those of Executor::Run.
absl::Status ExplainRunError(std::string_view what);

}  // namespace aotiserve
