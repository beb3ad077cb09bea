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

struct TuneOptions {
  std::string model;  // May be empty if the manifest has one package.
  std::filesystem::path sample;
  std::map<std::string, int64_t> dims;  // Of each request.
  absl::Duration p99_limit;
  absl::Duration time;  // Of each measurement.
};

// Measures a package under several settings, and prints the best as lines for its manifest entry.
int Tune(const Manifest& manifest, const TuneOptions& options);

}  // namespace aotiserve
