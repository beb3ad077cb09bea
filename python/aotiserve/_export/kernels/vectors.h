// Vectors of the widest kind that this file is compiled for. Each kind has its own namespace, so
// that the linker never takes one's code for the other's.
#pragma once

#include <immintrin.h>

#include <cstdint>
#include <cstring>

#ifdef __AVX512F__
#define AOTISERVE_ISA avx512
#else
#define AOTISERVE_ISA avx2
#endif

namespace aotiserve::kernels::AOTISERVE_ISA {

#ifdef __AVX512F__
inline constexpr int64_t kLanes = 16;
#else
inline constexpr int64_t kLanes = 8;
#endif

using Floats = float __attribute__((vector_size(4 * kLanes)));
using Ints = int32_t __attribute__((vector_size(4 * kLanes)));
using Words = uint32_t __attribute__((vector_size(4 * kLanes)));

inline constexpr float kInfinity = __builtin_inff();

inline int64_t Least(int64_t a, int64_t b) { return a < b ? a : b; }
inline int64_t DivideUp(int64_t a, int64_t b) { return (a + b - 1) / b; }
inline int64_t RoundUp(int64_t a, int64_t b) { return DivideUp(a, b) * b; }

template <typename To>
To As(auto vector) {
  return reinterpret_cast<To>(vector);
}

inline Floats All(float value) { return value - Floats{}; }

inline Floats Load(const float* from) {
  Floats vector;
  std::memcpy(&vector, from, sizeof vector);
  return vector;
}

inline void Store(float* to, Floats vector) { std::memcpy(to, &vector, sizeof vector); }

inline Ints LaneNumbers() {
  Ints lanes;
  for (int i = 0; i < kLanes; ++i) lanes[i] = i;
  return lanes;
}

// True in the first `count` lanes.
inline Ints First(int64_t count) {
  return LaneNumbers() < static_cast<int32_t>(Least(count, kLanes));
}

// Max and Min give `b` if either is NaN. Load and Store touch only the first `count` floats, which
// must be over 0.
#ifdef __AVX512F__
inline Floats Max(Floats a, Floats b) { return _mm512_max_ps(a, b); }
inline Floats Min(Floats a, Floats b) { return _mm512_min_ps(a, b); }
inline float MaxOf(Floats a) { return _mm512_reduce_max_ps(a); }
inline float SumOf(Floats a) { return _mm512_reduce_add_ps(a); }
inline Floats Pick(Floats a, Ints lanes) { return _mm512_permutexvar_ps(As<__m512i>(lanes), a); }
inline void Interleave(Floats a, Floats b, Floats* to) {
  constexpr Ints kLow = {0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23};
  to[0] = _mm512_permutex2var_ps(a, As<__m512i>(kLow), b);
  to[1] = _mm512_permutex2var_ps(a, As<__m512i>(kLow + 8), b);
}
inline Floats Load(const float* from, int64_t count) {
  return count >= kLanes ? Load(from) : Floats(_mm512_maskz_loadu_ps((1 << count) - 1, from));
}
inline void Store(float* to, Floats vector, int64_t count) {
  count >= kLanes ? Store(to, vector) : _mm512_mask_storeu_ps(to, (1 << count) - 1, vector);
}
#else
inline Floats Max(Floats a, Floats b) { return _mm256_max_ps(a, b); }
inline Floats Min(Floats a, Floats b) { return _mm256_min_ps(a, b); }
inline Floats Pick(Floats a, Ints lanes) { return _mm256_permutevar8x32_ps(a, As<__m256i>(lanes)); }
inline float Fold(Floats a, auto join) {
  a = join(a, _mm256_permute2f128_ps(a, a, 1));
  a = join(a, _mm256_permute_ps(a, 0b01001110));
  return join(a, _mm256_permute_ps(a, 0b10110001))[0];
}
inline float MaxOf(Floats a) { return Fold(a, Max); }
inline void Interleave(Floats a, Floats b, Floats* to) {
  to[0] = _mm256_permute2f128_ps(_mm256_unpacklo_ps(a, b), _mm256_unpackhi_ps(a, b), 0x20);
  to[1] = _mm256_permute2f128_ps(_mm256_unpacklo_ps(a, b), _mm256_unpackhi_ps(a, b), 0x31);
}
inline float SumOf(Floats a) {
  return Fold(a, [](Floats x, Floats y) { return x + y; });
}
inline Floats Load(const float* from, int64_t count) {
  return count >= kLanes ? Load(from) : Floats(_mm256_maskload_ps(from, As<__m256i>(First(count))));
}
inline void Store(float* to, Floats vector, int64_t count) {
  count >= kLanes ? Store(to, vector) : _mm256_maskstore_ps(to, As<__m256i>(First(count)), vector);
}
#endif

// Of each two lanes that are this far apart, the first gets their sum and the second the
// difference.
template <int kApart>
Floats AddAndSubtract(Floats a) {
  return Pick(a, LaneNumbers() ^ kApart) + a * ((LaneNumbers() & kApart) != 0 ? All(-1) : All(1));
}

inline void Transpose(Floats (&square)[kLanes]) {
#pragma GCC unroll 4
  for (int done = 1; done < kLanes; done *= 2) {
    Floats mixed[kLanes];
#pragma GCC unroll 8
    for (int64_t i = 0; i < kLanes / 2; ++i) {
      Interleave(square[i], square[i + kLanes / 2], mixed + 2 * i);
    }
#pragma GCC unroll 16
    for (int i = 0; i < kLanes; ++i) square[i] = mixed[i];
  }
}

// The coefficients start with the constant one.
inline Floats Polynomial(Floats x, float first, auto... rest) {
  if constexpr (sizeof...(rest) == 0) {
    return All(first);
  } else {
    return Polynomial(x, rest...) * x + first;
  }
}

// 2 to the power of `x`, which is at most 0, to within 2e-7 of itself. It is 0 from -127 down.
inline Floats Exp2(Floats x) {
  constexpr float kRounder = 0x1.8p23F + 127;  // A sum with it ends in the bits of an exponent.
  x = Max(All(-127), x);
  const Floats whole = x + kRounder;
  return As<Floats>(As<Words>(whole) << 23) * Polynomial(x - (whole - kRounder), 1.0F, 0.693146978F,
                                                         0.24022242F, 0.0555073376F, 0.00967151798F,
                                                         0.00132647423F);
}

// x times the normal distribution's share below x. The logarithm of its tail is close to a
// polynomial, whose error here is under 1e-7.
inline Floats Gelu(Floats x) {
  const Floats size = Min(All(6), As<Floats>(As<Words>(x) & 0x7fffffff));
  const Floats tail =
      Exp2(Polynomial(size, -1.0F, -1.15111166F, -0.45913626F, -0.0527529396F, 0.00747755097F,
                      -0.000479468176F, -3.61832785e-5F, 6.46727538e-6F));
  return Max(Floats{}, x) - size * tail;
}

}  // namespace aotiserve::kernels::AOTISERVE_ISA
