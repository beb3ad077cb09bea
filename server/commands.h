// The program's subcommands. Each returns its exit status, and prints why if that is not 0.
#pragma once

#include <iostream>
#include <string_view>

#include "config/manifest.h"

namespace aotiserve {

// Returns after SIGINT or SIGTERM. Call it before any thread starts. With `skip_failed`, a model
// that cannot load is left out, where it would otherwise end the process.
int Serve(const Manifest& manifest, bool skip_failed);

// Succeeds for a package that can be read, even if it cannot run on this machine.
int Inspect(const ModelConfig& model, bool as_json);

// Loads each model as Serve would, and reports every problem.
int Check(const Manifest& manifest);

// Prints `problem`, and returns the exit status for it.
inline int Fail(std::string_view problem) {
  std::cerr << "error: " << problem << '\n';
  return 1;
}

}  // namespace aotiserve
