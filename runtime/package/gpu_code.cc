#include "runtime/package/gpu_code.h"

#include <elf.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>

#include <absl/cleanup/cleanup.h>
#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>
#include <re2/re2.h>

namespace aotiserve {
namespace {

using std::string_view_literals::operator""sv;

constexpr std::string_view kFatbinMagic = "\x50\xed\x55\xba\x01\x00\x10\x00"sv;

// The bytes that `bytes` lacks count as zeros.
template <typename T>
T Read(std::string_view bytes, size_t offset = 0) {
  T value{};
  if (offset < bytes.size()) bytes.copy(reinterpret_cast<char*>(&value), sizeof(T), offset);
  return value;
}

size_t Find(std::string_view bytes, std::string_view magic, size_t from) {
  const void* found = memmem(bytes.data() + from, bytes.size() - from, magic.data(), magic.size());
  return found != nullptr ? static_cast<const char*>(found) - bytes.data() : bytes.size();
}

// A cubin is an ELF file. CUDA 13 moved the fields of its flags, and has a new ABI number for that.
GpuTargets ReadCubin(std::string_view bytes) {
  constexpr int kOlderAbi = 0x33;
  const auto header = Read<Elf64_Ehdr>(bytes);
  if (header.e_machine != EM_CUDA) return {};
  const bool older = header.e_ident[EI_OSABI] == kOlderAbi;
  const std::string name = absl::StrCat("sm_", header.e_flags >> (older ? 0 : 8) & 0xff);
  // Some releases say so only in their note of the assembler's options.
  const bool exact =
      (header.e_flags & (older ? 0x800 : 0x8)) != 0 ||
      absl::StrContains(bytes.substr(0, header.e_shoff), absl::StrCat("-arch ", name, "a"));
  return {exact ? name + "a" : name};
}

// A fatbin is a series of entries, each a header and then a cubin or PTX.
GpuTargets ReadFatbin(std::string_view entries) {
  struct Entry {
    uint16_t kind, version;
    uint32_t header_size;
    uint64_t payload_size;
    uint32_t unused[3], architecture;
    uint64_t name, flags;
  };
  constexpr int kPtx = 1;
  constexpr int kCubin = 2;
  GpuTargets targets;
  while (!entries.empty()) {
    const auto entry = Read<Entry>(entries);
    if (entry.header_size < sizeof(Entry)) break;
    const char* suffix = entry.flags & 0x100000 ? "a" : entry.flags & 0x200000 ? "f" : "";
    if (entry.kind == kPtx || entry.kind == kCubin) {
      targets.insert(
          absl::StrCat(entry.kind == kPtx ? "compute_" : "sm_", entry.architecture, suffix));
    }
    entries.remove_prefix(std::min<size_t>(entry.header_size, entries.size()));
    entries.remove_prefix(std::min(entry.payload_size, entries.size()));
  }
  return targets;
}

// "a" stands for one architecture alone, and "f" for the later ones of its generation too.
bool RunsOn(std::string_view target, int capability) {
  static const LazyRE2 kTarget = {R"((sm|compute)_(\d+)([af]?))"};
  std::string_view kind;
  int compiled = 0;
  std::string_view suffix;
  if (!RE2::FullMatch(target, *kTarget, &kind, &compiled, &suffix)) return false;
  if (suffix == "a") return capability == compiled;
  const bool crosses_generations = kind == "compute" && suffix.empty();
  return capability >= compiled && (crosses_generations || capability / 10 == compiled / 10);
}

}  // namespace

std::set<GpuTargets> FindGpuCode(std::string_view bytes) {
  std::set<GpuTargets> kernels;
  while (!bytes.empty()) {
    // The cubins inside a fatbin are alternatives, so only those before it count by themselves.
    const std::string_view before = bytes.substr(0, Find(bytes, kFatbinMagic, 0));
    for (size_t at = Find(before, ELFMAG, 0); at < before.size();) {
      const size_t next = Find(before, ELFMAG, at + 1);
      kernels.insert(ReadCubin(before.substr(at, next - at)));
      at = next;
    }
    bytes.remove_prefix(before.size());
    const auto size = Read<uint64_t>(bytes, kFatbinMagic.size());
    bytes.remove_prefix(std::min(kFatbinMagic.size() + sizeof(size), bytes.size()));
    kernels.insert(ReadFatbin(bytes.substr(0, size)));
    bytes.remove_prefix(std::min(size, bytes.size()));
  }
  kernels.erase(GpuTargets());
  return kernels;
}

std::set<GpuTargets> ReadGpuCode(const std::filesystem::path& file) {
  const int fd = open(file.c_str(), O_RDONLY | O_CLOEXEC);
  const auto size = static_cast<size_t>(lseek(fd, 0, SEEK_END));
  void* start = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, fd, 0);
  close(fd);
  if (start == MAP_FAILED) return {};
  const absl::Cleanup unmap = [&] { munmap(start, size); };
  return FindGpuCode({static_cast<const char*>(start), size});
}

absl::Status CheckGpu(const std::set<GpuTargets>& kernels, int capability) {
  const auto runs = [&](const std::string& target) { return RunsOn(target, capability); };
  for (const GpuTargets& targets : kernels) {
    if (std::ranges::any_of(targets, runs)) continue;
    return absl::FailedPreconditionError(absl::StrCat(
        "it was compiled for the GPU architecture ", absl::StrJoin(targets, " and "),
        ", but this GPU is sm_", capability, "; export it on the kind of GPU that serves it"));
  }
  return absl::OkStatus();
}

}  // namespace aotiserve
