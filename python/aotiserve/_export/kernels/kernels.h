// The kernels that the export helper links into a package for the CPU. Each is compiled once for
// AVX2 and once for AVX-512, and operators.cc chooses as the package runs. Both read the same
// weights. They use the threads of OpenMP, and keep no state.
#pragma once

#include <cstdint>

// From <omp.h>, which clang-tidy cannot read in GCC's form.
extern "C" {
int omp_get_max_threads();
int omp_get_num_threads();
int omp_get_thread_num();
}

namespace aotiserve::kernels {

// A matrix of weights is stored in panels of this many columns, as [panel][word][column]. A word
// has 4 bytes: one float32, or two bfloat16 or four int8 for neighbouring features.
inline constexpr int64_t kPanel = 16;

enum class Precision : uint8_t { kFloat32, kBFloat16, kInt8 };

// out[g] = x[g] @ weights[g] + bias[g], for each of `groups`. Matrices are dense, and what has one
// value for each column is padded to whole panels.
struct Product {
  Precision precision;
  int64_t groups, rows, features, columns;
  const float* x;
  int64_t x_stride;  // Between groups. With 0 they share one input.
  const void* weights;
  const float* bias;
  bool gelu;  // Applied to the result.
  float* out;

  // For int8. A row becomes (x - centre) * shrink, is rotated as in operators.py, and is rounded to
  // levels from 0 to 255 over its own range.
  const float* centre;
  const float* shrink;
  const float* scale;  // Of each column's weights.
  const float* sums;   // Of each column's scaled weights.
};

// A tensor of [batch][head][token][feature], whose features are dense.
struct Heads {
  const float* data;
  int64_t batch, head, token;  // Strides.
};

// softmax(query @ key.T * scale + mask) @ value. Each key's head may serve several of the query's.
struct Attention {
  int64_t batch, heads, key_heads, queries, keys, features, value_features;
  Heads query, key, value;
  Heads mask;  // With a key for each feature. Its data may be null.
  float scale;
  bool causal;
  float* out;  // Dense, as [batch][token][head][feature].
};

// Working memory for each thread that a parallel region may have. It is taken before the region,
// which no exception may leave.
class Scratch {
 public:
  explicit Scratch(int64_t floats_each);
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;
  ~Scratch();

  float* OfThisThread() const;

 private:
  void* tensor_ = nullptr;
  float* data_ = nullptr;
  int64_t stride_;
};

namespace avx2 {
void Run(const Product& product);
void Run(const Attention& attention);
}  // namespace avx2

namespace avx512 {
void Run(const Product& product);  // Bfloat16 needs AVX512-BF16, and int8 needs VNNI.
void Run(const Attention& attention);
}  // namespace avx512

}  // namespace aotiserve::kernels
