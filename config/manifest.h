// What the user asked us to serve. docs/reference/manifest.md describes each key.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include <absl/status/status.h>
#include <absl/time/time.h>

namespace aotiserve {

// Both ends are included.
struct Interval {
  int64_t min = 0;
  int64_t max = 0;

  bool Contains(int64_t value) const { return min <= value && value <= max; }
  std::string ToString() const;  // "1..64", or "1 or more"
  bool operator==(const Interval&) const = default;
};

struct Device {
  enum class Kind : uint8_t { kCpu, kCuda };
  Kind kind = Kind::kCpu;
  int index = 0;

  std::string ToString() const;
  bool operator==(const Device&) const = default;
};

struct BatchingConfig {
  bool enabled = true;
  std::optional<int64_t> max_batch_size;  // Default: the package's bound, or 64 where it has none.
  absl::Duration max_delay = absl::ZeroDuration();
  int64_t max_queue = 1024;
  int64_t max_queue_bytes = int64_t{1} << 30;
  int64_t max_batch_tokens = INT64_MAX;                // Rows times length.
  std::optional<int64_t> max_batch_tokens_per_thread;  // It counts if the other is not set.

  bool operator==(const BatchingConfig&) const = default;
};

// What a Triton config says of a tensor's shape, with the batch dim and with -1 for any size.
struct TritonShape {
  std::vector<int64_t> outer;  // As clients see it.
  std::vector<int64_t> inner;  // As the model does, after a `reshape`.

  bool operator==(const TritonShape&) const = default;
};

// An entry of `inputs` or `outputs`. Only the package can say whether it is right, so it keeps its
// `origin` ("manifest.yaml:7") for errors.
struct TensorConfig {
  std::string origin;
  std::string tensor;
  std::optional<std::string> name;
  std::optional<std::string> dtype;
  std::optional<std::vector<std::string>> shape;  // Each a size, -1, a name or a formula: 4*k.
  std::optional<Interval> range;
  std::optional<double> pad;
  std::optional<std::string> offsets_into;  // The input in which these values start each row.
  bool finite = false;                      // A request fails if this output is not.
  bool match_loosely = false;  // `tensor` may also mean a position, as "x__2", or the only tensor.
  // Only server/api reads these.
  std::optional<TritonShape> triton_shape;
  std::vector<std::string> labels;   // Of an output's classes.
  std::filesystem::path label_file;  // Or a file with one on each line.
  // Each element of a Python step's input that a request leaves out.
  std::optional<std::string> default_value;

  // Here and below, `origin` does not count: an entry that has moved is the same entry.
  bool operator==(const TensorConfig& other) const;
};

// An entry of `dims`.
struct DimConfig {
  std::string origin;
  std::string dim;
  Interval bounds;

  bool operator==(const DimConfig& other) const;
};

// An entry of `state`: an input that the server fills from an output of the step before.
struct StateConfig {
  std::string input;
  std::string output;
  bool shown = false;                                 // Clients get the output too.
  std::optional<std::vector<int64_t>> initial_shape;  // With -1 where the request decides.
  std::filesystem::path initial_file;                 // The raw bytes of one row. Default: zeros.

  bool operator==(const StateConfig&) const = default;
};

// An input that the server fills with a fact about the step. Only a Triton config has these.
struct ControlConfig {
  enum class Kind : uint8_t { kStart, kEnd, kReady, kId };

  Kind kind = Kind::kStart;
  std::string input;
  double if_false = 0;
  double if_true = 1;

  bool operator==(const ControlConfig&) const = default;
};

struct SequenceConfig {
  std::vector<StateConfig> states;
  std::vector<ControlConfig> controls;
  int64_t max_count = 10000;
  int64_t max_bytes = int64_t{1} << 30;
  absl::Duration max_idle = absl::Minutes(1);

  bool operator==(const SequenceConfig&) const = default;
};

// An entry of a pipeline's `steps`.
struct StepConfig {
  std::string model;
  std::optional<int64_t> version;  // Default: the base version.
  // From the step's name for a tensor to the pipeline's, where they differ.
  std::map<std::string, std::string> inputs;
  std::map<std::string, std::string> outputs;
  bool hides_other_outputs = false;  // As in a Triton ensemble.
  std::string lengths;               // The pipeline's tensor that says how long each row is.

  bool operator==(const StepConfig&) const = default;
};

// The sizes that get a CUDA graph, for the dims that the manifest lists.
using GraphSizes = std::map<std::string, std::set<int64_t>>;

enum class Isolation : uint8_t { kAuto, kNone, kProcess };

// Torch's default is on for convolutions and off for matrix products.
enum class Tf32 : uint8_t { kDefault, kOn, kOff };

inline constexpr int kMostInstances = 64;

// The keys that only an entry with a `path` has.
struct PackageConfig {
  std::string model;            // Which model of the archive. Default: its only one.
  std::vector<Device> devices;  // Default: the first of the package's kind.
  bool every_gpu = false;       // A CUDA package runs on each GPU after cuda:0 too.
  int threads = 0;              // For each instance on the CPU. Default: one for each usable core.
  Tf32 tf32 = Tf32::kDefault;
  std::optional<GraphSizes> cuda_graphs;  // Nothing if they are off.
  Isolation isolation = Isolation::kAuto;
  bool may_be_evicted = false;              // It loads on demand, by itself or within an export.
  std::optional<SequenceConfig> sequences;  // Set if every request is a step of a sequence.
  std::optional<double> tolerance;  // What probes and the audit call rounding. Default: by dtype.
  std::optional<double> audit;      // The share of the model's time that it may take. Default: 1%.
  std::filesystem::path sample;
  std::vector<std::filesystem::path> op_libraries;

  bool operator==(const PackageConfig&) const = default;
};

// An entry of a Python step's `metrics`.
struct MetricConfig {
  std::string name;
  std::string help;
  std::vector<double> buckets;  // Empty for a counter.

  bool operator==(const MetricConfig&) const = default;
};

struct PythonConfig {
  std::string function;                      // What it calls.
  std::vector<std::filesystem::path> files;  // Others that it reads.
  std::vector<MetricConfig> metrics;
  bool starts_late = false;  // Its processes start at their first requests.

  bool operator==(const PythonConfig&) const = default;
};

struct PipelineConfig {
  std::vector<StepConfig> steps;
  // For each HTTP path below /models/NAME, the model that answers there. It may be this one.
  std::map<std::string, StepConfig> routes;
  std::string hub_id;          // "ORG/NAME", if it is from a hub.
  std::filesystem::path info;  // A JSON object, for /info.

  bool operator==(const PipelineConfig&) const = default;
};

// A folder with a manifest of its own, such as `aotiserve export` writes, served as one model.
struct ExportConfig {
  std::string source;                        // "hf:ID" to export first. Otherwise `path` is set.
  std::map<std::string, std::string> flags;  // For that export. Those with no value are empty.
  std::string
      settings;  // Keys of the entry, as YAML. They win over those of the folder's packages.

  bool operator==(const ExportConfig&) const = default;
};

// A version's part in the requests that name no version. Each is a share from 0 to 1.
struct Rollout {
  std::optional<double> traffic;    // That it answers.
  std::optional<double> shadow;     // That it gets a copy of.
  std::optional<double> tolerance;  // For a shadow's answers.

  bool IsBase() const { return !traffic && !shadow; }
  bool operator==(const Rollout&) const = default;
};

// An entry of `models`.
struct ModelConfig {
  std::string name;
  std::filesystem::path path;  // Of the package, the Python file or the exported folder.
  int64_t version = 1;
  std::variant<PackageConfig, PythonConfig, PipelineConfig, ExportConfig> kind;
  Rollout rollout;
  bool on_demand = false;               // It loads at its first request, and may be unloaded.
  bool allow_signature_change = false;  // A reload may replace it with one that callers cannot use.
  std::vector<TensorConfig> inputs;
  std::vector<TensorConfig> outputs;
  std::map<std::filesystem::path, std::string> md5_checksums;  // That a Triton config demands.
  absl::Status problem;  // Fails this model's load, and no other's.
  std::vector<std::string> warnings;

  // For the two kinds that have a queue and run something themselves.
  std::optional<int> instances;  // Per device. Default: 1 on the CPU, 2 on CUDA.
  absl::Duration max_run_time = absl::Minutes(5);
  bool core_files = false;
  BatchingConfig batching;
  std::vector<DimConfig> dims;

  // Null for another kind.
  template <typename Kind>
  const Kind* As() const {
    return std::get_if<Kind>(&kind);
  }
  // For code that only ever sees packages.
  const PackageConfig& package() const { return std::get<PackageConfig>(kind); }
  PackageConfig& package() { return std::get<PackageConfig>(kind); }
  // Empty unless it is a pipeline.
  std::span<const StepConfig> steps() const {
    return As<PipelineConfig>() ? As<PipelineConfig>()->steps : std::span<const StepConfig>();
  }
  // The other models that it runs: its steps, and those of its routes.
  std::vector<StepConfig> Dependencies() const;
  bool IsFromHub() const { return As<ExportConfig>() && !As<ExportConfig>()->source.empty(); }
  bool operator==(const ModelConfig&) const = default;
};

struct Limits {
  int max_message_size = 64 << 20;
  int64_t max_tensors = 4096;
  int64_t max_rank = 32;
  int64_t max_output_size = int64_t{1} << 30;
  // These two count the requests that wait or run, over all models.
  int64_t max_queue_bytes = int64_t{4} << 30;
  int max_concurrent_streams = 16384;
  int max_connections = 10000;
  absl::Duration stall_timeout = absl::Minutes(1);
  std::optional<int64_t> max_memory;  // Default: from what the models leave free.

  bool operator==(const Limits&) const = default;
};

// PEM files. Without a certificate there is no TLS, and without `client_ca` no check of clients.
struct TlsConfig {
  std::filesystem::path certificate;
  std::filesystem::path key;
  std::filesystem::path client_ca;

  bool operator==(const TlsConfig&) const = default;
};

struct ServerConfig {
  std::string host = "127.0.0.1";
  int grpc_port = 8001;
  int metrics_port = 8002;
  std::optional<int> http_port;
  std::optional<int> health_port;
  Limits limits;
  TlsConfig tls;
  absl::Duration shutdown_delay = absl::ZeroDuration();
  absl::Duration drain_timeout = absl::Seconds(30);
  absl::Duration max_connection_age = absl::ZeroDuration();  // Zero for no limit.
  std::optional<std::filesystem::path> cache;                // Empty if it is off.
  std::filesystem::path api_key_file;                        // Empty if no key is asked for.
  std::string caller_header;     // In lower case. Empty if no proxy names the callers.
  std::filesystem::path python;  // For Python steps.
  std::optional<int64_t> max_model_memory;
  absl::Duration slow_request = absl::InfiniteDuration();
  bool access_log = false;
  // The paths that Vertex AI calls. Empty anywhere else.
  std::string health_route;
  std::string predict_route;

  std::filesystem::path CacheFolder() const;  // With the default applied. Empty for none.
  std::string Address(int port) const;        // "host:port"
  absl::Status CannotListen(int port, std::string_view flag) const;
  bool operator==(const ServerConfig&) const = default;
};

struct Manifest {
  ServerConfig server;
  std::vector<ModelConfig> models;  // Those whose entry has no problem.
  // Everything that is wrong, each as "file:line: what to write". Serve only if there is nothing.
  std::vector<std::string> problems;

  bool operator==(const Manifest&) const = default;
};

// `file` names the text in problems and anchors its relative paths.
Manifest ParseManifest(const std::string& text, const std::filesystem::path& file);

// Reads "64MiB", "500 kB" or a count of bytes, up to protobuf's limit of 2 GiB - 1.
std::optional<int> ParseMessageSize(std::string_view text);

// Reads "500us", "2 ms" or "1m30s", up to a day.
std::optional<absl::Duration> ParseDuration(std::string_view text);

// Whether `name` can stand in a protobuf string, a metric's label and a log line.
bool IsPrintableName(std::string_view name);

}  // namespace aotiserve
