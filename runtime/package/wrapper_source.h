// Reads facts out of the C++ source that AOTInductor generates and ships in every package.
#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/package/reductions.h"
#include "runtime/tensor/dtype.h"

namespace aotiserve {

struct CompiledAxis {
  std::optional<int64_t> size;  // If it is static.
  std::optional<int64_t> min;   // As compiled, where 2 stands for 1.
  std::optional<int64_t> max;
  std::optional<int64_t> stride;  // If it is static.
  // C++ expressions over symbols, such as "4L*s7". From torch 2.13, for inputs that are used.
  std::string size_formula;
  std::string stride_formula;
};

struct CompiledInput {
  int argument = 0;   // The N of argN_1: the leaf's index plus an unknown offset.
  std::string dtype;  // Torch's name. Empty if the input is no tensor.
  std::vector<CompiledAxis> axes;
  bool used = false;
  bool on_cpu = false;  // A CUDA model may take some inputs there.
};

// `int64_t symbol = formula;`
struct SymbolDefinition {
  std::string symbol;
  std::string formula;
  std::string axis;  // "argN_1_size_K", if the formula reads axis K of an input.
};

struct WrapperFacts {
  std::string in_spec;
  std::string out_spec;
  std::vector<CompiledInput> inputs;
  std::vector<SymbolDefinition> definitions;
  bool needs_weights = false;    // It has constants, and the library does not hold them.
  std::string mutated_constant;  // A buffer that a CPU kernel writes to, if any.
  bool random = false;
  bool data_dependent = false;             // Some size depends on the values in a tensor.
  bool reads_values = false;               // A loop or a branch may, and so a run's time.
  bool convolves = false;                  // The choice of convolution kernel narrows bounds.
  bool checks_index = false;               // A bad value can kill the process that runs it.
  bool quantizes = false;                  // It rounds activations to 8 bits.
  bool multiplies_bfloat16 = false;        // It calls on torch for such a product, on the CPU.
  DType coarsest_float = DType::kFloat64;  // Among the tensors that a run makes.
  Reductions reductions;
  int fixed_threads = 0;  // The OpenMP thread count, if it is compiled in.

  // For a CUDA model.
  std::set<std::string> cpu_constants;  // The weights and buffers that stay on the CPU.
  bool works_on_cpu = false;            // A run makes tensors there too.
  int fixed_gpu = -1;                   // The exporting GPU's index, if some call names it.
  bool has_own_graphs = false;          // It was exported with aot_inductor.cudagraphs.
};

// Nothing if `source` is not in the form that torch 2.9 and later write. Takes linear time.
std::optional<WrapperFacts> ReadWrapperSource(std::string_view source);

// Adds what the package's other generated files tell: its CPU kernels' source, and the JSON list of
// the operators that it calls through torch's dispatcher.
void ReadSideFiles(std::string_view kernels, std::string_view proxied, WrapperFacts& facts);

}  // namespace aotiserve
