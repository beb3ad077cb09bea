// The calls of cuBLAS and cuDNN that must do more than succeed. Products of float32 matrices are
// computed, and other work is skipped.
#include <cublasLt.h>
#include <cublas_v2.h>

#include <cstdint>
#include <cstring>

#include "tests/stand_in/device.h"
#include "tests/stand_in/kernels.h"

namespace stand_in {
namespace {

struct Handle {
  cudaStream_t stream = nullptr;
};

cudaStream_t& StreamOf(void* handle) { return static_cast<Handle*>(handle)->stream; }

cublasStatus_t AsStatus(cudaError_t error) {
  return error == cudaSuccess ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_EXECUTION_FAILED;
}

// Column-major, as cuBLAS has it.
struct Matrix {
  const float* data;
  int64_t stride;
  bool transposed = false;

  float& At(int64_t row, int64_t column) const {
    return const_cast<float*>(data)[transposed ? row * stride + column : column * stride + row];
  }
};

// result = alpha * a * b + beta * addend + bias
struct Product {
  int64_t rows, columns, depth;
  float alpha, beta;
  Matrix a, b, addend, result;
  const float* bias = nullptr;

  void operator()(Stream& stream) const {
    Product on = *this;
    for (Matrix* matrix : {&on.a, &on.b, &on.addend, &on.result}) {
      matrix->data = On(stream, matrix->data);
    }
    static const Stream* const kFirstStream = &stream;
    const bool is_wrong = settings().fault == "products" ||
                          (settings().fault == "later_streams" && &stream != kFirstStream);
    if (bias != nullptr) on.bias = On(stream, bias);
    for (int64_t column = 0; column < columns; ++column) {
      for (int64_t row = 0; row < rows; ++row) {
        float sum = is_wrong && row == 0 ? 0.5F : 0;
        for (int64_t i = 0; i < depth; ++i) sum += on.a.At(row, i) * on.b.At(i, column);
        on.result.At(row, column) = alpha * sum +
                                    (beta != 0 ? beta * on.addend.At(row, column) : 0) +
                                    (bias != nullptr ? on.bias[row] : 0);
      }
    }
  }
};

// What cuBLASLt's descriptors point to here.
struct Layout {
  cudaDataType type;
  int64_t rows, columns, stride;
};

struct Options {
  int32_t transpose_a = 0;
  int32_t transpose_b = 0;
  const float* bias = nullptr;
};

// cudnnConvolutionFwdAlgoPerf_t, whose zeros mean a first algorithm that works.
struct Algorithm {
  int32_t fields[12];
};

}  // namespace

// NOLINTBEGIN(readability-identifier-naming)
extern "C" {

cublasStatus_t cublasCreate(cublasHandle_t* handle) {
  Record("create_handle", "cuBLAS");
  *handle = reinterpret_cast<cublasHandle_t>(new Handle);
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetStream(cublasHandle_t handle, cudaStream_t stream) {
  StreamOf(handle) = stream;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSgemm(cublasHandle_t handle, cublasOperation_t transpose_a,
                           cublasOperation_t transpose_b, int m, int n, int k, const float* alpha,
                           const float* a, int a_stride, const float* b, int b_stride,
                           const float* beta, float* c, int c_stride) {
  const Product product = {m,
                           n,
                           k,
                           *alpha,
                           *beta,
                           {a, a_stride, transpose_a != CUBLAS_OP_N},
                           {b, b_stride, transpose_b != CUBLAS_OP_N},
                           {c, c_stride},
                           {c, c_stride}};
  return AsStatus(Launch(product, StreamOf(handle)));
}

cublasStatus_t cublasGemmEx(cublasHandle_t handle, cublasOperation_t transpose_a,
                            cublasOperation_t transpose_b, int m, int n, int k, const void* alpha,
                            const void* a, cudaDataType type, int a_stride, const void* b,
                            cudaDataType, int b_stride, const void* beta, void* c, cudaDataType,
                            int c_stride, cublasComputeType_t, cublasGemmAlgo_t) {
  if (type != CUDA_R_32F) return AsStatus(Launch(Skip, StreamOf(handle)));
  const auto floats = [](const void* data) { return static_cast<const float*>(data); };
  return cublasSgemm(handle, transpose_a, transpose_b, m, n, k, floats(alpha), floats(a), a_stride,
                     floats(b), b_stride, floats(beta), static_cast<float*>(c), c_stride);
}

size_t cublasLtGetVersion() { return 130000; }

cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t* layout, cudaDataType type,
                                          uint64_t rows, uint64_t columns, int64_t stride) {
  *layout = reinterpret_cast<cublasLtMatrixLayout_t>(
      new Layout{type, static_cast<int64_t>(rows), static_cast<int64_t>(columns), stride});
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatrixLayoutDestroy(cublasLtMatrixLayout_t layout) {
  delete reinterpret_cast<Layout*>(layout);
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t* options, cublasComputeType_t,
                                        cudaDataType_t) {
  *options = reinterpret_cast<cublasLtMatmulDesc_t>(new Options);
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulDescDestroy(cublasLtMatmulDesc_t options) {
  delete reinterpret_cast<Options*>(options);
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t handle,
                                              cublasLtMatmulDescAttributes_t attribute,
                                              const void* value, size_t size) {
  auto& options = *reinterpret_cast<Options*>(handle);
  if (attribute == CUBLASLT_MATMUL_DESC_TRANSA) std::memcpy(&options.transpose_a, value, size);
  if (attribute == CUBLASLT_MATMUL_DESC_TRANSB) std::memcpy(&options.transpose_b, value, size);
  if (attribute == CUBLASLT_MATMUL_DESC_BIAS_POINTER) {
    options.bias = *static_cast<const float* const*>(value);
  }
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t, cublasLtMatmulDesc_t,
                                              cublasLtMatrixLayout_t, cublasLtMatrixLayout_t,
                                              cublasLtMatrixLayout_t, cublasLtMatrixLayout_t,
                                              cublasLtMatmulPreference_t, int,
                                              cublasLtMatmulHeuristicResult_t* found, int* count) {
  *found = {};
  *count = 1;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t, cublasLtMatmulDesc_t handle, const void* alpha,
                              const void* a, cublasLtMatrixLayout_t a_layout, const void* b,
                              cublasLtMatrixLayout_t b_layout, const void* beta, const void* c,
                              cublasLtMatrixLayout_t c_layout, void* d,
                              cublasLtMatrixLayout_t d_layout, const cublasLtMatmulAlgo_t*, void*,
                              size_t, cudaStream_t stream) {
  const auto& options = *reinterpret_cast<Options*>(handle);
  const auto& left = *reinterpret_cast<Layout*>(a_layout);
  const auto& result = *reinterpret_cast<Layout*>(d_layout);
  if (left.type != CUDA_R_32F) return AsStatus(Launch(Skip, stream));
  const auto matrix = [](const void* data, cublasLtMatrixLayout_t layout, int32_t transpose = 0) {
    return Matrix{static_cast<const float*>(data), reinterpret_cast<Layout*>(layout)->stride,
                  transpose != 0};
  };
  const Product product = {result.rows,
                           result.columns,
                           options.transpose_a != 0 ? left.rows : left.columns,
                           *static_cast<const float*>(alpha),
                           *static_cast<const float*>(beta),
                           matrix(a, a_layout, options.transpose_a),
                           matrix(b, b_layout, options.transpose_b),
                           matrix(c, c_layout),
                           matrix(d, d_layout),
                           options.bias};
  return AsStatus(Launch(product, stream));
}

// Torch is told to use cuDNN's older API, which needs only these answers.

int cudnnCreate(void** handle) {
  Record("create_handle", "cuDNN");
  *handle = new Handle;
  return 0;
}

int cudnnSetStream(void* handle, cudaStream_t stream) {
  StreamOf(handle) = stream;
  return 0;
}

int cudnnGetConvolutionForwardAlgorithm_v7(void*, void*, void*, void*, void*, int, int* count,
                                           Algorithm* found) {
  *found = {};
  *count = 1;
  return 0;
}

int cudnnGetConvolutionForwardWorkspaceSize(void*, void*, void*, void*, void*, int, size_t* size) {
  *size = 0;
  return 0;
}

int cudnnConvolutionForward(void* handle) { return Launch(Skip, StreamOf(handle)); }

}  // extern "C"
// NOLINTEND(readability-identifier-naming)

}  // namespace stand_in
