// The program's subcommands. Each returns its exit status, and prints why if that is not 0.
#pragma once

#include "config/manifest.h"
#include "runtime/lifecycle/loader.h"

namespace aotiserve {

// Returns after SIGINT or SIGTERM. Call it before any thread starts. With `model_control`, clients
// may load and unload. `options.factory` is filled in here.
int Serve(Loader::Options options, bool model_control);

// Succeeds for a package that can be read, even if it cannot run on this machine.
int Inspect(const ModelConfig& model, bool as_json);

// Loads each model as Serve would, and reports every problem.
int Check(const Manifest& manifest);

}  // namespace aotiserve
