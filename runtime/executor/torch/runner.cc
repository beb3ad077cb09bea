#include "runtime/executor/torch/runner.h"

#include <algorithm>
#include <array>
#include <filesystem>

#include <ATen/ops/empty_strided.h>
#include <ATen/ops/from_blob.h>
#include <ATen/ops/from_file.h>
#include <absl/crc/crc32c.h>
#include <absl/status/status_macros.h>
#include <absl/strings/str_cat.h>
#include <c10/core/InferenceMode.h>

#include "config/text.h"
#include "runtime/executor/torch/printed_text.h"
#include "runtime/executor/torch_error.h"

namespace aotiserve {
namespace {

// The views own nothing, since a library from torch 2.11 never lets go of a weight that it is lent.
struct Weights {
  std::unordered_map<std::string, at::Tensor> storages;  // By file. Tied weights share one.
  std::unordered_map<std::string, at::Tensor> views;     // By constant.
};

// In the order of DType.
constexpr std::array<at::ScalarType, kNumericDTypes.size()> kScalarTypes = {
    at::kBool, at::kByte, at::kUInt16, at::kUInt32,   at::kUInt64, at::kChar,  at::kShort,
    at::kInt,  at::kLong, at::kHalf,   at::kBFloat16, at::kFloat,  at::kDouble};

at::IntArrayRef Ints(const Shape& shape) { return {shape.data(), shape.size()}; }

absl::StatusOr<Weights> ReadWeights(const Library& library, c10::Device device,
                                    const Runner& runner) {
  const auto dtypes = runner.getConstantNamesToDtypes();
  Weights weights;
  for (const auto& [constant, name] : runner.getConstantNamesToOriginalFQNs()) {
    if (constant.starts_with("_FOLDED_CONST_")) continue;  // The first run computes it.
    const auto stored = std::ranges::find(library.weights, name, &StoredWeight::name);
    if (stored == library.weights.end()) {
      return absl::InvalidArgumentError(
          absl::StrCat("it does not hold the weight ", Quote(name),
                       "; export it with aot_inductor.package_constants_in_so=True"));
    }
    const auto dtype = static_cast<at::ScalarType>(dtypes.at(constant));
    at::Tensor& storage = weights.storages[stored->file];
    if (!storage.defined()) {
      const auto size = std::filesystem::file_size(stored->file) / at::elementSize(dtype);
      storage = at::from_file(stored->file, /*shared=*/false, size, dtype);
      if (!stored->on_cpu) storage = storage.to(device);
    }
    weights.views[constant] = ViewOf(storage.data_ptr(), storage.sizes(), storage.options())
                                  .as_strided(stored->shape, stored->strides, stored->offset);
  }
  return weights;
}

absl::Status LendWeights(Weights& weights, const Library& library, c10::Device device,
                         Runner& runner) try {
  runner.update_constant_buffer(weights.views, /*use_inactive=*/false,
                                /*validate_full_updates=*/true,
                                /*user_managed=*/true);
  return absl::OkStatus();
} catch (const std::exception&) {
  const auto on_cpu = std::ranges::find(library.weights, true, &StoredWeight::on_cpu);
  if (device.is_cpu() || on_cpu == library.weights.end()) throw;
  return absl::InvalidArgumentError(
      absl::StrCat("its weight ", Quote(on_cpu->name), " is on the CPU, which the torch that ",
                   "exported it cannot load beside weights on a GPU; export it with ",
                   "aot_inductor.package_constants_in_so=True"));
}

FailureOr<uint32_t> DigestWeights(const Runner& runner) try {
  uint32_t digest = 0;
  for (const auto& [name, weight] : runner.extract_constants_map(/*use_inactive=*/false)) {
    if (weight.layout() != at::kStrided) continue;  // Packed for oneDNN, and never written.
    const at::Tensor host =
        weight.is_non_overlapping_and_dense() ? weight.cpu() : weight.contiguous().cpu();
    const std::string_view bytes(static_cast<const char*>(host.const_data_ptr()), host.nbytes());
    digest += static_cast<uint32_t>(absl::ExtendCrc32c(absl::ComputeCrc32c(name), bytes));
  }
  return digest;
} catch (const std::exception& error) {
  return ExplainRunError(error.what());
}

}  // namespace

absl::StatusOr<LoadedLibrary> Prepare(const Library& library, c10::Device device,
                                      std::shared_ptr<Runner>& runner) {
  if (!library.weights_blob.empty()) {
    runner->update_constant_buffer_from_blob(library.weights_blob);
  } else if (!library.weights.empty()) {
    ASSIGN_OR_RETURN(Weights weights, ReadWeights(library, device, *runner));
    RETURN_IF_ERROR(LendWeights(weights, library, device, *runner));
    // The runner only borrows them, so tie their life to its own.
    const auto both =
        std::make_shared<std::pair<Weights, std::shared_ptr<Runner>>>(std::move(weights), runner);
    runner = {both, both->second.get()};
  }
  const std::vector<std::string> specs = runner->get_call_spec();
  return LoadedLibrary{.in_spec = specs.at(0), .out_spec = specs.at(1), .digest_weights = [runner] {
                         return DigestWeights(*runner);
                       }};
}

FailureOr<> CatchFailure(absl::FunctionRef<void()> work) {
  PrintedText printed;
  try {
    const c10::InferenceMode no_autograd;
    work();
    return {};
  } catch (const std::exception& error) {
    return ExplainRunError(error.what(), printed.Take());
  }
}

// With a target device, torch does not ask the driver where the memory is.
at::Tensor ViewOf(void* data, at::IntArrayRef sizes, at::TensorOptions options) {
  return at::for_blob(data, sizes).options(options).target_device(options.device()).make_tensor();
}

at::Tensor ToTorch(const StagedInput& input, void* data, c10::Device device) {
  const at::ScalarType dtype = kScalarTypes[static_cast<size_t>(input.dtype)];
  at::Tensor dense = ViewOf(data, Ints(input.shape), at::TensorOptions(dtype).device(device));
  if (input.strides.empty()) return dense;
  return at::empty_strided(dense.sizes(), Ints(input.strides), dense.options()).copy_(dense);
}

double DenseBytes(const std::vector<at::Tensor>& tensors) {
  double bytes = 0;
  for (const at::Tensor& tensor : tensors) {
    if (!tensor.defined()) continue;
    bytes += static_cast<double>(tensor.numel()) * static_cast<double>(tensor.element_size());
  }
  return bytes;
}

FailureOr<Outputs> FromTorch(const std::vector<at::Tensor>& tensors) {
  Outputs outputs(tensors.size());
  for (size_t i = 0; i < tensors.size(); ++i) {
    const at::Tensor& tensor = tensors[i];
    if (!tensor.defined()) continue;
    const size_t dtype =
        std::ranges::find(kScalarTypes, tensor.scalar_type()) - kScalarTypes.begin();
    if (dtype == kScalarTypes.size()) {
      return Failure{Failure::Kind::kModelError,
                     absl::StrCat("output ", i, " is ", c10::toString(tensor.scalar_type()),
                                  ", which cannot be served; convert it in the model")};
    }
    outputs[i] = Tensor{kNumericDTypes[dtype],
                        Shape(tensor.sizes().begin(), tensor.sizes().end()),
                        {static_cast<const std::byte*>(tensor.const_data_ptr()), tensor.nbytes()}};
    if (tensor.storage().resizable()) outputs[i]->owner = std::make_shared<at::Tensor>(tensor);
  }
  return outputs;
}

}  // namespace aotiserve
