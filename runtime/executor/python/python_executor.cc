#include "runtime/executor/python/python_executor.h"

#include <iterator>

#include <absl/status/status_macros.h>
#include <absl/strings/escaping.h>
#include <absl/strings/str_cat.h>
#include <nlohmann/json.hpp>

#include "config/text.h"
#include "runtime/executor/python/interpreter.h"
#include "runtime/executor/worker/worker.h"
#include "runtime/package/scratch_folder.h"
#include "runtime/signature/validate.h"
#include "runtime/tensor/text_tensor.h"

namespace aotiserve {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kRunner =
#include "runner.inc"
    ;

// The runner comes in a variable, which keeps it out of `ps`. `-c` puts the working folder on
// Python's path, where a stray file could stand in for numpy.
constexpr const char* kBootstrap =
    "import os, sys; sys.path[:] = filter(None, sys.path); "
    "exec(compile(os.environ.pop('AOTISERVE_RUNNER'), 'aotiserve', 'exec'))";

absl::StatusOr<std::string> DescribeStep(const ModelConfig& config, const Signature& signature,
                                         const ScratchFolder* kept) {
  if (std::error_code ignored; fs::is_directory(config.path, ignored)) {
    return absl::NotFoundError("it is a folder");
  }
  ASSIGN_OR_RETURN(const std::string source, ReadFile(config.path, /*most_mib=*/64));
  using enum Failure::Kind;
  const auto& python = std::get<PythonConfig>(config.kind);
  nlohmann::json step = {{"source", absl::Base64Escape(source)},
                         {"function", python.function},
                         {"inputs", nlohmann::json::array()},
                         {"run", Message::Kind::kRun},
                         {"answer", Message::Kind::kAnswer},
                         {"failures",
                          {{"refused", kModelError},
                           {"fault", kStepFault},
                           {"wrong_result", kWrongResult},
                           {"out_of_memory", kOutOfMemory},
                           {"cannot_load", kCannotLoad}}}};
  if (kept != nullptr) step["kept"] = kept->path();
  for (const fs::path& one : python.files) step["files"].push_back(fs::absolute(one));
  for (int dtype = 0; dtype <= static_cast<int>(DType::kJson); ++dtype) {
    step["dtypes"].push_back(NameOf(static_cast<DType>(dtype)));
  }
  for (const MetricConfig& metric : python.metrics) {
    if (signature.outputs.Has(metric.name)) {
      return Invalid(Quote(metric.name), " is both an output and a metric; rename one");
    }
    step["metrics"].push_back(metric.name);
  }
  for (const TensorSpec& spec : signature.inputs) step["inputs"].push_back(spec.name);
  for (const TensorSpec& spec : signature.outputs) {
    step["outputs"].push_back(nlohmann::json::array({spec.name, NameOf(spec.dtype)}));
  }
  return step.dump(-1, ' ', /*ensure_ascii=*/false, nlohmann::json::error_handler_t::replace);
}

// A step reads these itself, so a process that restarts must find them as they are now. Each copy
// is named after its position. Null if there are none.
absl::StatusOr<std::unique_ptr<ScratchFolder>> KeepFiles(std::span<const fs::path> files) {
  if (files.empty()) return nullptr;
  ASSIGN_OR_RETURN(std::unique_ptr<ScratchFolder> kept, ScratchFolder::Create());
  for (size_t i = 0; i < files.size(); ++i) {
    std::error_code error;
    fs::copy_file(files[i], kept->path() / absl::StrCat(i), error);
    if (error) return absl::NotFoundError(absl::StrCat(files[i].string(), ": ", error.message()));
  }
  RETURN_IF_ERROR(kept->Remember());
  return kept;
}

bool IsIntact(const Tensor& tensor) {
  if (tensor.dtype > DType::kJson) return false;
  return IsText(tensor.dtype) ? CheckText(tensor).ok()
                              : ByteCount(tensor.dtype, tensor.shape) == tensor.bytes.size();
}

// The output by which a step says which of its texts it has cut.
std::optional<size_t> FindTruncated(const TensorSpecs& outputs) {
  const absl::StatusOr<size_t> found = outputs.Find("truncated");
  return found.ok() && outputs[*found].dtype == DType::kBool ? std::optional(*found) : std::nullopt;
}

// A worker's executor, with a check of each result.
class PythonExecutor final : public Executor {
 public:
  PythonExecutor(std::unique_ptr<Executor> worker, const DeclaredSignature& declared,
                 int64_t max_output_size, FaultLog& faults, StepMetrics& metrics)
      : worker_(std::move(worker)),
        declared_(declared),
        max_output_size_(max_output_size),
        faults_(faults),
        metrics_(metrics) {
    if (truncated_) faults_.OnTruncated(0);
  }

  FailureOr<std::span<std::byte>> Reserve(size_t bytes) override { return worker_->Reserve(bytes); }
  void Shrink() override { worker_->Shrink(); }
  bool MayBeDead() override { return worker_->MayBeDead(); }
  FailureOr<> RestartIfDead() override { return worker_->RestartIfDead(); }

  FailureOr<Outputs> Run(std::span<const StagedInput> inputs) override {
    ASSIGN_OR_FAIL(Outputs, outputs, worker_->Run(inputs));
    RecordMetrics(outputs);
    double bytes = 0;
    for (const auto& output : outputs) {
      bytes += output ? static_cast<double>(output->bytes.size()) : 0;
    }
    RETURN_IF_FAILED(CheckOutputSize(bytes, max_output_size_));
    const absl::Status declared = Check(inputs, outputs);
    if (!declared.ok()) {
      return Failure{Failure::Kind::kWrongResult, std::string(declared.message())};
    }
    if (const std::optional<Tensor> flags = truncated_ ? outputs[*truncated_] : std::nullopt) {
      faults_.OnTruncated(std::ssize(flags->bytes) -
                          std::ranges::count(flags->bytes, std::byte{0}));
    }
    return outputs;
  }

 private:
  // The values of each metric follow the outputs, as one more tensor.
  void RecordMetrics(Outputs& outputs) {
    const size_t first = declared_.signature.outputs.size();
    if (outputs.size() != first + metrics_.size()) return;
    for (size_t i = 0; i < metrics_.size(); ++i) {
      const std::optional<Tensor>& values = outputs[first + i];
      if (!values || values->dtype != DType::kFloat64) continue;
      for (size_t at = 0; at < values->size(); ++at) metrics_.Record(i, values->At(at));
    }
    outputs.resize(first);
  }

  absl::Status Check(std::span<const StagedInput> inputs, const Outputs& outputs) const {
    std::vector<Tensor> tensors;
    tensors.reserve(std::max(inputs.size(), outputs.size()));
    for (const StagedInput& input : inputs) tensors.push_back({input.dtype, input.shape});
    ASSIGN_OR_RETURN(std::vector<int64_t> dims, BindDims(declared_.signature, tensors));
    tensors.clear();
    for (const std::optional<Tensor>& output : outputs) {
      if (output && IsIntact(*output)) tensors.push_back(*output);
    }
    if (tensors.size() != declared_.signature.outputs.size()) {
      return absl::InternalError("its worker has sent a damaged result");
    }
    return declared_.CheckOutputs(std::move(dims), tensors);
  }

  const std::unique_ptr<Executor> worker_;
  const DeclaredSignature& declared_;
  const int64_t max_output_size_;
  FaultLog& faults_;
  StepMetrics& metrics_;
  const std::optional<size_t> truncated_ = FindTruncated(declared_.signature.outputs);
};

}  // namespace

absl::StatusOr<std::vector<std::unique_ptr<Executor>>> StartPython(
    const ModelConfig& config, const ServerConfig& server, const DeclaredSignature& declared,
    FaultLog& faults, StepMetrics& metrics, std::stop_token stop) {
  ASSIGN_OR_RETURN(const std::shared_ptr<ScratchFolder> kept,
                   KeepFiles(std::get<PythonConfig>(config.kind).files));
  ASSIGN_OR_RETURN(const std::string step, DescribeStep(config, declared.signature, kept.get()));
  const std::string python = ChoosePython(server);
  // Unlike `stop`, this is never set once the step serves, so a drain can finish its requests.
  std::stop_source give_up;
  const std::stop_callback while_starting(stop, [&] { give_up.request_stop(); });
  std::vector<std::unique_ptr<Executor>> executors;
  for (int i = 0; i < config.instances.value_or(1); ++i) {
    const auto worker = Worker::Start(
        {.on_demand = std::get<PythonConfig>(config.kind).starts_late,
         .process = {.environment = PythonEnvironment({absl::StrCat("AOTISERVE_RUNNER=", kRunner)}),
                     .core_files = config.core_files,
                     .script = {python, "-u", "-c", kBootstrap, fs::absolute(config.path)}},
         .script_load = step,
         .time_limit = config.max_run_time,
         .stop = give_up.get_token(),
         .faults = &faults,
         .check_files = [kept] { return kept ? kept->Restore() : absl::OkStatus(); }});
    if (!worker.ok()) {
      return absl::Status(worker.status().code(),
                          absl::StrCat(worker.status().message(), NamePython(python)));
    }
    executors.push_back(std::make_unique<PythonExecutor>(std::move((*worker)->MakeExecutors()[0]),
                                                         declared, server.limits.max_output_size,
                                                         faults, metrics));
  }
  return executors;
}

}  // namespace aotiserve
