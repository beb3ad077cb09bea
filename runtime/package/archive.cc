#include "runtime/package/archive.h"

#include <algorithm>
#include <cerrno>
#include <fstream>

#include <absl/status/status_macros.h>
#include <absl/strings/str_cat.h>
#include <zip.h>

#include "config/text.h"

namespace aotiserve {
namespace {

namespace fs = std::filesystem;

constexpr size_t kChunk = 256 << 10;

absl::Status Damaged(std::string_view detail) {
  return absl::DataLossError(
      absl::StrCat("the file is cut short or damaged (", detail, "); copy or download it again"));
}

bool Escapes(const fs::path& name) {
  return name.is_absolute() || std::ranges::count(name, fs::path("..")) > 0;
}

}  // namespace

absl::StatusOr<Archive> Archive::Open(const fs::path& file) {
  int code = 0;
  zip_t* opened = zip_open(file.c_str(), ZIP_RDONLY, &code);
  if (opened == nullptr) {
    zip_error_t error;
    zip_error_init_with_code(&error, code);
    absl::Status status = Damaged(zip_error_strerror(&error));
    zip_error_fini(&error);
    return status;
  }
  Archive archive;
  archive.zip_.reset(opened, zip_discard);

  const int64_t count = zip_get_num_entries(opened, 0);
  if (count > kMostEntries) {
    return Invalid("it has ", count, " entries, and the limit is ", kMostEntries,
                   "; package fewer models in it");
  }
  uint64_t total = 0;
  for (int64_t i = 0; i < count; ++i) {
    zip_stat_t stat;
    if (zip_stat_index(opened, i, 0, &stat) != 0) return Damaged(zip_strerror(opened));
    const std::string_view name = stat.name;
    if (Escapes(name)) {
      return Invalid("entry ", Quote(name),
                     " points outside the archive; torch writes no such name, so ",
                     "export the model again");
    }
    if (stat.size > kMostUnpackedBytes - total) {
      return Invalid("it unpacks to more than the limit of ", kMostUnpackedBytes >> 30,
                     " GiB; package fewer models in it");
    }
    total += stat.size;
    if (!name.ends_with('/')) archive.files_.push_back({std::string(name), stat.size, stat.index});
  }
  return archive;
}

absl::Status Archive::Stream(const Entry& entry,
                             absl::FunctionRef<void(std::string_view)> sink) const {
  const auto damaged = [&](std::string_view why) {
    return Damaged(absl::StrCat(Quote(fs::path(entry.name).filename().string()), ": ", why));
  };
  const std::unique_ptr<zip_file_t, int (*)(zip_file_t*)> file(
      zip_fopen_index(zip_.get(), entry.index, 0), zip_fclose);
  if (file == nullptr) return damaged(zip_strerror(zip_.get()));
  std::string chunk(std::min<uint64_t>(kChunk, entry.size + 1), '\0');
  // libzip compares the CRC in the read that finds the end.
  for (uint64_t left = entry.size;;) {
    const int64_t got = zip_fread(file.get(), chunk.data(), chunk.size());
    if (got < 0) return damaged(zip_file_strerror(file.get()));
    if (got == 0 && left == 0) return absl::OkStatus();
    if (got == 0 || std::cmp_greater(got, left)) return damaged("its size is not the listed one");
    sink(std::string_view(chunk).substr(0, got));
    left -= got;
  }
}

absl::Status Archive::Verify(const Entry& entry) const {
  return Stream(entry, [](std::string_view) {});
}

absl::StatusOr<std::string> Archive::Read(const Entry& entry) const {
  if (entry.size > kMostBytesInMemory) {
    return Invalid("entry ", Quote(entry.name), " is over the limit of ", kMostBytesInMemory >> 30,
                   " GiB");
  }
  std::string bytes;
  RETURN_IF_ERROR(Stream(entry, [&](std::string_view chunk) { bytes += chunk; }));
  return bytes;
}

absl::Status Archive::Extract(const Entry& entry, const fs::path& to) const {
  std::error_code reported_by_open;
  fs::create_directories(to.parent_path(), reported_by_open);
  std::ofstream file(to, std::ios::binary);
  RETURN_IF_ERROR(Stream(entry, [&](std::string_view chunk) { file << chunk; }));
  file.close();
  if (!file) {
    return absl::ErrnoToStatus(errno, "cannot unpack it; set TMPDIR to a folder with room");
  }
  return absl::OkStatus();
}

}  // namespace aotiserve
