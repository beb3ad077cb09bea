#include "config/triton/sequences.h"

#include <algorithm>

#include <absl/status/status_macros.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/strip.h>

#include "config/text.h"
#include "config/triton/config.h"

namespace aotiserve {
namespace {

using Batching = inference::ModelSequenceBatching;

absl::StatusOr<TensorConfig> MakeEntry(const std::string& name, inference::DataType type,
                                       const std::string& file) {
  if (!IsPrintableName(name)) return absl::InvalidArgumentError("it needs a printable name");
  TensorConfig entry = {.origin = file, .tensor = name, .name = name, .match_loosely = true};
  if (type == inference::TYPE_INVALID) return entry;
  ASSIGN_OR_RETURN(const size_t i,
                   FindDatatype(absl::StripPrefix(inference::DataType_Name(type), "TYPE_")));
  entry.dtype = kDatatypes[i].second;
  return entry;
}

// Sets the two values of a flag, and gives their type.
absl::StatusOr<inference::DataType> ReadFlag(const Batching::Control& given, ControlConfig& flag) {
  std::vector<double> values(given.int32_false_true().begin(), given.int32_false_true().end());
  values.insert(values.end(), given.fp32_false_true().begin(), given.fp32_false_true().end());
  values.insert(values.end(), given.bool_false_true().begin(), given.bool_false_true().end());
  if (values.size() == 2) {
    flag.if_false = values[0];
    flag.if_true = values[1];
    if (given.int32_false_true_size() == 2) return inference::TYPE_INT32;
    if (given.fp32_false_true_size() == 2) return inference::TYPE_FP32;
    if (given.bool_false_true_size() == 2) return inference::TYPE_BOOL;
  }
  return absl::InvalidArgumentError(
      "it needs two values in one of `int32_false_true`, `fp32_false_true` and `bool_false_true`");
}

absl::StatusOr<ControlConfig> ReadControl(const Batching::ControlInput& given,
                                          const std::string& file, ModelConfig& model) {
  using enum ControlConfig::Kind;
  constexpr std::array kKinds = {kStart, kReady, kEnd, kId};  // By Triton's numbers.
  if (given.control_size() != 1 || !Batching::Control::Kind_IsValid(given.control(0).kind())) {
    return absl::InvalidArgumentError("it needs one `control`, of a known `kind`");
  }
  ControlConfig control = {kKinds[given.control(0).kind()], given.name()};
  inference::DataType type = given.control(0).data_type();
  if (control.kind != kId) {
    ASSIGN_OR_RETURN(type, ReadFlag(given.control(0), control));
  }
  ASSIGN_OR_RETURN(model.inputs.emplace_back(), MakeEntry(given.name(), type, file));
  return control;
}

absl::StatusOr<StateConfig> ReadState(const Batching::State& given, bool batched,
                                      const std::filesystem::path& file, ModelConfig& model) {
  if (given.initial_state_size() > 1) {
    return absl::InvalidArgumentError("it may have only one `initial_state`");
  }
  const auto with_rows = [&](const auto& dims) {
    std::vector<int64_t> shape(dims.size() + (batched ? 1 : 0), -1);
    std::ranges::copy_backward(dims, shape.end());
    return shape;
  };
  const auto add = [&](const std::string& name, std::vector<TensorConfig>& to) -> absl::Status {
    ASSIGN_OR_RETURN(to.emplace_back(), MakeEntry(name, given.data_type(), file));
    to.back().triton_shape = {with_rows(given.dims()), with_rows(given.dims())};
    return absl::OkStatus();
  };
  StateConfig state = {given.input_name(), given.output_name()};
  state.shown = std::ranges::count(model.outputs, state.output, &TensorConfig::tensor) > 0;
  RETURN_IF_ERROR(add(state.input, model.inputs));
  RETURN_IF_ERROR(state.shown ? absl::OkStatus() : add(state.output, model.outputs));

  const bool has_initial = given.initial_state_size() == 1;
  const auto& dims = has_initial ? given.initial_state(0).dims() : given.dims();
  std::vector<int64_t> sizes(dims.begin(), dims.end());
  std::ranges::replace_if(sizes, [](int64_t size) { return size < 0; }, 1);  // As Triton does.
  state.initial_shape = with_rows(sizes);
  if (has_initial && given.initial_state(0).has_data_file()) {
    state.initial_file = file.parent_path() / "initial_state" / given.initial_state(0).data_file();
  }
  return state;
}

}  // namespace

absl::Status ReadSequenceBatching(const inference::ModelConfig& config,
                                  const std::filesystem::path& file, ModelConfig& model) {
  const Batching& given = config.sequence_batching();
  SequenceConfig sequences;
  if (const uint64_t idle = given.max_sequence_idle_microseconds()) {
    sequences.max_idle = absl::Microseconds(std::min<uint64_t>(idle, INT64_MAX));
  }
  for (const Batching::ControlInput& input : given.control_input()) {
    ASSIGN_OR_RETURN(sequences.controls.emplace_back(), ReadControl(input, file, model),
                     WithContext(absl::StrCat("control input ", Quote(input.name())), _));
  }
  for (const Batching::State& state : given.state()) {
    ASSIGN_OR_RETURN(sequences.states.emplace_back(),
                     ReadState(state, config.max_batch_size() > 0, file, model),
                     WithContext(absl::StrCat("state ", Quote(state.input_name())), _));
  }
  model.package().sequences = std::move(sequences);
  return absl::OkStatus();
}

}  // namespace aotiserve
