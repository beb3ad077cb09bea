#include "config/model_entry.h"

#include <algorithm>
#include <array>
#include <climits>
#include <span>

#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <re2/re2.h>

#include "config/text.h"
#include "config/units.h"

namespace aotiserve {
namespace {

namespace fs = std::filesystem;
using Value = const YamlValue&;
using Fields = std::vector<YamlValue::Field>;

constexpr size_t kMostSteps = 256;

enum class Kind : uint8_t { kPackage, kPythonStep, kPipeline };

// The keys of a model, and of its tensors, that mean something for each kind.
bool Applies(std::string_view key, Kind kind) {
  const auto is_among = [&](std::initializer_list<std::string_view> keys) {
    return std::ranges::count(keys, key) > 0;
  };
  if (kind == Kind::kPackage) return !is_among({"files", "default", "hub_id"});
  if (is_among({"version", "allow_signature_change", "inputs", "outputs", "dtype", "labels"})) {
    return true;
  }
  if (kind == Kind::kPipeline) return is_among({"steps", "hub_id"});
  return is_among({"python", "files", "instances", "max_run_time", "core_files", "batching", "dims",
                   "shape", "range", "default"});
}

Fields OnlyFor(Kind kind, Fields fields) {
  constexpr std::array kNames = {"a package", "a Python step", "a pipeline"};
  const char* const name = kNames.at(static_cast<size_t>(kind));
  for (auto& [key, read] : fields) {
    if (Applies(key, kind)) continue;
    read = [name](Value v) {
      v.Report(absl::StrCat("`", v.key(), "` does not apply to ", name, "; remove it"));
    };
  }
  return fields;
}

std::string ReadName(Value value) {
  std::string name = value.Text();
  if (!name.empty() && !IsPrintableName(name)) {
    value.Expected("printable UTF-8, of 200 bytes at most");
  }
  return name;
}

bool ReadBool(Value value) {
  if (!value.AsBool()) value.Expected("true or false");
  return value.AsBool().value_or(false);
}

double ReadFraction(Value value, double most) {
  double fraction = 0;
  const std::string text = value.Text();
  const bool valid = absl::SimpleAtod(text, &fraction) && fraction >= 0 && fraction <= most;
  if (!valid && !text.empty()) {
    value.Expected(absl::StrCat("a fraction from 0 to ", most, ", such as 0.02"));
  }
  return fraction;
}

Interval ReadInterval(Value value, int64_t lowest) {
  const std::vector<YamlValue> ends = value.Items();
  if (ends.size() != 2) {
    value.Expected("[min, max]");
    return {};
  }
  const int64_t min = ends[0].Integer(lowest, INT64_MAX);
  return {min, ends[1].Integer(min, INT64_MAX)};
}

std::vector<Device> ReadDevices(Value value) {
  static const LazyRE2 kCuda = {R"(cuda(?::(\d\d?))?)"};
  std::vector<Device> devices;
  for (Value item : value.Items()) {
    const std::string text = absl::AsciiStrToLower(item.Text());
    Device device;
    if (std::optional<int> index; RE2::FullMatch(text, *kCuda, &index)) {
      device = {Device::Kind::kCuda, index.value_or(0)};
    } else if (text != "cpu") {
      if (!text.empty()) item.Expected("cpu, cuda or cuda:N");
      continue;
    }
    if (std::ranges::count(devices, device) > 0) {
      item.Report(absl::StrCat(device.ToString(), " is listed twice; raise `instances` instead"));
    }
    devices.push_back(device);
  }
  return devices;
}

Isolation ReadIsolation(Value value) {
  const std::string text = absl::AsciiStrToLower(value.Text());
  if (text == "none" || value.AsBool() == false) return Isolation::kNone;
  if (text == "process") return Isolation::kProcess;
  if (text != "auto" && !text.empty()) value.Expected("auto, none or process");
  return Isolation::kAuto;
}

BatchingConfig ReadBatching(Value value) {
  BatchingConfig batching;
  if (const std::optional<bool> enabled = value.AsBool()) {
    batching.enabled = *enabled;
  } else if (!value.IsMapping()) {
    value.Expected("off, or settings such as {max_batch_size: 32}");
  } else {
    value.ReadFields({
        {"enabled", [&](Value v) { batching.enabled = ReadBool(v); }},
        {"max_batch_size", [&](Value v) { batching.max_batch_size = v.Integer(1, INT_MAX); }},
        {"max_batch_tokens", [&](Value v) { batching.max_batch_tokens = v.Integer(1, INT_MAX); }},
        {"max_delay",
         [&](Value v) {
           batching.max_delay = ReadDuration(v, absl::ZeroDuration(), absl::Hours(1));
         }},
        {"max_queue", [&](Value v) { batching.max_queue = v.Integer(1, INT_MAX); }},
        {"max_queue_bytes", [&](Value v) { batching.max_queue_bytes = ReadSize(v); }},
    });
  }
  return batching;
}

std::optional<GraphSizes> ReadGraphSizes(Value value) {
  if (value.AsBool() == false) return std::nullopt;
  GraphSizes sizes;
  if (value.IsMapping()) {
    for (Value dim : value.Entries()) {
      for (Value size : dim.Items()) sizes[dim.key()].insert(size.Integer(1, INT_MAX));
      if (!sizes.contains(dim.key())) dim.Expected("a list of sizes such as [1, 4, 16]");
    }
  } else if (!value.AsBool()) {
    value.Expected("true, false, or sizes such as {batch: [1, 4, 16]}");
  }
  return sizes;
}

std::vector<std::string> ReadShape(Value value) {
  std::vector<std::string> shape;
  if (!value.IsList()) value.Expected("a list such as [batch, 500]");
  for (Value item : value.Items()) shape.push_back(item.Text());
  return shape;
}

void ReadLabels(Value value, const fs::path& folder, TensorConfig& tensor) {
  if (!value.IsList()) {
    tensor.label_file = ReadPath(value, folder);
    return;
  }
  for (Value label : value.Items()) tensor.labels.push_back(label.Text());
}

std::vector<TensorConfig> ReadTensors(Value value, const fs::path& folder, Kind kind) {
  std::vector<TensorConfig> tensors;
  if (kind == Kind::kPipeline && !value.IsMapping()) {
    for (Value item : value.Items()) tensors.push_back({item.Origin(), ReadName(item)});
    return tensors;
  }
  for (Value entry : value.Entries()) {
    TensorConfig tensor{.origin = entry.Origin(), .tensor = entry.key()};
    Fields fields = {
        {"name", [&](Value v) { tensor.name = ReadName(v); }},
        {"dtype", [&](Value v) { tensor.dtype = v.Text(); }},
        {"shape", [&](Value v) { tensor.shape = ReadShape(v); }},
    };
    if (value.key() == "inputs") {
      fields.emplace_back("range", [&](Value v) { tensor.range = ReadInterval(v, INT64_MIN); });
      fields.emplace_back("pad", [&](Value v) { tensor.pad = v.Number(); });
      fields.emplace_back("offsets_into", [&](Value v) { tensor.offsets_into = v.Text(); });
      fields.emplace_back("default", [&](Value v) { tensor.default_value = v.TextOrEmpty(); });
    } else {
      fields.emplace_back("labels", [&](Value v) { ReadLabels(v, folder, tensor); });
      fields.emplace_back("finite", [&](Value v) { tensor.finite = ReadBool(v); });
    }
    if (!entry.IsNull()) entry.ReadFields(OnlyFor(kind, fields));
    tensors.push_back(std::move(tensor));
  }
  return tensors;
}

StateConfig ReadState(Value value) {
  StateConfig state = {.input = value.key()};
  if (value.IsMapping()) {
    value.ReadFields({
        {"output", [&](Value v) { state.output = v.Text(); }},
        {"shown", [&](Value v) { state.shown = ReadBool(v); }},
        {"initial_shape",
         [&](Value v) {
           std::vector<int64_t>& shape = state.initial_shape.emplace();
           for (Value size : v.Items()) shape.push_back(size.Integer(-1, INT_MAX));
         }},
    });
  } else if (!value.IsNull()) {
    state.output = value.Text();
  }
  if (state.output.empty()) {
    value.Report("name the output that feeds this input, as in `state: {hidden: next_hidden}`");
  }
  return state;
}

void ReadSequenceLimits(Value value, SequenceConfig& sequences) {
  value.ReadFields({
      {"max_count", [&](Value v) { sequences.max_count = v.Integer(1, INT_MAX); }},
      {"max_bytes", [&](Value v) { sequences.max_bytes = ReadSize(v); }},
      {"max_idle",
       [&](Value v) { sequences.max_idle = ReadDuration(v, absl::Milliseconds(1), kDay); }},
  });
}

std::vector<fs::path> ReadPaths(Value value, const fs::path& folder) {
  std::vector<fs::path> paths;
  for (Value item : value.Items()) paths.push_back(ReadPath(item, folder));
  return paths;
}

void ReadFunction(Value value, const fs::path& folder, fs::path& path, PythonConfig& python) {
  static const LazyRE2 kFunction = {R"((.+):([\pL_][\pL\pN_]*))"};
  std::string file;
  const std::string text = value.Text();
  if (!RE2::FullMatch(text, *kFunction, &file, &python.function) && !text.empty()) {
    value.Expected("a file and a function or class in it, such as steps.py:tokenize");
  }
  path = ResolvePath(file, folder);
}

StepConfig ReadStep(Value value) {
  if (!value.IsMapping()) return {.model = ReadName(value)};
  const auto read_names = [](Value mapping, std::map<std::string, std::string>& names) {
    for (Value entry : mapping.Entries()) names[entry.key()] = ReadName(entry);
  };
  StepConfig step;
  value.ReadFields({
      {"model", [&](Value v) { step.model = ReadName(v); }},
      {"version", [&](Value v) { step.version = v.Integer(1, INT64_MAX); }},
      {"inputs", [&](Value v) { read_names(v, step.inputs); }},
      {"outputs", [&](Value v) { read_names(v, step.outputs); }},
      {"lengths", [&](Value v) { step.lengths = ReadName(v); }},
  });
  if (!value.Has("model")) value.Report("this step has no model; add `model: my_model`");
  return step;
}

std::vector<StepConfig> ReadSteps(Value value) {
  const std::vector<YamlValue> items = value.Items();
  std::vector<StepConfig> steps;
  if (items.empty() || items.size() > kMostSteps) {
    value.Expected(absl::StrCat("1 to ", kMostSteps, " models, such as [tokenize, bert]"));
    return steps;
  }
  std::ranges::transform(items, std::back_inserter(steps), ReadStep);
  return steps;
}

}  // namespace

ModelConfig ReadModel(Value value, const fs::path& folder) {
  Kind kind = value.Has("python") ? Kind::kPythonStep : Kind::kPackage;
  if (value.Has("steps")) kind = Kind::kPipeline;
  ModelConfig model;
  PackageConfig package;
  PythonConfig python;
  PipelineConfig pipeline;
  SequenceConfig sequences;
  Fields fields = {
      {"python", [&](Value v) { ReadFunction(v, folder, model.path, python); }},
      {"steps", [&](Value v) { pipeline.steps = ReadSteps(v); }},
      {"path", [&](Value v) { model.path = ReadPath(v, folder); }},
      {"version", [&](Value v) { model.version = v.Integer(1, INT64_MAX); }},
      {"hub_id", [&](Value v) { pipeline.hub_id = ReadName(v); }},
      {"model", [&](Value v) { package.model = v.Text(); }},
      {"device", [&](Value v) { package.devices = ReadDevices(v); }},
      {"instances", [&](Value v) { model.instances = v.Integer(1, kMostInstances); }},
      {"threads", [&](Value v) { package.threads = static_cast<int>(v.Integer(1, 1024)); }},
      {"tf32", [&](Value v) { package.tf32 = ReadBool(v) ? Tf32::kOn : Tf32::kOff; }},
      {"cuda_graphs", [&](Value v) { package.cuda_graphs = ReadGraphSizes(v); }},
      {"isolation", [&](Value v) { package.isolation = ReadIsolation(v); }},
      {"max_run_time",
       [&](Value v) { model.max_run_time = ReadDuration(v, absl::Milliseconds(1), kDay); }},
      {"core_files", [&](Value v) { model.core_files = ReadBool(v); }},
      {"allow_signature_change", [&](Value v) { model.allow_signature_change = ReadBool(v); }},
      {"batching", [&](Value v) { model.batching = ReadBatching(v); }},
      {"state",
       [&](Value v) {
         for (Value entry : v.Entries()) sequences.states.push_back(ReadState(entry));
       }},
      {"sequences", [&](Value v) { ReadSequenceLimits(v, sequences); }},
      {"tolerance", [&](Value v) { package.tolerance = ReadFraction(v, 1); }},
      {"audit", [&](Value v) { package.audit = ReadFraction(v, 0.5); }},
      {"dims",
       [&](Value v) {
         for (Value dim : v.Entries()) {
           model.dims.push_back({dim.Origin(), dim.key(), ReadInterval(dim, 0)});
         }
       }},
      {"inputs", [&](Value v) { model.inputs = ReadTensors(v, folder, kind); }},
      {"outputs", [&](Value v) { model.outputs = ReadTensors(v, folder, kind); }},
      {"sample", [&](Value v) { package.sample = ReadPath(v, folder); }},
      {"op_libraries", [&](Value v) { package.op_libraries = ReadPaths(v, folder); }},
      {"files", [&](Value v) { python.files = ReadPaths(v, folder); }},
  };
  fields = OnlyFor(kind, std::move(fields));
  fields.emplace(fields.begin(), "name", [&](Value v) { model.name = ReadName(v); });
  value.ReadFields(fields);
  if (kind == Kind::kPackage && model.path.empty()) {
    value.Report("this model has no path; add `path: model.pt2`");
  }
  if (package.tf32 != Tf32::kDefault && package.isolation == Isolation::kNone) {
    value.Report(
        "`tf32` holds for a whole process, so it needs a worker; remove `isolation: none`");
  }
  if (!sequences.states.empty()) {
    package.sequences = std::move(sequences);
  } else if (sequences != SequenceConfig()) {
    value.Report("`sequences` limits a model's state; add `state: {input: output}`, or remove it");
  }
  model.kind = std::move(package);
  if (kind == Kind::kPythonStep) model.kind = std::move(python);
  if (kind == Kind::kPipeline) model.kind = std::move(pipeline);
  return model;
}

}  // namespace aotiserve
