#include "runtime/executor/torch/cuda_executor.h"

#include <algorithm>

#include <ATen/ops/empty.h>
#include <absl/base/no_destructor.h>
#include <absl/status/status_macros.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>
#include <c10/cuda/CUDACachingAllocator.h>

#include "config/text.h"
#include "runtime/executor/torch/runner.h"
#include "runtime/tensor/compare.h"

namespace aotiserve {
namespace {

namespace allocator = c10::cuda::CUDACachingAllocator;

// From the first input's start to the last one's end.
std::span<std::byte> BlockOf(std::span<const StagedInput> inputs) {
  if (inputs.empty()) return {};
  return {inputs.front().bytes.data(), std::to_address(inputs.back().bytes.end())};
}

// Where that block lies in its copy on the GPU.
uint8_t* StartOf(const at::Tensor& gpu_inputs) {
  return gpu_inputs.data_ptr<uint8_t>() + kProbeMargin;
}

std::vector<Shape> ShapesOf(std::span<const StagedInput> inputs) {
  std::vector<Shape> shapes(inputs.size());
  std::ranges::transform(inputs, shapes.begin(), &StagedInput::shape);
  return shapes;
}

}  // namespace

// With another GPU as the current one, these calls would make a context on that.
CudaExecutor::~CudaExecutor() {
  std::ignore = stream_.Enqueue([&] {
    graphs_.clear();
    staging_ = {};
    host_outputs_ = {};
  });
}

FailureOr<std::span<std::byte>> CudaExecutor::Reserve(size_t bytes) {
  std::span<std::byte> staging;
  RETURN_IF_FAILED(stream_.Enqueue([&] { staging = staging_.Reserve(bytes); }));
  return staging;
}

// After a failure, the next run asks for the memory again.
void CudaExecutor::Shrink() {
  std::ignore = stream_.Enqueue([&] {
    staging_.ShrinkTo(warm_input_bytes_);
    host_outputs_.ShrinkTo(warm_output_bytes_);
  });
}

// Where the system refuses, copies from `memory` still work, and block.
std::shared_ptr<void> CudaExecutor::Pin(std::span<std::byte> memory) {
  const FailureOr<> pinned = stream_.Enqueue([&] {
    C10_CUDA_CHECK(cudaHostRegister(memory.data(), memory.size(), cudaHostRegisterDefault));
  });
  return pinned.ok() ? std::shared_ptr<void>(memory.data(), cudaHostUnregister) : nullptr;
}

FailureOr<Outputs> CudaExecutor::Run(Inputs inputs) {
  if (model_->options.probing) {
    RETURN_IF_FAILED(stream_.Enqueue([&] {
      const int byte = ProbeFiller(probe_runs_++);
      GrowGpuInputs(inputs);
      C10_CUDA_CHECK(
          cudaMemsetAsync(gpu_inputs_.data_ptr(), byte, gpu_inputs_.nbytes(), stream_.get()));
      stream_.FillCache(byte);
    }));
  }
  const auto graph = graphs_.empty() ? graphs_.end() : graphs_.find(ShapesOf(inputs));
  return Execute(inputs, graph != graphs_.end() ? &graph->second : nullptr);
}

FailureOr<Outputs> CudaExecutor::Execute(Inputs inputs, const Graph* graph) {
  Tensors results;
  std::vector<size_t> made_on_cpu;
  FailureOr<> size;
  const FailureOr<> queued = stream_.Enqueue([&] {
    results = Launch(inputs, graph);
    for (size_t i = 0; i < results.size(); ++i) {
      if (results[i].defined() && results[i].is_cpu()) made_on_cpu.push_back(i);
    }
    size = CheckOutputSize(DenseBytes(results), model_->options.max_output_size);
    if (size.ok()) CopyToHost(results);
  });
  // After a failure too: a copy may still be reading the staging memory that the next run fills.
  if (const FailureOr<> lost = stream_.Wait(); !lost.ok()) {
    // Freeing a pinned tensor records an event, which would now throw in a destructor.
    std::ignore = absl::NoDestructor(std::move(results));
    return lost.failure();
  }
  RETURN_IF_FAILED(queued);
  RETURN_IF_FAILED(size);

  // Only now are these complete, since the model may have copied them from the GPU.
  RETURN_IF_FAILED(CatchFailure([&] {
    for (const size_t i : made_on_cpu) results[i] = results[i].clone(at::MemoryFormat::Contiguous);
  }));
  return FromTorch(results);
}

CudaExecutor::Tensors CudaExecutor::Launch(Inputs inputs, const Graph* graph) {
  GrowGpuInputs(inputs);
  const at::Tensor& target = graph != nullptr ? graph->gpu_inputs : gpu_inputs_;
  const std::span<std::byte> block = BlockOf(inputs);
  C10_CUDA_CHECK(cudaMemcpyAsync(StartOf(target), block.data(), block.size(),
                                 cudaMemcpyHostToDevice, stream_.get()));
  // A read past the inputs must not find those of an earlier run.
  const size_t stale = std::exchange(staged_bytes_[target.data_ptr()], block.size());
  if (stale > block.size() && !model_->options.probing) {
    C10_CUDA_CHECK(
        cudaMemsetAsync(StartOf(target) + block.size(), 0, stale - block.size(), stream_.get()));
  }
  if (graph == nullptr) return model_->runner->boxed_run(Arguments(inputs, target), stream_.get());
  if (graph->ours) return graph->ours->Replay();
  return model_->runner->RunOwnGraph(Arguments(inputs, target), stream_.get());
}

void CudaExecutor::GrowGpuInputs(Inputs inputs) {
  const size_t bytes = BlockOf(inputs).size() + 2 * kProbeMargin;
  if (gpu_inputs_.defined() && gpu_inputs_.nbytes() >= bytes) return;
  if (gpu_inputs_.defined() && gpu_inputs_.use_count() == 1) {
    staged_bytes_.erase(gpu_inputs_.data_ptr());
  }
  gpu_inputs_.reset();
  gpu_inputs_ = at::empty({static_cast<int64_t>(bytes)},
                          at::TensorOptions(at::kByte).device(stream_.get().device()));
  C10_CUDA_CHECK(cudaMemsetAsync(gpu_inputs_.data_ptr(), 0, bytes, stream_.get()));
  staged_bytes_[gpu_inputs_.data_ptr()] = 0;
}

CudaExecutor::Tensors CudaExecutor::Arguments(Inputs inputs, const at::Tensor& gpu_inputs) const {
  Tensors arguments;
  arguments.reserve(inputs.size());
  for (const StagedInput& input : inputs) {
    const ptrdiff_t offset = input.bytes.data() - inputs.front().bytes.data();
    const bool on_cpu =
        std::ranges::count(model_->options.library.cpu_inputs, arguments.size()) > 0;
    arguments.push_back(on_cpu ? ToTorch(input, input.bytes.data(), at::kCPU)
                               : ToTorch(input, StartOf(gpu_inputs) + offset, gpu_inputs.device()));
  }
  return arguments;
}

// Replaces each result on the GPU with a view of the host memory that it will arrive in.
void CudaExecutor::CopyToHost(Tensors& results) {
  const auto on_gpu = [](const at::Tensor& result) { return result.defined() && result.is_cuda(); };
  size_t total = 0;
  for (const at::Tensor& result : results) total += on_gpu(result) ? AlignUp(result.nbytes()) : 0;
  std::byte* next = host_outputs_.Reserve(total).data();
  for (at::Tensor& result : results) {
    if (!on_gpu(result)) continue;
    const at::Tensor dense = result.contiguous();
    C10_CUDA_CHECK(cudaMemcpyAsync(next, dense.const_data_ptr(), dense.nbytes(),
                                   cudaMemcpyDeviceToHost, stream_.get()));
    result = ViewOf(next, dense.sizes(), dense.options().device(at::kCPU));
    next += AlignUp(dense.nbytes());
  }
}

FailureOr<WarmUpReport> CudaExecutor::WarmUp(const WarmUpPlan& plan) {
  const c10::DeviceIndex device = stream_.get().device_index();
  PinnedMemory scratch;  // Not the staging memory, which an instance in a worker never needs.
  std::span<std::byte> memory;
  SavedWeights saved_weights;
  RETURN_IF_FAILED(stream_.Enqueue([&] {
    memory = scratch.Reserve(plan.MostBytes());
    // What earlier probes have left in the cache would count as this plan's.
    if (model_->options.probing) allocator::emptyCache();
    allocator::resetPeakStats(device);
    if (!plan.restores_weights) return;
    for (const auto& [name, weight] : model_->runner->extract_constants_map(false)) {
      saved_weights.emplace_back(weight, weight.to(at::kCPU, false, /*copy=*/true));
    }
  }));

  std::vector<std::string> warnings;
  if (const FailureOr<> ran = RunAll(plan, memory, saved_weights); !ran.ok()) {
    if (!ran.Is(Failure::Kind::kOutOfMemory)) return ran.failure();
    warnings.push_back(absl::StrCat(kNotWarm, ran.failure().message));
  }
  if (const absl::Status captured = CaptureAll(plan, memory); !captured.ok()) {
    RETURN_IF_FAILED(stream_.Wait());
    graphs_.clear();
    warnings.push_back(absl::StrCat(kNoGraphs, captured.message()));
  }

  warm_input_bytes_ = plan.MostBytes();
  warm_output_bytes_ = host_outputs_.size();
  WarmUpReport report = {.warning = absl::StrJoin(warnings, "; ")};
  RETURN_IF_FAILED(stream_.Enqueue([&] {
    const int64_t peak = allocator::getDeviceStats(device).allocated_bytes[0].peak;
    report.memory_share = static_cast<double>(peak - model_->allocated_at_load) /
                          static_cast<double>(model_->free_at_load);
  }));
  return report;
}

FailureOr<> CudaExecutor::RunAll(const WarmUpPlan& plan, std::span<std::byte> memory,
                                 const SavedWeights& saved_weights) {
  // After every run, since a model's state may have room for only so many.
  const auto run = [&](const WarmUpInput& input, const Layout& size) -> FailureOr<> {
    const FailureOr<Outputs> ran = Execute(input.StageAs(size, memory), nullptr);
    const FailureOr<> restored = stream_.Enqueue([&] {
      for (const auto& [weight, saved] : saved_weights) weight.copy_(saved);
    });
    return ran.ok() ? restored : ran.failure();
  };
  // Each of the N models in the runner's pool loads its own kernels. The pool picks the model for a
  // run, and it reaches all of them within 2N - 1 runs.
  const int runs =
      std::exchange(model_->runner_is_warm, true) ? 1 : 2 * model_->options.instances - 1;
  FailureOr<> out_of_memory;  // A smaller size may still fit.
  for (const Layout& size : plan.sizes) {
    FailureOr<> ran = run(plan.inputs[0], size);
    if (ran.ok()) continue;
    if (!ran.Is(Failure::Kind::kOutOfMemory)) return ran;
    out_of_memory = std::move(ran);
  }
  for (const WarmUpInput& input : plan.inputs) {
    for (int i = 0; i < runs; ++i) {
      RETURN_IF_FAILED(run(input, input.layout));
    }
  }
  RETURN_IF_FAILED(out_of_memory);
  return stream_.Enqueue([&] { stream_.GrowSmallCache(); });
}

absl::Status CudaExecutor::CaptureAll(const WarmUpPlan& plan, std::span<std::byte> memory) {
  const c10::MempoolId_t pool = CudaGraph::NewPool();
  for (const Layout& size : plan.graphs) {
    const std::vector<StagedInput> inputs = plan.inputs[0].StageAs(size, memory);
    Graph& graph = graphs_[ShapesOf(inputs)];
    RETURN_IF_ERROR(WithContext("it cannot be captured", Capture(inputs, pool, graph)));
    RETURN_IF_ERROR(CheckReplay(plan, size, memory, graph));
  }
  return absl::OkStatus();
}

absl::Status CudaExecutor::Capture(Inputs inputs, c10::MempoolId_t pool, Graph& graph) {
  // What a first run of this shape loads and allocates, a capture may not.
  RETURN_IF_ERROR(Execute(inputs, nullptr).status());
  graph.gpu_inputs = gpu_inputs_;
  if (model_->options.library.has_own_graphs) {
    RETURN_IF_ERROR(Execute(inputs, &graph).status());
    return Execute(inputs, &graph).status();
  }
  return stream_
      .Enqueue([&] {
        graph.ours.emplace(stream_.get(), pool, [&] {
          return model_->runner->RunInCapture(Arguments(inputs, graph.gpu_inputs), stream_.get());
        });
      })
      .status();
}

// A graph silently leaves out work that is not on its stream. The replay goes first, so that it
// cannot pass on what the plain run has left in memory.
absl::Status CudaExecutor::CheckReplay(const WarmUpPlan& plan, const Layout& size,
                                       std::span<std::byte> memory, const Graph& graph) {
  const WarmUpInput& input = plan.inputs[1];
  ASSIGN_OR_RETURN(Outputs replayed, Execute(input.StageAs(size, memory), &graph).ToStatusOr());
  CopyBorrowed(replayed);
  ASSIGN_OR_RETURN(const Outputs plain, Execute(input.StageAs(size, memory), nullptr).ToStatusOr());
  const auto same = [&](const std::optional<Tensor>& a, const std::optional<Tensor>& b) {
    return Same(a.value_or(Tensor()), b.value_or(Tensor()), {.computes_in = plan.noise});
  };
  if (std::ranges::equal(plain, replayed, same)) return absl::OkStatus();
  return absl::FailedPreconditionError("a replay gave other results than a plain run");
}

}  // namespace aotiserve
