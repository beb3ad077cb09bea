// Signatures and pipelines, written as a manifest has them.
#pragma once

#include <string>

#include <absl/log/check.h>
#include <absl/strings/str_cat.h>

#include "runtime/signature/declared.h"

namespace aotiserve {

// `settings` are the keys of a model beside its name, in YAML's flow style. Steps may be a, b or c.
inline ModelConfig Entry(std::string_view settings) {
  const Manifest manifest =
      ParseManifest(absl::StrCat("models: [{name: m, ", settings,
                                 "}, {name: a, path: a}, {name: b, path: b}, {name: c, path: c}]"),
                    "m.yaml");
  CHECK(manifest.problems.empty()) << manifest.problems[0];
  return manifest.models[0];
}

inline absl::StatusOr<DeclaredSignature> Declare(std::string_view tensors) {
  return ReadDeclaredSignature(Entry(absl::StrCat("python: 'a.py:f', ", tensors)));
}

}  // namespace aotiserve
