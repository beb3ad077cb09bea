#include "tests/stand_in/machine.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <cstdlib>
#include <filesystem>
#include <format>
#include <map>

#include "tests/stand_in/device.h"

namespace stand_in {
namespace {

namespace fs = std::filesystem;

const char* Folder() { return std::getenv("STAND_IN_MACHINE"); }

// A process keeps its file locked, so the lock ends when the process does, however it ends.
fs::path OwnFile(int gpu) {
  return fs::path(Folder()) / std::format("{}.gpu{}", getpid(), settings().visible[gpu]);
}

}  // namespace

void PublishUse(int gpu, size_t bytes) {
  if (Folder() == nullptr) return;
  static auto* const kFiles = new std::map<int, int>;
  if (!kFiles->contains(gpu)) {
    (*kFiles)[gpu] = open(OwnFile(gpu).c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    flock(kFiles->at(gpu), LOCK_EX);
  }
  std::ignore = pwrite(kFiles->at(gpu), &bytes, sizeof(bytes), 0);
}

OtherProcesses OthersOn(int gpu) {
  OtherProcesses others;
  if (Folder() == nullptr) return others;
  const fs::path own = OwnFile(gpu);
  for (const fs::path& path : fs::directory_iterator(Folder())) {
    if (path == own || path.extension() != own.extension()) continue;
    const int file = open(path.c_str(), O_RDONLY | O_CLOEXEC);
    if (size_t bytes = 0; flock(file, LOCK_SH | LOCK_NB) != 0) {
      std::ignore = pread(file, &bytes, sizeof(bytes), 0);
      ++others.count;
      others.bytes += bytes;
    }
    close(file);
  }
  return others;
}

}  // namespace stand_in
