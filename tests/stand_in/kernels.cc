#include "tests/stand_in/kernels.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <cstdio>
#include <cstring>
#include <regex>
#include <tuple>
#include <utility>

namespace stand_in {
namespace {

// `kernel` with the values that `arguments` point to now.
template <typename... Parameters>
Work Bind(void (*kernel)(Stream&, Parameters...), void** arguments) {
  const auto values = [&]<size_t... kIndex>(std::index_sequence<kIndex...>) {
    return std::tuple(*static_cast<Parameters*>(arguments[kIndex])...);
  }(std::index_sequence_for<Parameters...>());
  return [=](Stream& stream) {
    std::apply([&](const auto&... value) { kernel(stream, value...); }, values);
  };
}

// These mirror what Inductor generates for tests/models/cuda.py.

void Sinh(Stream& stream, const float* x, float* y, int count) {
  std::transform(On(stream, x), On(stream, x) + count, On(stream, y), sinhf);
}

void AtanInPlace(Stream& stream, float* x, int count) {
  std::transform(On(stream, x), On(stream, x) + count, On(stream, x), atanf);
}

void Step(Stream& stream, const float* x, float* y) {
  *On(stream, y) = On(stream, x)[1] - On(stream, x)[0];
}

void LastTwo(Stream& stream, const float* x, float* y, int64_t length) {
  *On(stream, y) = On(stream, x)[length - 1] + On(stream, x)[length - 2];
}

void Tally(Stream& stream, const float* total, const float* x, float* y, float* new_total,
           int count) {
  for (int i = 0; i < count; ++i) {
    const float sum = On(stream, total)[i] + On(stream, x)[i];
    On(stream, new_total)[i] = sum;
    On(stream, y)[i] = std::cosh(sum);
  }
}

void CheckIndex(int64_t index, int size) {
  if (index >= 0 && index < size) return;
  std::fprintf(stderr,
               "kernel.py:1: unknown: block: [0,0,0], thread: [0,0,0] Assertion `index out of "
               "bounds: 0 <= tmp0 < %d` failed.\n",
               size);
  throw Failure{cudaErrorAssert};
}

void Journal(Stream& stream, const int64_t* runs, float* pages, int64_t* new_runs, int count) {
  for (int i = 0; i < count; ++i) {
    const int64_t run = On(stream, runs)[i];
    CheckIndex(run, 8);
    On(stream, pages)[i] = static_cast<float>(run);
    On(stream, new_runs)[i] = run + 1;
  }
}

void Table(Stream& stream, const int64_t* ids, const float* table, float* y, int count) {
  constexpr int kWidth = 4;
  for (int64_t i = 0; i < count / kWidth; ++i) {
    const int64_t id = On(stream, ids)[i];
    CheckIndex(id, 100);
    std::copy_n(On(stream, table) + id * kWidth, kWidth, On(stream, y) + i * kWidth);
  }
}

// What torch passes to the kernel that copies between layouts. The fastest axis comes first, and
// the target comes before the source.
struct StridedCopy {
  static constexpr size_t kMostAxes = 25;
  struct Size {
    uint32_t value, magic, shift;
  };

  int rank;
  std::array<Size, kMostAxes> sizes;
  std::array<std::array<uint32_t, 2>, kMostAxes> byte_strides;
  std::array<std::byte*, 2> data;
};

// NOLINTNEXTLINE(performance-unnecessary-value-param): Bind copies what the signature names.
void CopyToDense(Stream& stream, int count, StridedCopy copy) {
  std::byte* to = On(stream, copy.data[0]);
  const std::byte* from = On(stream, copy.data[1]);
  for (int i = 0; i < count; ++i) {
    std::array<size_t, 2> offsets{};
    for (uint32_t axis = 0, rest = i; std::cmp_less(axis, copy.rank); ++axis) {
      const size_t position = rest % copy.sizes[axis].value;
      for (const int side : {0, 1}) offsets[side] += position * copy.byte_strides[axis][side];
      rest /= copy.sizes[axis].value;
    }
    std::memcpy(to + offsets[0], from + offsets[1], copy.byte_strides[0][0]);
  }
}

using Binder = Work (*)(void**);

template <auto kKernel>
Work BindTo(void** arguments) {
  return Bind(kKernel, arguments);
}

// Null for a kernel that is not written by hand.
Binder Identify(std::string_view name) {
  const std::array<std::pair<const char*, Binder>, 8> kernels = {{
      {"^triton_poi_fused_(.*copy.*_)?sinh_[01]$", BindTo<Sinh>},
      {"^triton_poi_fused_(_unsafe_view_)?atan_0$", BindTo<AtanInPlace>},
      {"^triton_poi_fused_select_sub_(t_)?0$", BindTo<Step>},
      {"^triton_poi_fused_add_select_0$", BindTo<LastTwo>},
      {"^triton_poi_fused_add_index_0$", BindTo<Journal>},
      {"^triton_poi_fused_add_cosh_0$", BindTo<Tally>},
      {"^triton_poi_fused_embedding_0$", BindTo<Table>},
      {"18elementwise_kernel.*impl_nocast.*direct_copy_kernel", BindTo<CopyToDense>},
  }};
  for (const auto& [pattern, binder] : kernels) {
    if (std::regex_search(name.begin(), name.end(), std::regex(pattern))) return binder;
  }
  Record("skipped_kernel", name);
  return nullptr;
}

}  // namespace

void Skip(Stream& stream) { stream.skipped_kernel = true; }

cudaError_t Launch(Work work, cudaStream_t stream) {
  return Call([&](Device& device) {
    Stream& on = device.Find(stream);
    if (on.gpu != thread_state().gpu) throw Failure{cudaErrorInvalidResourceHandle};
    device.Enqueue(on, [work = std::move(work)](Stream& running) {
      if (settings().runs_kernels && !running.skipped_kernel) work(running);
    });
  });
}

cudaError_t Launch(std::string_view name, void** arguments, cudaStream_t stream) {
  const std::lock_guard lock(Device::mutex());
  static auto* const kKnown = new std::map<std::string_view, Binder>;
  if (!kKnown->contains(name)) kKnown->emplace(name, Identify(name));
  const Binder binder = settings().runs_kernels ? kKnown->at(name) : nullptr;
  return Launch(binder != nullptr ? binder(arguments) : Skip, stream);
}

}  // namespace stand_in
