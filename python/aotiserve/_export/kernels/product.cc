// Matrix products with packed weights. A task multiplies a block of rows by one tile's width of
// columns, whose weights stay in the core's cache meanwhile.
#include "tile.h"

namespace aotiserve::kernels::AOTISERVE_ISA {
namespace {

using enum Precision;

constexpr int64_t kBlockRows = 96;
constexpr int64_t kRotated = 128;
constexpr float kRotatedScale = 0.0883883476F;  // 1 / sqrt(kRotated)

void RoundToBFloat16(const float* x, int64_t features, float* to) {
  using Halves = uint16_t __attribute__((vector_size(2 * kLanes)));
  for (int64_t i = 0; i < features; i += kLanes) {
    const Floats values = Load(x + i, features - i);
    const Words bits = As<Words>(values);
    const Words nearest = (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
    const Words rounded = values == values ? nearest : 0x7fc0;  // NOLINT(misc-redundant-expression)
    const Halves halves = __builtin_convertvector(rounded, Halves);
    std::memcpy(to + i / 2, &halves, sizeof halves);
  }
}

// A level stands for `low + level * step`. Both are NaN if the row has a NaN or an infinity.
struct Levels {
  float low, step;
};

void StoreBytes(Ints levels, float* to) {
#ifdef __AVX512F__
  _mm_storeu_si128(reinterpret_cast<__m128i*>(to), _mm512_cvtepi32_epi8(As<__m512i>(levels)));
#else
  const auto all = As<__m256i>(levels);
  const __m128i halves =
      _mm_packs_epi32(_mm256_castsi256_si128(all), _mm256_extracti128_si256(all, 1));
  _mm_storel_epi64(reinterpret_cast<__m128i*>(to), _mm_packus_epi16(halves, halves));
#endif
}

// Hadamard's transform, in steps that each add and subtract features at one distance.
void Rotate(Floats (&block)[kRotated / kLanes]) {
  constexpr int kVectors = kRotated / kLanes;
#pragma GCC unroll 16
  for (Floats& x : block) {
    x = AddAndSubtract<4>(AddAndSubtract<2>(AddAndSubtract<1>(x * kRotatedScale)));
    if constexpr (kLanes > 8) x = AddAndSubtract<8>(x);
  }
#pragma GCC unroll 4
  for (int apart = 1; apart < kVectors; apart *= 2) {
#pragma GCC unroll 16
    for (int v = 0; v < kVectors; ++v) {
      if ((v & apart) != 0) continue;
      const Floats difference = block[v] - block[v + apart];
      block[v] += block[v + apart];
      block[v + apart] = difference;
    }
  }
}

Levels RoundToLevels(const Product& p, const float* x, float* smooth, float* to) {
  const int64_t features = p.features;
  const auto shrunk = [x, centre = p.centre, shrink = p.shrink](int64_t i, int64_t count) {
    return (Load(x + i, count) - Load(centre + i, count)) * Load(shrink + i, count);
  };
  Floats low = All(kInfinity);
  Floats high = -low;
  Floats poison = {};
  int64_t done = 0;
  const auto keep = [&](Floats values) {
    low = Min(low, values);
    high = Max(high, values);
    Store(smooth + done, values);
    done += kLanes;
  };
  while (done + kRotated <= features) {
    Floats block[kRotated / kLanes];
#pragma GCC unroll 16
    for (int v = 0; v < kRotated / kLanes; ++v) block[v] = shrunk(done + v * kLanes, kLanes);
    Rotate(block);
    poison += block[0] * 0;  // Each feature has had a part in it.
#pragma GCC unroll 16
    for (const Floats values : block) keep(values);
  }
  while (done < features) {
    const Floats values = shrunk(done, features - done);
    poison += values * 0;
    keep(values);
  }
  const float least = SumOf(poison) - MaxOf(-low);
  const float step = (MaxOf(high) - least) / 255 + 1e-30F;
  const float inverse = 1 / step;
  for (int64_t i = 0; i < features; i += kLanes) {
    const Floats levels = (Load(smooth + i) - least) * inverse + 0.5F;
    StoreBytes(__builtin_convertvector(levels, Ints), to + i / 4);
  }
  return {least, step};
}

// One thread's share of a product.
template <Precision kPrecision>
class Multiplier {
 public:
  static constexpr int64_t kPerWord = kPrecision == kInt8 ? 4 : kPrecision == kBFloat16 ? 2 : 1;

  // Rounded rows lie an odd number of cache lines apart, so that they do not evict each other.
  static int64_t RoundedStride(const Product& p) {
    return (DivideUp(p.features, kPerWord * kPanel) | 1) * kPanel;
  }
  static int64_t ScratchFloats(const Product& p) {
    return Least(p.rows, kBlockRows) * RoundedStride(p) + RoundUp(p.features, kPanel);
  }

  Multiplier(const Product& product, float* scratch) : p_(product), scratch_(scratch) {}

  void Run(int64_t thread, int64_t threads) {
    int64_t blocks = DivideUp(p_.rows, kBlockRows);
    if (blocks >= threads) blocks = RoundUp(blocks, threads);
    const int64_t across = DivideUp(panels_, kTilePanels);
    const Part tasks(blocks * p_.groups * across, threads, thread);
    for (int64_t task = tasks.first; task < tasks.first + tasks.count; ++task) {
      const Part rows(p_.rows, blocks, task / (p_.groups * across));
      RunTask(rows, task / across % p_.groups, task % across * kTilePanels);
    }
  }

 private:
  void RunTask(Part rows, int64_t group, int64_t panel) {
    alignas(64) float sums[kTileRows<kPrecision> * kTileColumns];
    const int64_t panels = Least(kTilePanels, panels_ - panel);
    const int64_t tiles = DivideUp(rows.count, kTileRows<kPrecision>);
    const float* const block =
        TakeRows(p_.x + group * p_.x_stride + rows.first * p_.features, rows);
    Tile tile = {.row_stride = kPrecision == kFloat32 ? p_.features : RoundedStride(p_),
                 .panels = static_cast<const float*>(p_.weights) +
                           (group * panels_ + panel) * words_ * kPanel,
                 .panel_stride = words_ * kPanel,
                 .words = words_,
                 .sums = sums,
                 .sums_stride = kTileColumns,
                 .ahead_step = Least(128, DivideUp(4 * kTileColumns, tiles))};
    // A short text's time goes to reading the weights, so its tiles fetch those of the next task.
    tile.ahead = reinterpret_cast<const char*>(tile.panels + panels * tile.panel_stride);
    for (int64_t t = 0; t < tiles; ++t, tile.ahead += words_ * tile.ahead_step) {
      const Part part(rows.count, tiles, t);
      tile.rows = block + part.first * tile.row_stride;
      Multiply<kPrecision>(tile, part.count, panels);
      float* const out = p_.out + (group * p_.rows + rows.first + part.first) * p_.columns;
      Finish(sums, part, group * panels_ * kPanel, panel * kPanel, out);
    }
  }

  // The block of rows at `x`, in this precision.
  const float* TakeRows(const float* x, Part rows) {
    if (kPrecision == kFloat32) return x;
    if (x == rounded_) return scratch_;
    rounded_ = x;
    const int64_t stride = RoundedStride(p_);
    for (int64_t r = 0; r < rows.count; ++r, x += p_.features) {
      if (kPrecision == kBFloat16) {
        RoundToBFloat16(x, p_.features, scratch_ + r * stride);
      } else {
        levels_[r] = RoundToLevels(p_, x, scratch_ + rows.count * stride, scratch_ + r * stride);
      }
    }
    return scratch_;
  }

  void Finish(const float* sums, Part rows, int64_t group_start, int64_t first, float* out) const {
    const int64_t columns = p_.columns;
    const bool gelu = p_.gelu;
    for (int64_t c = first; c < Least(columns, first + kTileColumns); c += kLanes, sums += kLanes) {
      const Floats bias = Load(p_.bias + group_start + c);
      const Floats scale = kPrecision == kInt8 ? Load(p_.scale + group_start + c) : Floats{};
      const Floats of_ones = kPrecision == kInt8 ? Load(p_.sums + group_start + c) : Floats{};
      for (int64_t r = 0; r < rows.count; ++r) {
        Floats y = Load(sums + r * kTileColumns);
        if (kPrecision == kInt8) {
          const auto [low, step] = levels_[rows.first + r];
          y = __builtin_convertvector(As<Ints>(y), Floats) * scale * step + of_ones * low;
        }
        y += bias;
        Store(out + r * columns + c, gelu ? Gelu(y) : y, columns - c);
      }
    }
  }

  const Product p_;
  float* const scratch_;
  const int64_t panels_ = DivideUp(p_.columns, kPanel);
  const int64_t words_ = DivideUp(p_.features, kPerWord);
  const float* rounded_ = nullptr;  // The rows that `scratch_` holds.
  Levels levels_[kBlockRows];
};

template <Precision kPrecision>
void RunIn(const Product& p) {
  const Scratch scratch(kPrecision == kFloat32 ? 0 : Multiplier<kPrecision>::ScratchFloats(p));
  const double work = static_cast<double>(p.groups * p.rows) * (p.features * p.columns);
#pragma omp parallel if (work > kWorthThreads)
  Multiplier<kPrecision>(p, scratch.OfThisThread())
      .Run(omp_get_thread_num(), omp_get_num_threads());
}

}  // namespace

void Run(const Product& product) {
  if (product.precision == kInt8) return RunIn<kInt8>(product);
  if (product.precision == kBFloat16) return RunIn<kBFloat16>(product);
  RunIn<kFloat32>(product);
}

}  // namespace aotiserve::kernels::AOTISERVE_ISA
