// Multiplies a few rows by a few panels, with all the sums in registers.
#pragma once

#include "kernels.h"
#include "vectors.h"

namespace aotiserve::kernels::AOTISERVE_ISA {

// The most that a tile holds. A vector of any words is typed as Floats, and so are int8's sums.
inline constexpr int64_t kTilePanels = kLanes == 16 ? 4 : 1;
inline constexpr int64_t kTileColumns = kTilePanels * kPanel;
template <Precision kPrecision>
inline constexpr int64_t kTileRows =
    kLanes == 8 && kPrecision != Precision::kFloat32 ? 4 : 6;  // NOLINT(google-readability-casting)

// Strides are in words.
struct Tile {
  const float* rows;
  int64_t row_stride;
  const float* panels;
  int64_t panel_stride;
  int64_t words;
  float* sums;
  int64_t sums_stride;
  // Weights that a later tile needs. This one fetches `ahead_step` bytes of them for each word.
  const char* ahead = nullptr;
  int64_t ahead_step = 0;
};

// GCC's own forms of the two instructions copy each sum to another register and back.
template <Precision kPrecision>
Floats AddProducts(Floats sum, Floats x, Floats weights) {
  if constexpr (kPrecision == Precision::kFloat32) {
    sum += x * weights;
#ifdef __AVX512F__
  } else if constexpr (kPrecision == Precision::kBFloat16) {  // NOLINT(bugprone-branch-clone)
    asm("vdpbf16ps %2, %1, %0" : "+v"(sum) : "v"(x), "v"(weights));
  } else {
    asm("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(x), "v"(weights));
#else
  } else if constexpr (kPrecision == Precision::kBFloat16) {
    sum += As<Floats>(As<Words>(x) << 16) * As<Floats>(As<Words>(weights) << 16);
    sum += As<Floats>(As<Words>(x) & 0xffff0000) * As<Floats>(As<Words>(weights) & 0xffff0000);
  } else {
    const __m256i pairs = _mm256_maddubs_epi16(As<__m256i>(x), As<__m256i>(weights));
    asm("vpaddd %1, %0, %0" : "+x"(sum) : "x"(_mm256_madd_epi16(pairs, _mm256_set1_epi16(1))));
#endif
  }
  return sum;
}

template <Precision kPrecision, int kRows, int kPanels>
[[gnu::noinline]] void MultiplyFixed(const Tile& tile) {
  constexpr int kVectors = kPanels * kPanel / kLanes;
  Floats sums[kRows][kVectors] = {};
  const float* panels = tile.panels;
  const char* ahead = tile.ahead;
  for (const float *x = tile.rows, *end = x + tile.words; x < end; ++x, panels += kPanel) {
    Floats weights[kVectors];
#pragma GCC unroll 4
    for (int v = 0; v < kVectors; ++v) {
      weights[v] = Load(panels + v * kLanes / kPanel * tile.panel_stride + v * kLanes % kPanel);
    }
    __builtin_prefetch(ahead, 0, 2);
    if (kPanels > 2) __builtin_prefetch(ahead + tile.ahead_step / 2, 0, 2);
    ahead += tile.ahead_step;
#pragma GCC unroll 6
    for (int r = 0; r < kRows; ++r) {
      uint32_t word = 0;
      std::memcpy(&word, x + r * tile.row_stride, sizeof word);
#pragma GCC unroll 4
      for (int v = 0; v < kVectors; ++v) {
        sums[r][v] = AddProducts<kPrecision>(sums[r][v], As<Floats>(word | Words{}), weights[v]);
      }
    }
  }
  float* const to = tile.sums;
  const int64_t stride = tile.sums_stride;
#pragma GCC unroll 6
  for (int r = 0; r < kRows; ++r) {
#pragma GCC unroll 4
    for (int v = 0; v < kVectors; ++v) Store(to + r * stride + v * kLanes, sums[r][v]);
  }
}

// Writes whole panels of sums. A row's are the same whatever other rows the tile has.
template <Precision kPrecision, int kRows = kTileRows<kPrecision>, int kPanels = kTilePanels>
void Multiply(const Tile& tile, int64_t rows, int64_t panels) {
  if constexpr (kRows > 1) {
    if (rows < kRows) return Multiply<kPrecision, kRows - 1, kPanels>(tile, rows, panels);
  }
  if constexpr (kPanels > 1) {
    if (panels < kPanels) return Multiply<kPrecision, kRows, kPanels - 1>(tile, rows, panels);
  }
  MultiplyFixed<kPrecision, kRows, kPanels>(tile);
}

// One of `parts` nearly equal parts of the numbers below `total`.
struct Part {
  Part(int64_t total, int64_t parts, int64_t index)
      : first(total * index / parts), count(total * (index + 1) / parts - first) {}

  int64_t first, count;
};

// With fewer multiplications than this, waking other threads costs more than they save.
inline constexpr double kWorthThreads = 1e5;

}  // namespace aotiserve::kernels::AOTISERVE_ISA
