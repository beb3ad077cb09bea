#include "config/manifest.h"

#include <algorithm>
#include <bit>
#include <climits>
#include <cmath>
#include <cstdlib>
#include <map>
#include <tuple>

#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_replace.h>
#include <absl/strings/string_view.h>
#include <re2/re2.h>

#include "config/text.h"
#include "config/yaml_value.h"

namespace aotiserve {
namespace {

namespace fs = std::filesystem;
using Value = const YamlValue&;

constexpr int kLargestOutputs = 2047 << 20;  // Protobuf's limit, less names and shapes.
constexpr size_t kMostProblems = 100;
constexpr absl::Duration kDay = absl::Hours(24);

fs::path ReadPath(Value value, const fs::path& folder) {
  const std::string text = value.Text();
  const char* home = std::getenv("HOME");
  if (text.starts_with("~/") && home != nullptr) return fs::path(home) / text.substr(2);
  return folder / text;
}

std::string ReadName(Value value) {
  std::string name = value.Text();
  if (!name.empty() && !IsPrintableName(name)) {
    value.Expected("printable UTF-8, of 200 bytes at most");
  }
  return name;
}

absl::Duration ReadDuration(Value value, absl::Duration least, absl::Duration most) {
  const std::string text = value.Text();
  const absl::Duration duration = ParseDuration(text).value_or(absl::InfiniteDuration());
  if ((duration < least || duration > most) && !text.empty()) {
    value.Expected(absl::StrCat("a duration with its unit, from ", absl::FormatDuration(least),
                                " up to ", absl::FormatDuration(most), " (500us, 2ms, 1s)"));
  }
  return duration;
}

std::optional<int64_t> ParseSize(std::string_view text) {
  static const LazyRE2 kSize = {R"((?i)(\d+(?:\.\d+)?) ?(?:([kmgt])(i?))?b?)"};
  double size = 0;
  std::string prefix;
  std::string binary;
  if (!RE2::FullMatch(text, *kSize, &size, &prefix, &binary)) return std::nullopt;
  if (!prefix.empty()) {
    const size_t power = std::string_view("kmgt").find(absl::AsciiStrToLower(prefix)) + 1;
    size *= std::pow(binary.empty() ? 1000 : 1024, power);
  }
  if (size < 1 || size > 1e18) return std::nullopt;
  return static_cast<int64_t>(size);
}

int64_t ReadSize(Value value) {
  const std::optional<int64_t> size = ParseSize(value.Text());
  if (!size) value.Expected("a size such as 512MiB");
  return size.value_or(0);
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

std::vector<TensorConfig> ReadTensors(Value value, const fs::path& folder) {
  std::vector<TensorConfig> tensors;
  for (Value entry : value.Entries()) {
    TensorConfig tensor{.origin = entry.Origin(), .tensor = entry.key()};
    std::vector<YamlValue::Field> fields = {
        {"name", [&](Value v) { tensor.name = ReadName(v); }},
        {"dtype", [&](Value v) { tensor.dtype = v.Text(); }},
        {"shape", [&](Value v) { tensor.shape = ReadShape(v); }},
    };
    if (value.key() == "inputs") {
      fields.emplace_back("range", [&](Value v) { tensor.range = ReadInterval(v, INT64_MIN); });
      fields.emplace_back("pad", [&](Value v) { tensor.pad = v.Number(); });
      fields.emplace_back("offsets_into", [&](Value v) { tensor.offsets_into = v.Text(); });
    } else {
      fields.emplace_back("labels", [&](Value v) { ReadLabels(v, folder, tensor); });
    }
    if (!entry.IsNull()) entry.ReadFields(fields);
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

ModelConfig ReadModel(Value value, const fs::path& folder) {
  ModelConfig model;
  SequenceConfig sequences;
  value.ReadFields({
      {"name", [&](Value v) { model.name = ReadName(v); }},
      {"path", [&](Value v) { model.path = ReadPath(v, folder); }},
      {"version", [&](Value v) { model.version = v.Integer(1, INT64_MAX); }},
      {"model", [&](Value v) { model.model = v.Text(); }},
      {"device", [&](Value v) { model.devices = ReadDevices(v); }},
      {"instances", [&](Value v) { model.instances = v.Integer(1, kMostInstances); }},
      {"threads", [&](Value v) { model.threads = static_cast<int>(v.Integer(1, 1024)); }},
      {"tf32", [&](Value v) { model.tf32 = ReadBool(v) ? Tf32::kOn : Tf32::kOff; }},
      {"cuda_graphs", [&](Value v) { model.cuda_graphs = ReadGraphSizes(v); }},
      {"isolation", [&](Value v) { model.isolation = ReadIsolation(v); }},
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
      {"tolerance", [&](Value v) { model.tolerance = ReadFraction(v, 1); }},
      {"audit", [&](Value v) { model.audit = ReadFraction(v, 0.5); }},
      {"dims",
       [&](Value v) {
         for (Value dim : v.Entries()) {
           model.dims.push_back({dim.Origin(), dim.key(), ReadInterval(dim, 0)});
         }
       }},
      {"inputs", [&](Value v) { model.inputs = ReadTensors(v, folder); }},
      {"outputs", [&](Value v) { model.outputs = ReadTensors(v, folder); }},
      {"sample", [&](Value v) { model.sample = ReadPath(v, folder); }},
      {"op_libraries",
       [&](Value v) {
         for (Value item : v.Items()) model.op_libraries.push_back(ReadPath(item, folder));
       }},
  });
  if (model.tf32 != Tf32::kDefault && model.isolation == Isolation::kNone) {
    value.Report(
        "`tf32` holds for a whole process, so it needs a worker; remove `isolation: none`");
  }
  if (!sequences.states.empty()) {
    model.sequences = std::move(sequences);
  } else if (sequences != SequenceConfig()) {
    value.Report("`sequences` limits a model's state; add `state: {input: output}`, or remove it");
  }
  return model;
}

void ReadModels(Value list, const fs::path& folder, Manifest& manifest) {
  if (!list.IsList()) return list.Expected("a list: start each model with `- name:`");
  std::map<std::pair<std::string, int64_t>, std::string> origins;
  for (Value entry : list.Items()) {
    const size_t problems_before = manifest.problems.size();
    if (problems_before >= kMostProblems) return entry.Report("too many problems; stopping here");
    if (!entry.IsMapping()) {
      entry.Report("each model needs a `name:` and a `path:`");
      continue;
    }
    ModelConfig model = ReadModel(entry, folder);
    if (model.path.empty()) entry.Report("this model has no path; add `path: model.pt2`");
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
  // A template with an unset variable must not open the server to everyone.
  for (Value entry : value.Entries()) {
    if (entry.key() != "client_ca" || !entry.IsNull()) continue;
    entry.Report("`client_ca` is blank; name a file, or remove the key to admit any client");
  }
  return tls;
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
      {"shutdown_delay", [&](Value v) { server.shutdown_delay = duration(v); }},
      {"drain_timeout", [&](Value v) { server.drain_timeout = duration(v); }},
      {"max_connection_age", [&](Value v) { server.max_connection_age = duration(v); }},
      {"max_message_size", [&](Value v) { limits.max_message_size = ReadMessageSize(v); }},
      {"max_tensors", [&](Value v) { limits.max_tensors = count(v); }},
      {"max_rank", [&](Value v) { limits.max_rank = v.Integer(1, 100); }},
      {"max_output_size",
       [&](Value v) { limits.max_output_size = std::min(ReadMessageSize(v), kLargestOutputs); }},
      {"max_queue_bytes", [&](Value v) { limits.max_queue_bytes = ReadSize(v); }},
      {"max_concurrent_streams", [&](Value v) { limits.max_concurrent_streams = count(v); }},
      {"max_connections", [&](Value v) { limits.max_connections = count(v); }},
      {"stall_timeout",
       [&](Value v) { limits.stall_timeout = ReadDuration(v, absl::Seconds(1), kDay); }},
      {"cache",
       [&](Value v) {
         if (v.AsBool() != true) server.cache = v.AsBool() ? fs::path() : ReadPath(v, folder);
       }},
  });
  return server;
}

}  // namespace

std::string Interval::ToString() const {
  return max == INT64_MAX ? absl::StrCat(min, " or more") : absl::StrCat(min, "..", max);
}

std::string Device::ToString() const {
  return kind == Kind::kCpu ? "cpu" : absl::StrCat("cuda:", index);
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
                      c.offsets_into, c.match_loosely, c.triton_shape, c.labels, c.label_file);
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
