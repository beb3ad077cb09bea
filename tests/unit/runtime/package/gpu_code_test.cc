#include "runtime/package/gpu_code.h"

#include <elf.h>

#include "tests/unit/support.h"

namespace aotiserve {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

template <typename T>
std::string BytesOf(const T& value) {
  return {reinterpret_cast<const char*>(&value), sizeof(value)};
}

std::string Cubin(uint8_t abi, uint32_t flags) {
  return BytesOf(Elf64_Ehdr{
      .e_ident = {0x7f, 'E', 'L', 'F', 2, 1, 1, abi}, .e_machine = EM_CUDA, .e_flags = flags});
}

// Kind 1 is PTX, and kind 2 a cubin.
std::string Entry(uint32_t kind, uint32_t architecture, const std::string& payload) {
  const auto size = static_cast<uint32_t>(payload.size());
  return BytesOf(std::array<uint32_t, 16>{kind, 64, size, 0, 0, 0, 0, architecture}) + payload;
}

std::string Fatbin(const std::string& entries) {
  return BytesOf(std::array<uint64_t, 2>{0x00100001ba55ed50, entries.size()}) + entries;
}

std::vector<int> GpusFor(const GpuTargets& targets) {
  std::vector gpus = {75, 80, 86, 89, 90, 100, 103, 120};
  std::erase_if(gpus, [&](int gpu) { return !CheckGpu({targets}, gpu).ok(); });
  return gpus;
}

TEST(FindGpuCode, ReadsCubinsOfOlderAndNewerToolkits) {
  EXPECT_THAT(FindGpuCode(Cubin(0x33, 0x560556)), ElementsAre(GpuTargets{"sm_86"}));
  EXPECT_THAT(FindGpuCode(Cubin(0x33, 0x5a0d5a)), ElementsAre(GpuTargets{"sm_90a"}));
  EXPECT_THAT(FindGpuCode(Cubin(0x41, 0x6006402)), ElementsAre(GpuTargets{"sm_100"}));
  EXPECT_THAT(FindGpuCode(Cubin(0x41, 0x600640a)), ElementsAre(GpuTargets{"sm_100a"}));
}

TEST(FindGpuCode, TakesAFatbinsEntriesAsAlternatives) {
  const std::string fatbin = Fatbin(Entry(2, 80, Cubin(0x33, 80)) + Entry(1, 90, "text"));
  EXPECT_THAT(FindGpuCode("host code" + fatbin + "weights" + Cubin(0x33, 86)),
              ElementsAre(GpuTargets{"compute_90", "sm_80"}, GpuTargets{"sm_86"}));
}

TEST(FindGpuCode, FindsNothingInHeadersThatAreCutShort) {
  const std::string fatbin = Fatbin(Entry(1, 90, "text"));
  for (size_t size = 0; size <= 20; ++size) {
    EXPECT_THAT(FindGpuCode(fatbin.substr(0, size)), IsEmpty()) << size;
  }
}

TEST(CheckGpu, FollowsCudasRulesOfCompatibility) {
  EXPECT_THAT(GpusFor({"sm_86"}), ElementsAre(86, 89));
  EXPECT_THAT(GpusFor({"sm_100a"}), ElementsAre(100));
  EXPECT_THAT(GpusFor({"compute_90"}), ElementsAre(90, 100, 103, 120));
  EXPECT_THAT(GpusFor({"compute_90a"}), ElementsAre(90));
  EXPECT_THAT(GpusFor({"compute_100f"}), ElementsAre(100, 103));
  EXPECT_THAT(GpusFor({"sm_75", "sm_90a"}), ElementsAre(75, 90));
}

TEST(CheckGpu, NeedsEveryKernelToRun) {
  EXPECT_THAT(Outcome(CheckGpu({{"compute_80"}, {"sm_80", "sm_86"}}, 90)),
              HasSubstr("sm_80 and sm_86, but this GPU is sm_90"));
}

}  // namespace
}  // namespace aotiserve
