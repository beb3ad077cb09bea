// What a package calls for the operators of operators.py, under the names that Inductor gives them.
#include <cstdlib>
#include <initializer_list>
#include <stdexcept>
#include <string_view>

#include <torch/csrc/inductor/aoti_runtime/utils.h>

#include "kernels.h"

namespace aotiserve::kernels {
namespace {

using Handle = AtenTensorHandle;

// Torch's variable holds its own kernels to AVX2, and so it does ours.
bool HasAvx512(Precision precision) {
  static const char* const kAsked = std::getenv("ATEN_CPU_CAPABILITY");
  static const bool kAllowed = kAsked == nullptr || std::string_view(kAsked) == "avx512";
  if (!kAllowed || !__builtin_cpu_supports("avx512vl")) return false;
  if (precision == Precision::kInt8) return __builtin_cpu_supports("avx512vnni");
  return precision == Precision::kFloat32 || __builtin_cpu_supports("avx512bf16");
}

float* Data(Handle tensor) {
  void* data = nullptr;
  AOTI_TORCH_ERROR_CODE_CHECK(aoti_torch_get_data_ptr(tensor, &data));
  return static_cast<float*>(data);
}

const int64_t* Sizes(Handle tensor) {
  int64_t* sizes = nullptr;
  AOTI_TORCH_ERROR_CODE_CHECK(aoti_torch_get_sizes(tensor, &sizes));
  return sizes;
}

Heads HeadsOf(Handle tensor) {
  int64_t* strides = nullptr;
  AOTI_TORCH_ERROR_CODE_CHECK(aoti_torch_get_strides(tensor, &strides));
  if (strides[3] != 1 && Sizes(tensor)[3] > 1) throw std::logic_error("features are not dense");
  return {Data(tensor), strides[0], strides[1], strides[2]};
}

// Dense, and of four dims at most.
Handle NewFloats(std::initializer_list<int64_t> sizes) {
  int64_t strides[4];
  int64_t stride = 1;
  for (size_t i = sizes.size(); i-- > 0; stride *= sizes.begin()[i]) strides[i] = stride;
  Handle tensor = nullptr;
  AOTI_TORCH_ERROR_CODE_CHECK(aoti_torch_empty_strided(sizes.size(), sizes.begin(), strides,
                                                       aoti_torch_dtype_float32(),
                                                       aoti_torch_device_type_cpu(), 0, &tensor));
  return tensor;
}

AOTITorchError Multiply(Product p, Handle x, Handle weights, Handle bias, Handle* result) {
  const int64_t* sizes = Sizes(x);
  p.groups = Sizes(weights)[0];
  p.rows = sizes[1];
  p.features = sizes[2];
  p.x = Data(x);
  p.x_stride = sizes[0] == 1 ? 0 : p.rows * p.features;
  p.weights = Data(weights);
  p.bias = Data(bias);
  torch::aot_inductor::RAIIAtenTensorHandle out(NewFloats({p.groups, p.rows, p.columns}));
  p.out = Data(out);
  HasAvx512(p.precision) ? avx512::Run(p) : avx2::Run(p);
  *result = out.release();
  return AOTI_TORCH_SUCCESS;
}

}  // namespace

Scratch::Scratch(int64_t floats_each) : stride_((floats_each + kPanel - 1) / kPanel * kPanel) {
  if (floats_each == 0) return;
  const Handle tensor = NewFloats({omp_get_max_threads(), stride_});
  tensor_ = tensor;
  data_ = Data(tensor);
}

Scratch::~Scratch() {
  if (tensor_ != nullptr) aoti_torch_delete_tensor_object(static_cast<Handle>(tensor_));
}

float* Scratch::OfThisThread() const { return data_ + omp_get_thread_num() * stride_; }

extern "C" {

AOTITorchError aoti_torch_cpu_product_float32(Handle x, Handle weights, Handle bias,
                                              int64_t columns, int32_t gelu, Handle* result) {
  const Product p = {.precision = Precision::kFloat32, .columns = columns, .gelu = gelu != 0};
  return Multiply(p, x, weights, bias, result);
}

AOTITorchError aoti_torch_cpu_product_bfloat16(Handle x, Handle weights, Handle bias,
                                               int64_t columns, int32_t gelu, Handle* result) {
  const Product p = {.precision = Precision::kBFloat16, .columns = columns, .gelu = gelu != 0};
  return Multiply(p, x, weights, bias, result);
}

AOTITorchError aoti_torch_cpu_product_int8(Handle x, Handle weights, Handle bias, int64_t columns,
                                           int32_t gelu, Handle centre, Handle shrink, Handle scale,
                                           Handle sums, Handle* result) {
  const Product p = {.precision = Precision::kInt8,
                     .columns = columns,
                     .gelu = gelu != 0,
                     .centre = Data(centre),
                     .shrink = Data(shrink),
                     .scale = Data(scale),
                     .sums = Data(sums)};
  return Multiply(p, x, weights, bias, result);
}

AOTITorchError aoti_torch_cpu_attend(Handle query, Handle key, Handle value, const Handle* mask,
                                     double scale, int32_t causal, Handle* result) {
  const int64_t* queries = Sizes(query);
  const int64_t* values = Sizes(value);
  torch::aot_inductor::RAIIAtenTensorHandle out(
      NewFloats({queries[0], queries[2], queries[1], values[3]}));
  const Attention a = {.batch = queries[0],
                       .heads = queries[1],
                       .key_heads = values[1],
                       .queries = queries[2],
                       .keys = values[2],
                       .features = queries[3],
                       .value_features = values[3],
                       .query = HeadsOf(query),
                       .key = HeadsOf(key),
                       .value = HeadsOf(value),
                       .mask = mask != nullptr ? HeadsOf(*mask) : Heads{},
                       .scale = static_cast<float>(scale),
                       .causal = causal != 0,
                       .out = Data(out)};
  HasAvx512(Precision::kFloat32) ? avx512::Run(a) : avx2::Run(a);
  *result = out.release();
  return AOTI_TORCH_SUCCESS;
}

}  // extern "C"

}  // namespace aotiserve::kernels
