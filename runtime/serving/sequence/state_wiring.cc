#include "runtime/serving/sequence/state_wiring.h"

#include <algorithm>
#include <cstring>
#include <fstream>
#include <numeric>

#include <absl/status/status_macros.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>

#include "config/text.h"

namespace aotiserve {
namespace {

std::vector<size_t> Positions(size_t count) {
  std::vector<size_t> all(count);
  std::iota(all.begin(), all.end(), 0);
  return all;
}

bool Agree(std::span<const int64_t> a, std::span<const int64_t> b) {
  return std::ranges::equal(a, b, [](int64_t x, int64_t y) { return x == y || x < 0 || y < 0; });
}

absl::StatusOr<std::string> ReadRow(const std::filesystem::path& file, DType dtype, Shape shape) {
  std::ranges::replace(shape, -1, 1);
  std::error_code error;
  const size_t size = std::filesystem::file_size(file, error);
  if (error) return Invalid(file.string(), ": ", error.message());
  if (size != ByteCount(dtype, shape)) {
    return Invalid(file.string(), " has ", size, " bytes, which do not make ", NameOf(dtype),
                   ToString(shape));
  }
  std::string bytes(size, 0);
  if (std::ifstream(file).read(bytes.data(), std::ssize(bytes))) return bytes;
  return Invalid(file.string(), " cannot be read");
}

// A dict loses the keys of hidden outputs. A tuple keeps None in their place, and so its positions.
// `leaf` counts the leaves that stay, and `outputs` are renumbered to match.
void Prune(Tree& tree, const std::vector<size_t>& hidden, size_t& original, size_t& leaf,
           std::vector<TensorSpec>& outputs) {
  if (tree.kind == Tree::Kind::kLeaf) {
    const auto output = std::ranges::find(outputs, original++, &TensorSpec::leaf);
    if (output != outputs.end()) output->leaf = leaf;
    ++leaf;
  }
  for (Tree& child : std::exchange(tree.children, {})) {
    if (tree.kind == Tree::Kind::kDict && child.kind == Tree::Kind::kLeaf &&
        std::ranges::count(hidden, original) > 0) {
      ++original;
    } else {
      Prune(tree.children.emplace_back(std::move(child)), hidden, original, leaf, outputs);
    }
  }
}

// For a batch dim that the package does not tie to the other inputs'.
int64_t LeadingSize(const ValidInputs& given) {
  return given.tensors.empty() || given.tensors[0].shape.empty() ? 1 : given.tensors[0].shape[0];
}

}  // namespace

absl::StatusOr<StateWiring> StateWiring::Make(const Signature& model,
                                              const SequenceConfig& config) {
  StateWiring wiring(model);
  wiring.visible_inputs_ = Positions(model.inputs.size());
  wiring.visible_outputs_ = Positions(model.outputs.size());
  for (const StateConfig& state : config.states) RETURN_IF_ERROR(wiring.AddLoop(state));
  for (const ControlConfig& control : config.controls) {
    ASSIGN_OR_RETURN(const size_t input, wiring.HideInput(control.input));
    if (control.kind == ControlConfig::Kind::kId && !IsInteger(model.inputs[input].dtype)) {
      return Invalid(model.inputs.Label(input), " takes the sequence's id, so it needs integers");
    }
    wiring.controls_.push_back({input, control});
  }
  if (wiring.visible_outputs_.empty()) wiring.visible_outputs_ = Positions(model.outputs.size());
  wiring.MakeVisibleSignature();
  for (const Loop& loop : wiring.loops_) RETURN_IF_ERROR(wiring.CheckInitialShape(loop));
  return wiring;
}

absl::StatusOr<size_t> StateWiring::HideInput(const std::string& name) {
  ASSIGN_OR_RETURN(const size_t input, model_->inputs.Find(name));
  if (std::erase(visible_inputs_, input) > 0) return input;
  return Invalid(model_->inputs.Label(input), " is named twice");
}

absl::Status StateWiring::AddLoop(const StateConfig& config) {
  Loop loop = {.initial_shape = config.initial_shape};
  ASSIGN_OR_RETURN(loop.input, HideInput(config.input));
  ASSIGN_OR_RETURN(loop.output, model_->outputs.Find(config.output));
  const TensorSpec& input = model_->inputs[loop.input];
  const TensorSpec& output = model_->outputs[loop.output];
  if (input.dtype != output.dtype || !Agree(input.StaticShape(), output.StaticShape())) {
    return Invalid(model_->outputs.Label(loop.output), " is ", NameOf(output.dtype),
                   model_->DescribeShape(output), ", so it cannot feed ",
                   model_->inputs.Label(loop.input), ", which is ", NameOf(input.dtype),
                   model_->DescribeShape(input));
  }
  if (const auto& shape = config.initial_shape) {
    const Shape initial(shape->begin(), shape->end());
    if (!Agree(initial, input.StaticShape())) {
      return Invalid(model_->inputs.Label(loop.input), " has shape ", model_->DescribeShape(input),
                     ", so it cannot start as ", ToString(initial));
    }
    if (!config.initial_file.empty()) {
      ASSIGN_OR_RETURN(loop.initial_bytes, ReadRow(config.initial_file, input.dtype, initial));
    }
  }
  if (!config.shown) std::erase(visible_outputs_, loop.output);
  loops_.push_back(std::move(loop));
  return absl::OkStatus();
}

void StateWiring::MakeVisibleSignature() {
  const Signature& model = *model_;
  visible_ = {.result = model.result, .has_state = true};
  visible_dim_.resize(model.dims.size());
  for (const size_t i : visible_inputs_) {
    for (const Formula& size : model.inputs[i].shape) {
      const std::optional<Formula::Affine> affine = size.AsAffine();
      if (!affine || visible_dim_[affine->symbol]) continue;
      visible_dim_[affine->symbol] = static_cast<int>(visible_.dims.size());
      visible_.dims.push_back(model.dims[affine->symbol]);
    }
  }

  std::vector<TensorSpec> inputs;
  for (const size_t i : visible_inputs_) {
    TensorSpec& spec = inputs.emplace_back(model.inputs[i]);
    spec.strides.clear();
    spec.offsets_into.reset();  // The model's own signature checks each step once more.
    for (Formula& size : spec.shape) {
      const std::optional<Formula> translated = Translate(size);
      if (!translated) visible_.dims.push_back({model.Describe(size)});
      size = translated.value_or(Formula::Symbol(static_cast<int>(visible_.dims.size()) - 1));
    }
  }
  std::vector<TensorSpec> outputs;
  std::vector<size_t> hidden_leaves;
  for (size_t i = 0; i < model.outputs.size(); ++i) {
    if (!std::ranges::binary_search(visible_outputs_, i)) {
      hidden_leaves.push_back(model.outputs[i].leaf);
      continue;
    }
    for (Formula& size : outputs.emplace_back(model.outputs[i]).shape) {
      size = Translate(size).value_or(Formula::Symbol(kUnknownDim));
    }
  }
  size_t original = 0;
  size_t leaf = 0;
  Prune(visible_.result, hidden_leaves, original, leaf, outputs);
  visible_.inputs = TensorSpecs("input", std::move(inputs));
  visible_.outputs = TensorSpecs("output", std::move(outputs));
}

std::optional<Formula> StateWiring::Translate(const Formula& size) const {
  const auto is_visible = [&](int dim) { return dim != kUnknownDim && visible_dim_[dim]; };
  if (!std::ranges::all_of(size.Symbols(), is_visible)) return std::nullopt;
  return size.Substitute([&](int dim) { return Formula::Symbol(visible_dim_[dim].value_or(0)); });
}

// Zeros of a length that we chose would be a past that never happened.
absl::Status StateWiring::CheckInitialShape(const Loop& loop) const {
  if (loop.initial_shape) return absl::OkStatus();
  const TensorSpec& spec = model_->inputs[loop.input];
  for (const Formula& size : spec.shape) {
    const std::optional<int> dim = size.AsSymbol();
    if (Translate(size) || (dim && model_->dims[*dim].may_be_empty)) continue;
    return Invalid(model_->inputs.Label(loop.input), " has shape ", model_->DescribeShape(spec),
                   ", and no request tells ", model_->Describe(size),
                   " for the first step; let it start empty with a lower bound of 0 in `dims`, or ",
                   "give the state an `initial_shape`");
  }
  return absl::OkStatus();
}

Shape StateWiring::FirstShape(const Loop& loop, const ValidInputs& given) const {
  Shape shape;
  for (const Formula& size : model_->inputs[loop.input].shape) {
    const int64_t stated = loop.initial_shape ? (*loop.initial_shape)[shape.size()] : -1;
    if (const std::optional<Formula> known = Translate(size); stated < 0 && known) {
      shape.push_back(known->Evaluate(given.dims));
    } else if (stated < 0) {
      shape.push_back(loop.initial_shape ? LeadingSize(given) : 0);
    } else {
      shape.push_back(stated);
    }
  }
  return shape;
}

absl::StatusOr<Tensor> StateWiring::FirstState(const Loop& loop, const ValidInputs& given,
                                               int64_t& bytes_left) const {
  const DType dtype = model_->inputs[loop.input].dtype;
  const Shape shape = FirstShape(loop, given);
  bytes_left -= static_cast<int64_t>(ByteCount(dtype, shape).value_or(INT64_MAX));
  if (bytes_left < 0) {
    return absl::ResourceExhaustedError(absl::StrCat(
        "a state of shape ", ToString(shape), " would be over max_bytes of its `sequences`"));
  }
  return Tensor::Make(dtype, shape, [&](std::span<std::byte> bytes) {
    const std::string& row = loop.initial_bytes;
    std::ranges::fill(bytes, std::byte{});
    for (size_t at = 0; !row.empty() && at + row.size() <= bytes.size(); at += row.size()) {
      std::memcpy(&bytes[at], row.data(), row.size());
    }
  });
}

absl::StatusOr<Tensor> StateWiring::Signal(const Control& control, const ValidInputs& given,
                                           const SequenceStep& step) const {
  using enum ControlConfig::Kind;
  const TensorSpec& spec = model_->inputs[control.input];
  Shape shape;
  for (const Formula& size : spec.shape) {
    const std::optional<Formula> known = Translate(size);
    const int64_t otherwise = shape.empty() ? LeadingSize(given) : 1;
    shape.push_back(known ? known->Evaluate(given.dims) : otherwise);
  }
  if (const ControlConfig& flag = control.config; flag.kind != kId) {
    const bool set = flag.kind == kReady || (flag.kind == kStart ? step.starts : step.ends);
    return Tensor::Generate(spec.dtype, shape,
                            [&](size_t) { return set ? flag.if_true : flag.if_false; });
  }
  uint64_t id = 0;
  const uint64_t most = spec.dtype == DType::kUInt64 ? UINT64_MAX : LimitsOf(spec.dtype).max;
  if (!absl::SimpleAtoi(step.id, &id) || id > most) {
    return Invalid("the model takes the sequence_id as ", NameOf(spec.dtype),
                   ", so it must be a whole number up to ", most);
  }
  return Tensor::Make(spec.dtype, shape, [&](std::span<std::byte> bytes) {
    const size_t width = SizeOf(spec.dtype);
    for (size_t at = 0; at < bytes.size(); at += width) std::memcpy(&bytes[at], &id, width);
  });
}

absl::StatusOr<ValidInputs> StateWiring::Complete(const ValidInputs& given,
                                                  const SequenceStep& step, const State* state,
                                                  int64_t max_bytes) const {
  std::vector<NamedTensor> all;
  const auto add = [&](size_t input, Tensor tensor) {
    all.push_back({model_->inputs[input].name, std::move(tensor)});
  };
  for (size_t i = 0; i < visible_inputs_.size(); ++i) add(visible_inputs_[i], given.tensors[i]);
  for (size_t i = 0; i < loops_.size(); ++i) {
    ASSIGN_OR_RETURN(Tensor tensor,
                     state != nullptr ? (*state)[i] : FirstState(loops_[i], given, max_bytes));
    add(loops_[i].input, std::move(tensor));
  }
  for (const Control& control : controls_) {
    ASSIGN_OR_RETURN(Tensor tensor, Signal(control, given, step));
    add(control.input, std::move(tensor));
  }
  ASSIGN_OR_RETURN(ValidInputs inputs, ValidateInputs(*model_, std::move(all)),
                   WithContext("the step does not fit its sequence's state", _));
  return inputs;
}

State StateWiring::TakeState(std::vector<Tensor>& outputs) const {
  State state;
  for (const Loop& loop : loops_) {
    const Tensor& next = outputs[loop.output];
    state.push_back(Tensor::CopyOf(next.dtype, next.shape, next.bytes));
  }
  std::vector<Tensor> visible;
  for (const size_t i : visible_outputs_) visible.push_back(std::move(outputs[i]));
  outputs = std::move(visible);
  return state;
}

}  // namespace aotiserve
