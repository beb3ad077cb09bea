// Attention in float32. A head's keys and values are packed as if they were weights. Then a few
// queries at a time get their scores, their softmax and their result, all in the core's cache.
#include "tile.h"

namespace aotiserve::kernels::AOTISERVE_ISA {
namespace {

constexpr Precision kFloat32 = Precision::kFloat32;
constexpr int64_t kRows = kTileRows<kFloat32>;
constexpr float kLog2E = 1.44269504F;

const float* At(const Heads& x, int64_t batch, int64_t head, int64_t token = 0) {
  return x.data + batch * x.batch + head * x.head + token * x.token;
}

// Where the lanes from `column` start, in a packed matrix of that many words.
float* LanesAt(float* packed, int64_t words, int64_t column) {
  return packed + column / kPanel * words * kPanel + column % kPanel;
}

// Each key becomes a column.
void PackKeys(const Attention& a, const float* keys, float* to) {
  const int64_t features = a.features;
  for (int64_t k = 0; k < RoundUp(a.keys, kPanel); k += kLanes) {
    for (int64_t f = 0; f < features; f += kLanes) {
      Floats square[kLanes];
#pragma GCC unroll 16
      for (int64_t i = 0; i < kLanes; ++i) {  // The last key fills up its panel.
        square[i] = Load(keys + Least(k + i, a.keys - 1) * a.key.token + f, features - f) * a.scale;
      }
      Transpose(square);
      float* const lanes = LanesAt(to, features, k) + f * kPanel;
#pragma GCC unroll 16
      for (int64_t i = 0; i < kLanes; ++i) {
        if (f + i < features) Store(lanes + i * kPanel, square[i]);
      }
    }
  }
}

void PackValues(const Attention& a, const float* values, float* to) {
  const int64_t keys = a.keys;
  const int64_t stride = a.value.token;
  for (int64_t f = 0; f < RoundUp(a.value_features, kPanel); f += kLanes) {
    float* const lanes = LanesAt(to, keys, f);
    const int64_t left = a.value_features - f;
    for (int64_t k = 0; k < keys; ++k) {
      Store(lanes + k * kPanel, left > 0 ? Load(values + k * stride + f, left) : Floats{});
    }
  }
}

// Turns the first `seen` scores into weights, and the rest up to `keys` into zeros. Returns what
// makes them add up to 1. As in torch, that is 0 if the mask hides every key.
float Softmax(float* scores, const float* mask, int64_t seen, int64_t keys) {
  Floats highest = All(-kInfinity);
  for (int64_t i = 0; i < keys; i += kLanes) {
    Floats x = Load(scores + i);
    if (mask != nullptr) x += Load(mask + i, keys - i);
    if (seen - i < kLanes) x = First(seen - i) ? x : -kInfinity;
    highest = Max(x, highest);
    Store(scores + i, x);
  }
  const float top = MaxOf(highest);
  const float offset = top == -kInfinity ? 0 : top;
  Floats total = {};
  for (int64_t i = 0; i < keys; i += kLanes) {
    const Floats weights = Exp2((Load(scores + i) - offset) * kLog2E);
    total += weights;
    Store(scores + i, weights);
  }
  const float sum = SumOf(total);
  return sum == 0 ? 0 : 1 / sum;
}

// One thread's share of the heads.
class Attender {
 public:
  static int64_t ScratchFloats(const Attention& a) {
    return RoundUp(a.keys, kPanel) * (a.features + RoundUp(a.value_features, kPanel) + kRows);
  }

  Attender(const Attention& attention, float* scratch) : a_(attention), keys_(scratch) {}

  void Run(int64_t thread, int64_t threads) {
    const int64_t tiles = DivideUp(a_.queries, kRows);
    const Part tasks(a_.batch * a_.heads * tiles, threads, thread);
    for (int64_t task = tasks.first, end = task + tasks.count; task < end;) {
      const int64_t batch = task / tiles / a_.heads;
      const int64_t head = task / tiles % a_.heads;
      const int64_t key_head = head / (a_.heads / a_.key_heads);
      PackKeys(a_, At(a_.key, batch, key_head), keys_);
      PackValues(a_, At(a_.value, batch, key_head), values_);
      for (int64_t tile = task % tiles; tile < tiles && task < end; ++tile, ++task) {
        Attend(batch, head, Part(a_.queries, tiles, tile));
      }
    }
  }

 private:
  void Attend(int64_t batch, int64_t head, Part queries) {
    const int64_t keys = a_.causal ? Least(a_.keys, queries.first + queries.count) : a_.keys;
    for (int64_t k = 0; k < keys; k += kTileColumns) {
      Multiply<kFloat32>(
          {At(a_.query, batch, head, queries.first), a_.query.token, keys_ + k * a_.features,
           a_.features * kPanel, a_.features, scores_ + k, padded_keys_},
          queries.count, DivideUp(keys - k, kPanel));
    }
    float shares[kRows];
    for (int64_t r = 0; r < queries.count; ++r) {
      const int64_t query = queries.first + r;
      const float* mask = a_.mask.data != nullptr ? At(a_.mask, batch, head, query) : nullptr;
      const int64_t seen = a_.causal ? Least(keys, query + 1) : keys;
      shares[r] = Softmax(scores_ + r * padded_keys_, mask, seen, keys);
    }
    const int64_t width = a_.value_features;
    float* const out = a_.out + ((batch * a_.queries + queries.first) * a_.heads + head) * width;
    alignas(64) float sums[kRows * kTileColumns];
    for (int64_t c = 0; c < width; c += kTileColumns) {
      Multiply<kFloat32>({scores_, padded_keys_, values_ + c * a_.keys, a_.keys * kPanel, keys,
                          sums, kTileColumns},
                         queries.count, DivideUp(width - c, kPanel));
      for (int64_t r = 0; r < queries.count; ++r) {
        for (int64_t i = 0; i < Least(kTileColumns, width - c); i += kLanes) {
          Store(out + r * a_.heads * width + c + i, Load(sums + r * kTileColumns + i) * shares[r],
                width - c - i);
        }
      }
    }
  }

  const Attention a_;
  const int64_t padded_keys_ = RoundUp(a_.keys, kPanel);
  float* const keys_;
  float* const values_ = keys_ + padded_keys_ * a_.features;
  float* const scores_ = values_ + padded_keys_ * RoundUp(a_.value_features, kPanel);
};

}  // namespace

void Run(const Attention& a) {
  const Scratch scratch(Attender::ScratchFloats(a));
  // Packing and the softmax count too, and outweigh a short text's products.
  const double work =
      static_cast<double>(a.batch * a.heads * a.queries) * (a.keys + 64) * a.features;
#pragma omp parallel if (work > kWorthThreads)
  Attender(a, scratch.OfThisThread()).Run(omp_get_thread_num(), omp_get_num_threads());
}

}  // namespace aotiserve::kernels::AOTISERVE_ISA
