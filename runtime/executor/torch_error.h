// Turns the text of torch's exceptions, which goes on with paths and a backtrace, into one line.
#pragma once

#include <string>
#include <string_view>

#include <absl/status/status.h>

namespace aotiserve {

absl::Status ExplainLoadError(std::string_view what, std::string_view torch_version);

// `printed` is what the model wrote to std::cerr. The codes are those of Executor::Run.
absl::Status ExplainRunError(std::string_view what, std::string_view printed = "");

// The first line of `text` as a client may see it: short, printable and without paths.
std::string PublicLine(std::string_view text);

}  // namespace aotiserve
