// The command line.
#include <CLI/CLI.hpp>
#include <absl/strings/str_cat.h>

#include "config/exported.h"
#include "config/load_order.h"
#include "config/target.h"
#include "config/text.h"
#include "config/triton/repository.h"
#include "runtime/executor/load.h"
#include "runtime/executor/warm_up.h"
#include "runtime/executor/worker/channel.h"
#include "runtime/telemetry/log.h"
#include "server/cli/commands.h"
#include "server/cli/pick_package.h"
#include "server/cli/platforms.h"

namespace aotiserve {
namespace {

constexpr const char* kTargetHelp =
    "Each a manifest, a package, a folder, a Triton model repository, or hf:ORG/NAME";

void AddDuration(CLI::App& command, const std::string& name, std::string& text,
                 const std::string& help) {
  command.add_option(name, text, help)->type_name("DURATION")->check([](const std::string& given) {
    return ParseDuration(given) ? "" : "write a duration with its unit, up to 24h, such as 30s";
  });
}

struct ServeFlags {
  std::vector<std::string> targets;
  std::string device;
  std::optional<std::string> host;
  std::optional<int> grpc_port;
  std::optional<int> http_port;
  std::optional<int> metrics_port;
  std::optional<int> health_port;
  TlsConfig tls;
  std::string api_key_file;
  std::string python;
  std::string max_message_size;
  std::string shutdown_delay;
  std::string drain_timeout;
  std::string max_connection_age;
  std::string model_name;
  std::string log_format = "text";
  bool skip_failed = false;
  bool watch = false;
  bool model_control = false;
  bool is_sagemaker = false;

  void AddTo(CLI::App& command) {
    const auto port = CLI::Range(0, 65535).description("");
    AddTargetsTo(command);
    command.get_option("targets")->required(!SageMakerModel());
    command.add_option("--host", host, "The address to listen on [127.0.0.1]")
        ->envname("AOTISERVE_HOST");
    command.add_option("--grpc-port", grpc_port, "0 picks a free one [8001]")->check(port);
    command.add_option("--http-port", http_port, "Serve HTTP too, usually on 8000 [off]")
        ->check(port)
        ->envname("AOTISERVE_HTTP_PORT");  // One that fails the check is ignored.
    command.add_option("--metrics-port", metrics_port, "0 picks a free one [8002]")->check(port);
    command.add_option("--health-port", health_port, "One more, for health checks without TLS")
        ->check(port);
    const auto named = CLI::ExistingFile.description("");
    command.add_option("--tls-certificate", tls.certificate, "Serve TLS with this PEM chain")
        ->check(named);
    command.add_option("--tls-key", tls.key, "The certificate's private key")->check(named);
    command.add_option("--tls-client-ca", tls.client_ca, "Admit only clients that it signed")
        ->check(named);
    command
        .add_option("--api-key-file", api_key_file, "Admit only clients that send a key from it")
        ->check(named);
    command.add_option("--max-message-size", max_message_size, "The largest request [64MiB]")
        ->check([](const std::string& size) {
          return ParseMessageSize(size) ? "" : "write a size from 1kB to under 2GiB, such as 64MiB";
        });
    command.add_flag("--skip-failed", skip_failed, "Serve the other models if one cannot load");
    command.add_flag("--watch", watch, "Reload when the manifest or a model's file has changed");
    command.add_flag("--model-control", model_control, "Let any client load and unload models");
    command.add_option("--model-name", model_name, "The name of a lone model [its own]")
        ->check([](const std::string& name) {
          return IsPrintableName(name) ? "" : "write printable UTF-8";
        });
    AddDuration(command, "--shutdown-delay", shutdown_delay,
                "Serve on, not ready, after SIGTERM [0s]");
    AddDuration(command, "--drain-timeout", drain_timeout,
                "Then wait this long for requests [30s]");
    AddDuration(command, "--max-connection-age", max_connection_age,
                "Ask clients to reconnect this often [never]");
    command.add_option("--log-format", log_format, "[text]")
        ->check(CLI::IsMember({"text", "json"}));
  }

  void AddTargetsTo(CLI::App& command) {
    command.add_option("targets", targets, kTargetHelp)->required();
    AddExportFlagsTo(command);
  }

  void AddExportFlagsTo(CLI::App& command) {
    command.add_option("--python", python, "The Python that runs steps and exports [python3]");
    command.add_option("--device", device, "For hf: models that name none [cuda if that works]")
        ->check(CLI::IsMember({"cpu", "cuda"}));
  }

  std::function<Manifest()> Reader() const {
    std::vector<std::function<Manifest()>> readers;
    readers.reserve(targets.size());
    for (const std::string& target : targets) readers.push_back(ReaderOf(target));
    return [this, readers] {
      std::vector<Manifest> manifests;
      manifests.reserve(readers.size());
      for (const auto& read : readers) manifests.push_back(read());
      return Override(Join(std::move(manifests)));
    };
  }

  // The kind of target is decided once, so that a stray file cannot change it at a reload.
  std::function<Manifest()> ReaderOf(const std::string& target) const {
    if (IsTritonRepository(target)) return [target] { return ReadTritonRepository(target); };
    if (model_name.empty() || targets.size() > 1) return [target] { return ManifestFor(target); };
    if (const auto lone = LonePackage(target)) {
      return [this, path = *lone] { return Manifest{.models = {{model_name, path}}}; };
    }
    return [this, target] { return Renamed(ManifestFor(target)); };
  }

  // Gives `model_name` to the one model that is no step of another.
  Manifest Renamed(Manifest manifest) const {
    const std::set<std::string> names = OutermostNames(manifest.models);
    if (names.size() != 1 || std::ranges::count(manifest.models, model_name, &ModelConfig::name)) {
      return manifest;
    }
    for (ModelConfig& model : manifest.models) {
      if (!names.contains(model.name)) continue;
      if (auto* pipeline = std::get_if<PipelineConfig>(&model.kind)) {
        for (auto& [path, target] : pipeline->routes) {
          if (target.model == model.name) target.model = model_name;
        }
      }
      model.name = model_name;
    }
    return manifest;
  }

  // Flags win over the manifest.
  Manifest Override(Manifest manifest) const {
    FollowPlatform(is_sagemaker, manifest);
    ServerConfig& server = manifest.server;
    server.host = host.value_or(server.host);
    server.grpc_port = grpc_port.value_or(server.grpc_port);
    server.metrics_port = metrics_port.value_or(server.metrics_port);
    if (http_port) server.http_port = http_port;
    if (health_port) server.health_port = health_port;
    if (const auto size = ParseMessageSize(max_message_size)) {
      server.limits.max_message_size = *size;
    }
    server.shutdown_delay = ParseDuration(shutdown_delay).value_or(server.shutdown_delay);
    server.drain_timeout = ParseDuration(drain_timeout).value_or(server.drain_timeout);
    server.max_connection_age =
        ParseDuration(max_connection_age).value_or(server.max_connection_age);
    if (!tls.certificate.empty()) server.tls.certificate = tls.certificate;
    if (!tls.key.empty()) server.tls.key = tls.key;
    if (!tls.client_ca.empty()) server.tls.client_ca = tls.client_ca;
    if (!api_key_file.empty()) server.api_key_file = api_key_file;
    if (!python.empty()) server.python = python;
    for (ModelConfig& model : manifest.models) {
      if (!model.IsFromHub() || device.empty()) continue;
      std::get<ExportConfig>(model.kind).flags.emplace("device", device);
    }
    if (!model_name.empty() && !manifest.models.empty() &&
        std::ranges::count(manifest.models, model_name, &ModelConfig::name) == 0) {
      manifest.models[0].warnings.push_back(absl::StrCat(
          "no model is served as ", Quote(model_name),
          ", since --model-name renames only a lone model outside a Triton repository"));
    }
    return manifest;
  }
};

struct TuneFlags {
  TuneOptions options;
  std::vector<std::pair<std::string, int64_t>> dims;
  std::string p99;
  std::string time = "2s";

  void AddTo(CLI::App& command) {
    command.add_option("--model", options.model, "Which one, if the target has several packages");
    AddDuration(command, "--p99", p99, "99% of replies must come within this time [no limit]");
    command.add_option("--sample", options.sample, "A real request, as .npz [made-up values]");
    command.add_option("--dim", dims, "The size of a dim in each request, such as length=128")
        ->type_name("NAME=SIZE")
        ->delimiter('=')
        ->allow_extra_args(false);
    AddDuration(command, "--time", time, "Of each measurement [2s]");
  }

  TuneOptions Read() {
    for (const auto& [name, size] : dims) options.dims[name] = size;
    options.p99_limit = ParseDuration(p99).value_or(absl::InfiniteDuration());
    options.time = ParseDuration(time).value();
    return options;
  }
};

int Main(int argc, char** argv) {
  CLI::App app("Serves PyTorch AOTInductor packages over gRPC and HTTP.", "aotiserve");
  app.set_version_flag("--version",
                       absl::StrCat("aotiserve " AOTISERVE_VERSION ", for torch ", TorchVersion()));
  app.require_subcommand(1);

  ServeFlags flags;
  CLI::App* serve =
      app.add_subcommand("serve", "Serve models until SIGINT or SIGTERM; SIGHUP reloads");
  flags.AddTo(*serve);

  ModelConfig model;
  bool as_json = false;
  CLI::App* inspect =
      app.add_subcommand("inspect", "Show a package's inputs, outputs and batching");
  inspect->add_option("package", model.path, "A .pt2 package, an exported folder or hf:ID")
      ->required();
  flags.AddExportFlagsTo(*inspect);
  inspect->add_flag("--json", as_json, "Print JSON");
  inspect->add_option("--model", model.package().model,
                      "Which model, in an archive or an export of several");
  inspect->add_option("--sample", model.package().sample, "A real request for the probes, as .npz");
  inspect->add_option("--op-library", model.package().op_libraries, "A library of custom operators")
      ->allow_extra_args(false);

  CLI::App* check =
      app.add_subcommand("check", "Load and probe every model, and report all problems");
  flags.AddTargetsTo(*check);

  TuneFlags tuning;
  CLI::App* tune =
      app.add_subcommand("tune", "Find a model's best instances, threads, batch size and delay");
  flags.AddTargetsTo(*tune);
  tuning.AddTo(*tune);

  // The command that pip installs handles these itself.
  CLI::App* exporting =
      app.add_subcommand("export", "Turn a Hugging Face model into a folder to serve");
  CLI::App* scoring = app.add_subcommand("score", "Run a model on every row of a table");
  for (CLI::App* command : {exporting, scoring}) command->prefix_command()->set_help_flag();

  CLI11_PARSE(app, argc, argv);
  StartLog(flags.log_format == "json" ? LogFormat::kJson : LogFormat::kText);
  if (inspect->parsed()) {
    std::error_code ignored;
    if (!model.path.string().starts_with(kHubPrefix) &&
        !std::filesystem::is_directory(model.path, ignored)) {
      return Inspect(model, as_json);
    }
    const auto package =
        PickPackage(flags.Override(ManifestFor(model.path)), model.package().model);
    return package.ok() ? Inspect(package->config, as_json) : Fail(package.status().message());
  }
  if (exporting->parsed()) {
    return Fail(
        "exporting a model from the hub takes Python; run this with the "
        "`aotiserve` command that pip installs with the extra `hub`");
  }
  if (scoring->parsed()) {
    return Fail(
        "scoring a file takes Python; run this with the `aotiserve` command that pip installs with "
        "the extra `score`");
  }
  if (check->parsed()) return Check(flags.Reader()());
  if (tune->parsed()) return Tune(flags.Reader()(), tuning.Read());
  flags.is_sagemaker = flags.targets.empty();
  if (flags.is_sagemaker) flags.targets = {SageMakerModel().value_or("")};
  return Serve({.read = flags.Reader(), .skip_failed = flags.skip_failed, .watch = flags.watch},
               flags.model_control);
}

}  // namespace
}  // namespace aotiserve

int main(int argc, char** argv) try {
  if (argc == 2 && argv[1] == aotiserve::kWorkerArgument) {
    aotiserve::WorkerMain(aotiserve::LoadOnlyLibrary);
  }
  // A package with CUDA graphs of its own would keep fewer. Workers inherit this.
  setenv("AOTI_RUNTIME_CUDA_GRAPH_MAX_GRAPHS", absl::StrCat(aotiserve::kMostGraphs).c_str(), 0);
  return aotiserve::Main(argc, argv);
} catch (const std::exception& error) {
  return aotiserve::Fail(error.what());
}
