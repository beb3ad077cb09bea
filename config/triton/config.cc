#include "config/triton/config.h"

#include <algorithm>
#include <map>
#include <ranges>

#include <absl/status/status_macros.h>
#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/strip.h>
#include <google/protobuf/io/tokenizer.h>
#include <google/protobuf/io/zero_copy_stream_impl_lite.h>
#include <google/protobuf/text_format.h>

#include "config/text.h"
#include "config/triton/agents.h"
#include "config/triton/ensemble.h"
#include "config/triton/sequences.h"
#include "config/triton/torchscript.h"
#include "inference/model_config.pb.h"

namespace aotiserve {
namespace {

using google::protobuf::FieldDescriptor;
using google::protobuf::Message;
using Config = inference::ModelConfig;
using Group = inference::ModelInstanceGroup;

constexpr std::string_view kTorchScriptPlatform = "pytorch_libtorch";

// Every setting that is in none of these lists is ignored, with a warning.
// clang-format off
constexpr std::array kFollowed = std::to_array<std::string_view>(
    {"name", "platform", "backend", "version_policy", "default_model_filename", "max_batch_size",
     "input", "output", "data_type", "dims", "reshape", "instance_group", "count", "kind", "gpus",
     "dynamic_batching", "max_queue_delay_microseconds", "default_queue_policy", "max_queue_size",
     "model_transaction_policy", "model_repository_agents", "label_filename", "sequence_batching",
     "max_sequence_idle_microseconds", "control_input", "direct", "oldest", "state", "input_name",
     "output_name", "initial_state", "ensemble_scheduling", "step", "model_name", "model_version",
     "input_map", "output_map"});
// clang-format on
// All that these hold is followed.
constexpr std::array kFollowedWhole =
    std::to_array<std::string_view>({"version_policy", "reshape", "model_repository_agents",
                                     "control_input", "initial_state", "input_map", "output_map"});
constexpr std::array kChangesAnswers = std::to_array<std::string_view>(
    {"iterative_sequence", "model_namespace", "batch_input", "batch_output", "decoupled",
     "cc_model_filenames", "runtime", "is_shape_tensor", "allow_ragged_batch", "optional",
     "is_non_linear_format_io"});

// Keeps the first mistake. An unknown field is one, except in a group that we do not read.
class Mistakes final : public google::protobuf::io::ErrorCollector {
 public:
  void RecordError(int line, int /*column*/, std::string_view message) override {
    if (first.empty()) first = absl::StrCat(":", line + 1, ": ", Printable(message));
  }
  void RecordWarning(int line, int column, std::string_view message) override {
    if (!absl::StrContains(message, "\"inference.Unread\"")) RecordError(line, column, message);
  }

  std::string first;

 private:
  static std::string Printable(std::string_view text) {
    return IsPrintableName(text) ? std::string(text) : Quote(text);
  }
};

// The parser cannot skip an unknown field that has a list with no colon, or a comma after it. This
// gives the same tokens on the same lines, without either.
std::string Punctuate(std::string_view text, Mistakes& mistakes) {
  using google::protobuf::io::Tokenizer;
  google::protobuf::io::ArrayInputStream stream(text.data(), static_cast<int>(text.size()));
  Tokenizer tokens(&stream, &mistakes);
  tokens.set_comment_style(Tokenizer::SH_COMMENT_STYLE);
  tokens.set_allow_f_after_float(true);
  std::string result;
  std::string open;  // The brackets.
  while (mistakes.first.empty() && tokens.Next()) {
    const std::string& token = tokens.current().text;
    result.append(tokens.current().line - tokens.previous().line, '\n');
    if (token == "[" && tokens.previous().type == Tokenizer::TYPE_IDENTIFIER) result += ':';
    if (token == "[" || token == "{" || token == "<") open += token;
    if ((token == "]" || token == "}" || token == ">") && !open.empty()) open.pop_back();
    if (open.ends_with('[') || (token != "," && token != ";")) absl::StrAppend(&result, token, " ");
  }
  return result;
}

// Generated configs spell out settings that ask for nothing.
void ClearDefaults(Config& config) {
  if (config.runtime() == "libtriton_pytorch.so") config.clear_runtime();
  const auto is_blank = [](const auto& entry) {
    return entry.first.empty() || entry.second.empty();
  };
  if (std::ranges::all_of(config.cc_model_filenames(), is_blank)) config.clear_cc_model_filenames();
}

absl::StatusOr<Config> Parse(std::string_view text, const std::string& file) {
  Mistakes mistakes;
  google::protobuf::TextFormat::Parser parser;
  parser.AllowUnknownField(true);
  parser.SetRecursionLimit(32);
  parser.RecordErrorsTo(&mistakes);
  Config config;
  const std::string tidy = Punctuate(WithoutByteOrderMark(text), mistakes);
  const bool parsed = parser.ParseFromString(tidy, &config);
  if (!parsed || !mistakes.first.empty()) return Invalid(file, mistakes.first);
  ClearDefaults(config);
  return config;
}

// Adds the paths of the settings in `message` that have no effect.
absl::Status Review(const Message& message, const std::string& prefix,
                    std::set<std::string>& ignored) {
  const google::protobuf::Reflection& reflection = *message.GetReflection();
  std::vector<const FieldDescriptor*> fields;
  reflection.ListFields(message, &fields);
  for (const FieldDescriptor* field : fields) {
    const std::string path = absl::StrCat(prefix, field->name());
    if (std::ranges::count(kChangesAnswers, field->name()) > 0) {
      return Invalid("`", path, "` is not supported, and answers would differ without it");
    }
    if (std::ranges::count(kFollowed, field->name()) == 0) {
      ignored.insert(path);
    } else if (field->message_type() && std::ranges::count(kFollowedWhole, field->name()) == 0) {
      for (int i = 0; i < (field->is_repeated() ? reflection.FieldSize(message, field) : 1); ++i) {
        RETURN_IF_ERROR(Review(field->is_repeated()
                                   ? reflection.GetRepeatedMessage(message, field, i)
                                   : reflection.GetMessage(message, field),
                               path + ".", ignored));
      }
    }
  }
  return absl::OkStatus();
}

absl::Status CheckIdentity(const Config& config, const std::string& name) {
  constexpr std::array kKnown = {std::string_view(), kPlatform, kEnsemblePlatform,
                                 kTorchScriptPlatform};
  const bool other_platform = std::ranges::count(kKnown, config.platform()) == 0;
  if (other_platform || (!config.backend().empty() && config.backend() != "pytorch")) {
    return Invalid("it is for ", Quote(other_platform ? config.platform() : config.backend()),
                   ", and only the platform ", Quote(kPlatform),
                   " is served; --skip-failed leaves it out");
  }
  if (config.name().empty() || config.name() == name) return absl::OkStatus();
  return Invalid("its name is ", Quote(config.name()), ", but its folder's is ", Quote(name));
}

// How many sizes are free, and the product of the others.
std::pair<int64_t, double> Volume(const std::vector<int64_t>& shape) {
  double product = 1;
  for (const int64_t size : shape) product *= size == -1 ? 1 : static_cast<double>(size);
  return {std::ranges::count(shape, -1), product};
}

absl::StatusOr<TensorConfig> ReadTensor(const auto& tensor, const Config& config,
                                        const std::string& file) {
  const bool batched = config.max_batch_size() > 0;
  const bool is_ensemble = config.has_ensemble_scheduling();
  if (!IsPrintableName(tensor.name())) return Invalid("it needs a printable `name`");
  TensorConfig entry = {
      .origin = file, .tensor = tensor.name(), .name = tensor.name(), .match_loosely = true};
  if (tensor.data_type() == inference::TYPE_STRING && is_ensemble) {
    entry.dtype = "bytes";
  } else if (tensor.data_type() != inference::TYPE_INVALID) {
    const std::string_view datatype = inference::DataType_Name(tensor.data_type());
    ASSIGN_OR_RETURN(const size_t i, FindDatatype(absl::StripPrefix(datatype, "TYPE_")));
    entry.dtype = kDatatypes[i].second;
  }
  const auto whole = [&](const auto& dims) {
    std::vector<int64_t> shape(dims.size() + (batched ? 1 : 0), -1);
    std::ranges::copy_backward(dims, shape.end());
    return shape;
  };
  const TritonShape shape = {
      whole(tensor.dims()), whole(tensor.has_reshape() ? tensor.reshape().shape() : tensor.dims())};
  if (Volume(shape.outer) != Volume(shape.inner)) {
    return Invalid("its `dims` and its `reshape` hold different numbers of elements");
  }
  entry.triton_shape = shape;
  return entry;
}

absl::Status ReadTensors(const auto& tensors, std::string_view role, const Config& config,
                         const std::string& file, std::vector<TensorConfig>& entries) {
  for (const auto& tensor : tensors) {
    ASSIGN_OR_RETURN(entries.emplace_back(), ReadTensor(tensor, config, file),
                     WithContext(absl::StrCat(role, " ", Quote(tensor.name())), _));
  }
  return absl::OkStatus();
}

void FindLabels(const Config& config, const std::filesystem::path& file, ModelConfig& model) {
  for (int i = 0; i < config.output_size(); ++i) {
    const std::string& name = config.output(i).label_filename();
    if (!name.empty()) model.outputs[i].label_file = file.parent_path() / name;
  }
}

absl::Status ReadInstances(const Config& config, ModelConfig& model) {
  constexpr int kAnyDevice = -2;
  constexpr int kCpu = -1;
  constexpr int kMostGpus = 100;
  std::map<int, int64_t> counts;  // By GPU.
  model.package().every_gpu = true;
  for (const Group& group : config.instance_group()) {
    std::vector<int> places(group.gpus().begin(), group.gpus().end());
    if (std::ranges::any_of(places, [](int gpu) { return gpu < 0 || gpu >= kMostGpus; })) {
      return Invalid("`gpus` must be from 0 to ", kMostGpus - 1);
    }
    if (!places.empty() || group.kind() == Group::KIND_MODEL) model.package().every_gpu = false;
    if (group.kind() == Group::KIND_CPU) places = {kCpu};
    if (places.empty()) places = {group.kind() == Group::KIND_GPU ? 0 : kAnyDevice};
    for (const int place : places) counts[place] += std::max(group.count(), 1);
  }
  if (counts.contains(kCpu) && counts.rbegin()->first >= 0) {
    return Invalid("a package runs on the CPU or on GPUs, so keep one kind of `instance_group`");
  }
  for (const auto& [place, count] : counts) {
    if (count > kMostInstances) return Invalid("`count` may be ", kMostInstances, " at most");
    model.instances = std::max<int>(model.instances.value_or(0), static_cast<int>(count));
    if (place == kCpu) model.package().devices.push_back({});
    if (place >= 0) model.package().devices.push_back({Device::Kind::kCuda, place});
  }
  if (std::ranges::any_of(counts, [&](const auto& on) { return on.second != model.instances; })) {
    model.warnings.push_back(
        absl::StrCat("its instance groups differ in `count`, and each device gets ",
                     model.instances.value_or(1)));
  }
  return absl::OkStatus();
}

absl::StatusOr<BatchingConfig> ReadBatching(const Config& config) {
  if (config.max_batch_size() < 0) return Invalid("`max_batch_size` must be 0 or more");
  const inference::ModelDynamicBatching& dynamic = config.dynamic_batching();
  const uint64_t delay =
      std::max({dynamic.max_queue_delay_microseconds(),
                config.sequence_batching().direct().max_queue_delay_microseconds(),
                config.sequence_batching().oldest().max_queue_delay_microseconds()});
  BatchingConfig batching = {.enabled = config.max_batch_size() > 0,
                             .max_delay = absl::Microseconds(delay)};
  if (batching.max_delay > absl::Hours(1) || batching.max_delay < absl::ZeroDuration()) {
    return Invalid("`max_queue_delay_microseconds` may be an hour at most");
  }
  if (batching.enabled) batching.max_batch_size = config.max_batch_size();
  if (const uint32_t size = dynamic.default_queue_policy().max_queue_size()) {
    batching.max_queue = size;
  }
  return batching;
}

// One that `specific` names may be missing, and then fails to load.
std::set<int64_t> PickVersions(const inference::ModelVersionPolicy& policy,
                               std::set<int64_t> versions) {
  if (policy.has_specific()) {
    versions = {policy.specific().versions().begin(), policy.specific().versions().end()};
    std::erase_if(versions, [](int64_t version) { return version < 0; });
  } else if (!policy.has_all()) {
    const size_t wanted = std::max(policy.latest().num_versions(), 1U);
    while (versions.size() > wanted) versions.erase(versions.begin());
  }
  return versions;
}

absl::StatusOr<std::vector<ModelConfig>> Translate(const Config& config,
                                                   const std::filesystem::path& file,
                                                   const std::set<int64_t>& versions) {
  ModelConfig model = {.name = file.parent_path().filename()};
  RETURN_IF_ERROR(CheckIdentity(config, model.name));
  std::set<std::string> ignored;
  RETURN_IF_ERROR(Review(config, "", ignored));
  for (const std::string& setting : ignored) {
    model.warnings.push_back(absl::StrCat(file.string(), ": `", setting, "` is ignored"));
  }
  RETURN_IF_ERROR(ReadTensors(config.input(), "input", config, file, model.inputs));
  RETURN_IF_ERROR(ReadTensors(config.output(), "output", config, file, model.outputs));
  FindLabels(config, file, model);
  if (config.has_sequence_batching()) {
    RETURN_IF_ERROR(WithContext("`sequence_batching`", ReadSequenceBatching(config, file, model)));
  }
  RETURN_IF_ERROR(ReadInstances(config, model));
  ASSIGN_OR_RETURN(model.batching, ReadBatching(config));

  if (config.has_ensemble_scheduling() || config.platform() == kEnsemblePlatform) {
    ASSIGN_OR_RETURN(model.kind.emplace<PipelineConfig>().steps,
                     ReadEnsemble(config.ensemble_scheduling()),
                     WithContext("`ensemble_scheduling`", _));
    // Its version folder is empty, so git and object stores lose it.
    model.version = versions.empty() ? 1 : *versions.rbegin();
    return std::vector{model};
  }

  const std::string& named = config.default_model_filename();
  const std::set<int64_t> served = PickVersions(config.version_policy(), versions);
  ASSIGN_OR_RETURN(const Checksums checksums, ReadChecksums(config.model_repository_agents()));
  std::vector<ModelConfig> models;
  for (const int64_t version : served) {
    model.version = version;
    model.md5_checksums = ChecksumsFor(version, served, checksums, file.parent_path());
    model.path =
        file.parent_path() / absl::StrCat(version, "/", named.empty() ? "model.pt2" : named);
    const bool torchscript = config.platform() == kTorchScriptPlatform || HasOnlyTorchScript(model);
    model.problem = torchscript ? AskForExport(model) : absl::OkStatus();
    models.push_back(model);
  }
  if (models.empty()) return Invalid("there is no version to serve; add 1/model.pt2 beside it");
  return models;
}

}  // namespace

absl::StatusOr<size_t> FindDatatype(std::string_view datatype) {
  const auto names = kDatatypes | std::views::keys;
  const size_t i = std::ranges::find(names, datatype) - names.begin();
  if (i < names.size()) return i;
  return Invalid("datatype ", Quote(datatype), " is not supported; ",
                 Choices(std::vector<std::string>(names.begin(), names.end())));
}

absl::StatusOr<std::vector<ModelConfig>> ParseTritonConfig(const std::string& text,
                                                           const std::filesystem::path& file,
                                                           const std::set<int64_t>& versions) {
  ASSIGN_OR_RETURN(const Config config, Parse(text, file));
  ASSIGN_OR_RETURN(std::vector<ModelConfig> models, Translate(config, file, versions),
                   WithContext(file.string(), _));
  return models;
}

}  // namespace aotiserve
