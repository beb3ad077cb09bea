#include "config/model_entry.h"

#include <algorithm>
#include <array>
#include <climits>
#include <cmath>
#include <span>

#include <absl/strings/str_cat.h>
#include <absl/strings/str_replace.h>
#include <re2/re2.h>

#include "config/exported.h"
#include "config/run_settings.h"
#include "config/text.h"
#include "config/units.h"

namespace aotiserve {
namespace {

namespace fs = std::filesystem;
using Value = const YamlValue&;
using Fields = std::vector<YamlValue::Field>;

constexpr size_t kMostSteps = 256;

enum class Kind : uint8_t { kPackage, kPythonStep, kPipeline, kExport };

// The keys of a model, and of its tensors, that mean something for each kind.
bool Applies(std::string_view key, Kind kind) {
  const auto is_among = [&](std::initializer_list<std::string_view> keys) {
    return std::ranges::count(keys, key) > 0;
  };
  if (is_among({"version", "allow_signature_change", "traffic", "shadow", "load"})) return true;
  if (kind == Kind::kExport) return is_among({"path", "export"});
  if (is_among({"inputs", "outputs", "dtype", "labels"})) return true;
  if (is_among({"steps", "routes", "hub_id", "info"})) return kind == Kind::kPipeline;
  if (is_among({"python", "files", "default", "metrics"})) return kind == Kind::kPythonStep;
  if (kind == Kind::kPackage) return key != "export";
  return kind == Kind::kPythonStep && is_among({"instances", "max_run_time", "core_files",
                                                "batching", "dims", "shape", "range"});
}

Kind KindOf(Value entry, const fs::path& folder) {
  if (entry.Has("steps")) return Kind::kPipeline;
  if (entry.Has("python")) return Kind::kPythonStep;
  const std::string path = entry.TextAt("path");
  std::error_code ignored;
  const bool is_export = path.starts_with(kHubPrefix) ||
                         (!path.empty() && fs::is_directory(ResolvePath(path, folder), ignored));
  return is_export ? Kind::kExport : Kind::kPackage;
}

Fields OnlyFor(Kind kind, Fields fields) {
  constexpr std::array kNames = {"a package", "a Python step", "a pipeline", "an exported model"};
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

Interval ReadInterval(Value value, int64_t lowest) {
  const std::vector<YamlValue> ends = value.Items();
  if (ends.size() != 2) {
    value.Expected("[min, max]");
    return {};
  }
  const int64_t min = ends[0].Integer(lowest, INT64_MAX);
  return {min, ends[1].Integer(min, INT64_MAX)};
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
      fields.emplace_back("finite", [&](Value v) { tensor.finite = v.Bool(); });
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
        {"shown", [&](Value v) { state.shown = v.Bool(); }},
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

std::map<std::string, StepConfig> ReadRoutes(Value value) {
  static const LazyRE2 kPath = {R"(/|(/[\w.-]+)+)"};
  std::map<std::string, StepConfig> routes;
  for (Value entry : value.Entries()) {
    if (!RE2::FullMatch(entry.key(), *kPath)) {
      entry.Report(Quote(entry.key()) + " is no route; write a path such as /predict");
    }
    routes[entry.key()].model = ReadName(entry);
  }
  return routes;
}

// Its name tells its type, so that two steps cannot give one series two types.
MetricConfig ReadMetric(Value value) {
  static const LazyRE2 kName = {"[a-z][a-z0-9_]*"};
  MetricConfig metric = {.name = value.key(), .help = "From a Python step."};
  const auto read_buckets = [&](Value list) {
    for (Value item : list.Items()) {
      const double bound = item.Number();
      if (!std::isfinite(bound) || (!metric.buckets.empty() && bound <= metric.buckets.back())) {
        return list.Expected("rising numbers, such as [1, 10, 100]");
      }
      metric.buckets.push_back(bound);
    }
  };
  if (!value.IsNull()) {
    value.ReadFields(
        {{"help", [&](Value v) { metric.help = v.Text(); }}, {"buckets", read_buckets}});
  }
  if (!RE2::FullMatch(metric.name, *kName)) {
    value.Report("a metric's name has small letters, digits and _, as in words_total");
  } else if (metric.name.ends_with("_total") != metric.buckets.empty()) {
    value.Report("a counter's name ends in _total, and any other metric needs `buckets`");
  }
  return metric;
}

bool ReadOnDemand(Value value) {
  if (value.Text() != "on_demand") value.Expected("on_demand");
  return true;
}

// Only the exporter knows its options.
std::map<std::string, std::string> ReadExportFlags(Value value) {
  std::map<std::string, std::string> flags;
  for (Value entry : value.Entries()) {
    if (entry.IsNull() || entry.AsBool() == false) continue;
    flags[absl::StrReplaceAll(entry.key(), {{"_", "-"}})] = entry.AsBool() ? "" : entry.Text();
  }
  return flags;
}

// Each field also adds its key to `yaml`, to be read again for each model of an export.
Fields Recorded(Fields fields, std::string& yaml) {
  for (auto& [key, read] : fields) {
    read = [&yaml, inner = std::move(read)](Value v) {
      inner(v);
      absl::StrAppend(&yaml, v.key(), ":", absl::StrReplaceAll("\n" + v.Dump(), {{"\n", "\n  "}}),
                      "\n");
    };
  }
  return fields;
}

void ReportConflicts(Value entry, const ModelConfig& model, const PackageConfig& package) {
  if (package.tf32 != Tf32::kDefault && package.isolation == Isolation::kNone) {
    entry.Report(
        "`tf32` holds for a whole process, so it needs a worker; remove `isolation: none`");
  }
  if (model.rollout.shadow && model.rollout.traffic) {
    entry.Report("a version either answers or is a shadow; keep one of `traffic` and `shadow`");
  }
  if (model.rollout.shadow && model.on_demand) {
    entry.Report("no request waits for a shadow, so none would load it; remove `load`");
  }
  if (model.rollout.shadow && entry.Has("state")) {
    entry.Report("a shadow may miss steps, so it cannot have `state`; use `traffic`");
  }
}

ExportConfig FinishExport(Value entry, ExportConfig exported, const PackageConfig& package) {
  if (entry.TextAt("path").starts_with(kHubPrefix)) {
    exported.source = entry.TextAt("path");
  } else if (entry.Has("export")) {
    entry.Report("`export` is for `path: hf:ID`, and this folder is exported already; remove it");
  }
  if (!package.devices.empty()) {
    exported.flags["device"] = package.devices[0].kind == Device::Kind::kCpu ? "cpu" : "cuda";
  }
  return exported;
}

}  // namespace

ModelConfig ReadModel(Value value, const fs::path& folder) {
  const Kind kind = KindOf(value, folder);
  ModelConfig model;
  PackageConfig package;
  PythonConfig python;
  PipelineConfig pipeline;
  ExportConfig exported;
  SequenceConfig sequences;
  Fields fields = {
      {"python", [&](Value v) { ReadFunction(v, folder, model.path, python); }},
      {"steps", [&](Value v) { pipeline.steps = ReadSteps(v); }},
      {"path", [&](Value v) { model.path = ReadPath(v, folder); }},
      {"version", [&](Value v) { model.version = v.Integer(1, INT64_MAX); }},
      {"hub_id", [&](Value v) { pipeline.hub_id = ReadName(v); }},
      {"routes", [&](Value v) { pipeline.routes = ReadRoutes(v); }},
      {"info", [&](Value v) { pipeline.info = ReadPath(v, folder); }},
      {"export", [&](Value v) { exported.flags = ReadExportFlags(v); }},
      {"model", [&](Value v) { package.model = v.Text(); }},
      {"allow_signature_change", [&](Value v) { model.allow_signature_change = v.Bool(); }},
      {"state",
       [&](Value v) {
         for (Value entry : v.Entries()) sequences.states.push_back(ReadState(entry));
       }},
      {"sequences", [&](Value v) { ReadSequenceLimits(v, sequences); }},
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
      {"load", [&](Value v) { model.on_demand = ReadOnDemand(v); }},
      {"traffic", [&](Value v) { model.rollout.traffic = ReadFraction(v, 1); }},
      {"shadow", [&](Value v) { model.rollout.shadow = ReadFraction(v, 1); }},
      {"metrics",
       [&](Value v) {
         for (Value entry : v.Entries()) python.metrics.push_back(ReadMetric(entry));
       }},
  };
  fields = OnlyFor(kind, std::move(fields));
  Fields settings = RunSettingsOf(model, package);
  settings = kind == Kind::kExport ? Recorded(std::move(settings), exported.settings)
                                   : OnlyFor(kind, std::move(settings));
  std::ranges::move(settings, std::back_inserter(fields));
  fields.emplace(fields.begin(), "name", [&](Value v) { model.name = ReadName(v); });
  value.ReadFields(fields);
  if (kind == Kind::kPackage && model.path.empty()) {
    value.Report("this model has no path; add `path: model.pt2`");
  }
  ReportConflicts(value, model, package);
  model.rollout.tolerance = package.tolerance;
  package.may_be_evicted = model.on_demand;
  if (!sequences.states.empty()) {
    package.sequences = std::move(sequences);
  } else if (sequences != SequenceConfig()) {
    value.Report("`sequences` limits a model's state; add `state: {input: output}`, or remove it");
  }
  model.kind = package;
  if (kind == Kind::kExport) model.kind = FinishExport(value, std::move(exported), package);
  if (model.IsFromHub()) model.path.clear();
  if (kind == Kind::kPythonStep) model.kind = std::move(python);
  if (kind == Kind::kPipeline) model.kind = std::move(pipeline);
  return model;
}

}  // namespace aotiserve
