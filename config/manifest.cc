#include "config/manifest.h"

#include <algorithm>
#include <bit>
#include <climits>
#include <cstdlib>
#include <map>
#include <tuple>

#include <absl/strings/ascii.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_replace.h>
#include <absl/strings/string_view.h>
#include <re2/re2.h>

#include "config/load_order.h"
#include "config/model_entry.h"
#include "config/text.h"
#include "config/units.h"

namespace aotiserve {
namespace {

namespace fs = std::filesystem;
using Value = const YamlValue&;

constexpr int kLargestOutputs = 2047 << 20;  // Protobuf's limit, less names and shapes.
constexpr size_t kMostProblems = 100;

// Where each name and version stands in the file.
using Origins = std::map<std::pair<std::string, int64_t>, std::string>;

void FindUnknownSteps(const Origins& origins, Manifest& manifest) {
  std::set<std::string> names;
  for (const auto& [model, origin] : origins) names.insert(model.first);
  std::erase_if(manifest.models, [&](const ModelConfig& model) {
    const std::vector<StepConfig> steps = model.Dependencies();
    const auto step = std::ranges::find_if(steps, [&](const StepConfig& one) {
      return one.version ? !origins.contains({one.model, *one.version})
                         : !names.contains(one.model);
    });
    if (step == steps.end()) return false;
    manifest.problems.push_back(
        absl::StrCat(origins.at({model.name, model.version}), ": its step ", Quote(step->model),
                     " is not among the models",
                     names.contains(step->model)
                         ? absl::StrCat(" with version ", step->version.value_or(0))
                         : "; " + Suggest(step->model, std::vector(names.begin(), names.end()))));
    return true;
  });
}

void CheckShares(const Origins& origins, Manifest& manifest) {
  constexpr double kRounding = 1e-9;
  std::map<std::string, std::pair<double, bool>>
      by_name;  // All traffic, and whether it has a base.
  for (const ModelConfig& model : manifest.models) {
    by_name[model.name].first += model.rollout.traffic.value_or(0);
    by_name[model.name].second |= model.rollout.IsBase();
  }
  for (const auto& [name, shares] : by_name) {
    const auto [traffic, has_base] = shares;
    if (traffic <= 1 + kRounding && (has_base || traffic >= 1 - kRounding)) continue;
    manifest.problems.push_back(absl::StrCat(
        origins.lower_bound({name, 0})->second, ": the `traffic` of the versions of ", Quote(name),
        " adds up to ", traffic,
        traffic > 1 ? ", and 1 is all of it"
                    : "; add a version with neither `traffic` nor `shadow`, to take the rest"));
  }
}

// A pipeline keeps its steps loaded. Only the processes of a Python step can wait for a request.
void KeepStepsLoaded(const Origins& origins, Manifest& manifest) {
  const std::set<std::string> outermost = OutermostNames(manifest.models);
  for (ModelConfig& model : manifest.models) {
    if (!model.on_demand || outermost.contains(model.name)) continue;
    model.on_demand = false;
    if (auto* python = std::get_if<PythonConfig>(&model.kind)) {
      python->starts_late = true;
    } else {
      manifest.problems.push_back(
          absl::StrCat(origins.at({model.name, model.version}),
                       ": a pipeline keeps this model loaded; remove `load`, or put the pipeline's "
                       "manifest in a folder, and load that folder on demand"));
    }
  }
}

void ReadModels(Value list, const fs::path& folder, Manifest& manifest) {
  if (!list.IsList()) return list.Expected("a list: start each model with `- name:`");
  Origins origins;
  for (Value entry : list.Items()) {
    const size_t problems_before = manifest.problems.size();
    if (problems_before >= kMostProblems) return entry.Report("too many problems; stopping here");
    if (!entry.IsMapping()) {
      entry.Report("each model needs a `name:` and a `path:`");
      continue;
    }
    ModelConfig model = ReadModel(entry, folder);
    const auto [first, is_new] =
        origins.emplace(std::pair(model.name, model.version), entry.Origin());
    if (model.name.empty()) {
      entry.Report("this model has no name; add `name: my_model`");
    } else if (!is_new) {
      entry.Report(absl::StrCat("the name ", Quote(model.name), " is already used at ",
                                first->second, "; give this model another name or `version`"));
    }
    if (manifest.problems.size() == problems_before) manifest.models.push_back(std::move(model));
  }
  FindUnknownSteps(origins, manifest);
  KeepStepsLoaded(origins, manifest);
  if (manifest.problems.empty()) CheckShares(origins, manifest);
}

// A template with an unset variable must not open the server to everyone.
void RefuseBlank(Value mapping, std::string_view key) {
  if (mapping.Has(key)) return;
  for (Value entry : mapping.Entries()) {
    if (entry.key() != key) continue;
    entry.Report(
        absl::StrCat("`", key, "` is blank; name a file, or remove the key to admit any client"));
  }
}

// A bare name is looked for on the PATH.
fs::path ReadProgram(Value value, const fs::path& folder) {
  const std::string text = value.Text();
  return text.find('/') == std::string::npos ? fs::path(text) : ResolvePath(text, folder);
}

TlsConfig ReadTls(Value value, const fs::path& folder) {
  TlsConfig tls;
  value.ReadFields({
      {"certificate", [&](Value v) { tls.certificate = ReadPath(v, folder); }},
      {"key", [&](Value v) { tls.key = ReadPath(v, folder); }},
      {"client_ca", [&](Value v) { tls.client_ca = ReadPath(v, folder); }},
  });
  if (!value.IsMapping()) return tls;
  if (tls.certificate.empty() || tls.key.empty()) {
    value.Report("TLS needs both `certificate` and `key`");
  }
  RefuseBlank(value, "client_ca");
  return tls;
}

// gRPC allows fewer characters than HTTP does, and gives names in lower case.
std::string ReadHeaderName(Value value) {
  static const LazyRE2 kName = {"[0-9a-z_.-]+"};
  std::string name = absl::AsciiStrToLower(value.Text());
  if (!RE2::FullMatch(name, *kName)) value.Expected("the name of a header, such as x-tenant");
  return name;
}

int ReadMessageSize(Value value) {
  const std::optional<int> size = ParseMessageSize(value.Text());
  if (!size) value.Expected("a size from 1kB to under 2GiB, such as 64MiB");
  return size.value_or(0);
}

ServerConfig ReadServer(Value value, const fs::path& folder) {
  ServerConfig server;
  Limits& limits = server.limits;
  const auto count = [](Value v) { return static_cast<int>(v.Integer(1, 1'000'000)); };
  const auto port = [](Value v) { return static_cast<int>(v.Integer(0, 65535)); };
  const auto duration = [](Value v) { return ReadDuration(v, absl::ZeroDuration(), kDay); };
  value.ReadFields({
      {"host", [&](Value v) { server.host = v.Text(); }},
      {"grpc_port", [&](Value v) { server.grpc_port = port(v); }},
      {"http_port", [&](Value v) { server.http_port = port(v); }},
      {"metrics_port", [&](Value v) { server.metrics_port = port(v); }},
      {"health_port", [&](Value v) { server.health_port = port(v); }},
      {"tls", [&](Value v) { server.tls = ReadTls(v, folder); }},
      {"api_key_file", [&](Value v) { server.api_key_file = ReadPath(v, folder); }},
      {"caller_header", [&](Value v) { server.caller_header = ReadHeaderName(v); }},
      {"python", [&](Value v) { server.python = ReadProgram(v, folder); }},
      {"shutdown_delay", [&](Value v) { server.shutdown_delay = duration(v); }},
      {"drain_timeout", [&](Value v) { server.drain_timeout = duration(v); }},
      {"max_connection_age", [&](Value v) { server.max_connection_age = duration(v); }},
      {"max_message_size", [&](Value v) { limits.max_message_size = ReadMessageSize(v); }},
      {"max_tensors", [&](Value v) { limits.max_tensors = count(v); }},
      {"max_rank", [&](Value v) { limits.max_rank = v.Integer(1, 100); }},
      {"max_output_size",
       [&](Value v) { limits.max_output_size = std::min(ReadMessageSize(v), kLargestOutputs); }},
      {"max_queue_bytes", [&](Value v) { limits.max_queue_bytes = ReadSize(v); }},
      {"max_memory", [&](Value v) { limits.max_memory = ReadSize(v); }},
      {"max_model_memory", [&](Value v) { server.max_model_memory = ReadSize(v); }},
      {"slow_request", [&](Value v) { server.slow_request = duration(v); }},
      {"access_log", [&](Value v) { server.access_log = v.Bool(); }},
      {"max_concurrent_streams", [&](Value v) { limits.max_concurrent_streams = count(v); }},
      {"max_connections", [&](Value v) { limits.max_connections = count(v); }},
      {"stall_timeout",
       [&](Value v) { limits.stall_timeout = ReadDuration(v, absl::Seconds(1), kDay); }},
      {"cache",
       [&](Value v) {
         if (v.AsBool() != true) server.cache = v.AsBool() ? fs::path() : ReadPath(v, folder);
       }},
  });
  if (value.IsMapping()) RefuseBlank(value, "api_key_file");
  return server;
}

}  // namespace

std::string Interval::ToString() const {
  return max == INT64_MAX ? absl::StrCat(min, " or more") : absl::StrCat(min, "..", max);
}

std::string Device::ToString() const {
  return kind == Kind::kCpu ? "cpu" : absl::StrCat("cuda:", index);
}

std::vector<StepConfig> ModelConfig::Dependencies() const {
  const PipelineConfig* pipeline = As<PipelineConfig>();
  if (pipeline == nullptr) return {};
  std::vector<StepConfig> all = pipeline->steps;
  for (const auto& [route, target] : pipeline->routes) {
    if (target.model != name) all.push_back(target);
  }
  return all;
}

fs::path ServerConfig::CacheFolder() const {
  if (cache) return *cache;
  const auto variable = [](const char* name) -> fs::path {
    return absl::NullSafeStringView(std::getenv(name));
  };
  if (const fs::path own = variable("AOTISERVE_CACHE"); !own.empty()) {
    return own == "off" ? "" : own;
  }
  if (const fs::path all = variable("XDG_CACHE_HOME"); !all.empty()) {
    return all / "aotiserve/probes";
  }
  const fs::path home = variable("HOME");
  return home.empty() ? home : home / ".cache/aotiserve/probes";
}

std::string ServerConfig::Address(int port) const {
  const bool bare_ipv6 = host.find(':') != std::string::npos && !host.starts_with('[');
  return absl::StrCat(bare_ipv6 ? absl::StrCat("[", host, "]") : host, ":", port);
}

absl::Status ServerConfig::CannotListen(int port, std::string_view flag) const {
  return absl::UnavailableError(absl::StrCat("cannot listen on ", Quote(Address(port)),
                                             "; check that the host is ",
                                             "this machine's, or pick a free port with ", flag));
}

bool TensorConfig::operator==(const TensorConfig& other) const {
  const auto settings = [](const TensorConfig& c) {
    const auto pad_bits = std::bit_cast<uint64_t>(c.pad.value_or(0));  // A NaN equals itself.
    return std::tuple(c.tensor, c.name, c.dtype, c.shape, c.range, c.pad.has_value(), pad_bits,
                      c.offsets_into, c.finite, c.match_loosely, c.triton_shape, c.labels,
                      c.label_file, c.default_value);
  };
  return settings(*this) == settings(other);
}

bool DimConfig::operator==(const DimConfig& other) const {
  return dim == other.dim && bounds == other.bounds;
}

Manifest ParseManifest(const std::string& text, const fs::path& file) {
  Manifest manifest;
  const std::optional<YamlValue> root = YamlValue::Parse(text, file, manifest.problems);
  if (!root) return manifest;
  root->ReadFields({
      {"server", [&](Value v) { manifest.server = ReadServer(v, file.parent_path()); }},
      {"models", [&](Value v) { ReadModels(v, file.parent_path(), manifest); }},
  });
  if (manifest.models.empty() && manifest.problems.empty()) {
    root->Report("there are no models; add `models: [{name: my_model, path: model.pt2}]`");
  }
  PairVersions(manifest.models);
  return manifest;
}

std::optional<int> ParseMessageSize(std::string_view text) {
  const std::optional<int64_t> size = ParseSize(text);
  if (!size || *size < 1000 || *size > INT_MAX) return std::nullopt;
  return static_cast<int>(*size);
}

std::optional<absl::Duration> ParseDuration(std::string_view text) {
  absl::Duration duration;
  const bool valid =
      absl::ParseDuration(absl::StrReplaceAll(text, {{" ", ""}, {"µ", "u"}}), &duration);
  if (!valid || duration < absl::ZeroDuration() || duration > kDay) return std::nullopt;
  return duration;
}

bool IsPrintableName(std::string_view name) {
  return !name.empty() && name.size() <= 200 && IsPrintable(name);
}

}  // namespace aotiserve
