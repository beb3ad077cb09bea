// A package, unpacked and verified, and the facts that can be read without running it.
#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string_view>
#include <vector>

#include <absl/status/statusor.h>

#include "runtime/package/declaration.h"
#include "runtime/package/known_answers.h"
#include "runtime/package/library.h"
#include "runtime/package/scratch_folder.h"
#include "runtime/package/wrapper_source.h"

namespace aotiserve {

struct Package {
  // Holds the library's files. CUDA kernels are read at first launch, so keep it while serving.
  std::unique_ptr<ScratchFolder> folder;
  Library library;
  std::optional<WrapperFacts> wrapper;    // Nothing for a library without its source.
  std::vector<Declaration> declarations;  // In the order of their sources.
  KnownAnswers known_answers;
  // The same model, compiled for a few of its sizes. Their files are in this package's folder.
  std::vector<Package> variants;
  // A thread that has run the library keeps it mapped until that thread ends, as with torch 2.14.
  // The caches of Inductor's own products do not count: all libraries share one set for each
  // thread.
  bool stays_with_threads = false;

  // The model's file whose name has that end, such as ".kernel.cpp". Empty if there is none.
  std::string_view Source(std::string_view suffix) const;
};

// `model` picks one of several in an archive. An error gives the cause and the cure, and leaves
// naming the file to the caller.
absl::StatusOr<Package> OpenPackage(const std::filesystem::path& file, std::string_view model = "");

}  // namespace aotiserve
