#include "runtime/executor/python/interpreter.h"

#include <cstdlib>

#include <absl/strings/str_cat.h>
#include <absl/strings/string_view.h>

#include "config/text.h"

namespace aotiserve {

namespace fs = std::filesystem;

std::string ChoosePython(const ServerConfig& server) {
  if (!server.python.empty()) return server.python;
  std::string named(absl::NullSafeStringView(std::getenv("AOTISERVE_PYTHON")));
  if (!named.empty()) return named;
  std::error_code none;
  const fs::path folder = fs::read_symlink("/proc/self/exe", none).parent_path();
  const fs::path of_the_build = fs::read_symlink(folder / "python", none);
  return none ? "python3" : of_the_build;
}

std::vector<std::string> PythonEnvironment(std::vector<std::string> variables) {
  // A launcher has added the server's torch to the path, and Python may import another.
  if (const char* original = std::getenv("AOTISERVE_USER_LIBRARY_PATH")) {
    variables.push_back(absl::StrCat("LD_LIBRARY_PATH=", original));
  }
  return variables;
}

std::string NamePython(const std::string& python) {
  return absl::StrCat(" (Python is ", Quote(python), "; --python chooses another)");
}

}  // namespace aotiserve
