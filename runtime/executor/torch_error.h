// Turns the text of torch's exceptions, which goes on with paths and a backtrace, into one line.
#pragma once

#include <string>
#include <string_view>

#include <absl/status/status.h>

#include "runtime/executor/failure.h"

namespace aotiserve {

absl::Status ExplainLoadError(std::string_view what, std::string_view torch_version);

// `printed` is what the model wrote to std::cerr.
Failure ExplainRunError(std::string_view what, std::string_view printed = "");

// Reads Failure::safe_values from an error about an index or a division by zero.
Interval SafeValuesIn(std::string_view error);
// Whether a library that checks its inputs says in `error` that a size is out of bounds.
bool RefusesSize(std::string_view error);

// The first line of `text` as a client may see it: short, printable and without paths.
std::string PublicLine(std::string_view text);

}  // namespace aotiserve
