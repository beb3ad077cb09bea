#include "server/api/factory.h"

#include <absl/status/status_macros.h>

#include "config/text.h"
#include "runtime/base/hash.h"
#include "runtime/lifecycle/checksums.h"
#include "runtime/serving/compiled/compiled_model.h"
#include "runtime/serving/exported/exported_model.h"
#include "runtime/serving/pipeline/pipeline.h"
#include "runtime/serving/python/python_step.h"
#include "runtime/serving/sequence/sequence_model.h"
#include "server/api/classification.h"
#include "server/api/triton_shapes.h"

namespace aotiserve {
namespace {

std::string DigestOfWeights(const ModelConfig& config) {
  std::string digest = config.package().model + Sha256OfFile(config.path).value_or("");
  for (const auto& file : config.package().op_libraries) digest += Sha256OfFile(file).value_or("");
  return digest;
}

struct Factory {
  using Metrics = std::shared_ptr<ModelMetrics>;

  ServerConfig server;
  const Registry& registry;
  Dispatch dispatch;

  absl::StatusOr<LoadedModel> operator()(const ModelConfig& config, Metrics metrics,
                                         std::stop_token stop) const {
    RETURN_IF_ERROR(config.problem);
    RETURN_IF_ERROR(VerifyChecksums(config));
    const auto load = [&](const auto& kind) { return Load(kind, config, metrics, stop); };
    ASSIGN_OR_RETURN(LoadedModel model, std::visit(load, config.kind));
    RETURN_IF_ERROR(ReadLabelFiles(model));
    const Signature& signature = model.servable->signature();
    TritonShapes(config.inputs, signature.inputs).Warn(model.info.warnings);
    TritonShapes(config.outputs, signature.outputs).Warn(model.info.warnings);
    return model;
  }

  absl::StatusOr<LoadedModel> Load(const PipelineConfig& pipeline, const ModelConfig& config,
                                   Metrics metrics, const std::stop_token& /*stop*/) const {
    std::vector<std::shared_ptr<const LoadedModel>> steps;
    for (const StepConfig& step : pipeline.steps) {
      ASSIGN_OR_RETURN(steps.emplace_back(), registry.Share(step.model, step.version),
                       WithContext("a step is not ready", _));
    }
    ASSIGN_OR_RETURN(
        LoadedModel model,
        LoadPipeline(config, std::move(steps), server.limits.max_output_size, std::move(metrics)));
    for (const auto& [path, target] : pipeline.routes) {
      model.routes[path] = nullptr;
      if (target.model == config.name) continue;
      ASSIGN_OR_RETURN(model.routes[path], registry.Share(target.model, target.version),
                       WithContext("the model of a route is not ready", _));
    }
    return model;
  }

  absl::StatusOr<LoadedModel> Load(const ExportConfig& /*exported*/, const ModelConfig& config,
                                   Metrics metrics, const std::stop_token& stop) const {
    const auto factory_for = [&](const Registry& own) {
      return MakeFactory(server, own, dispatch);
    };
    return LoadExportedModel(config, server, std::move(metrics), factory_for, stop);
  }

  absl::StatusOr<LoadedModel> Load(const PythonConfig& /*python*/, const ModelConfig& config,
                                   Metrics metrics, const std::stop_token& stop) const {
    return LoadPythonStep(config, server, std::move(metrics), stop);
  }

  absl::StatusOr<LoadedModel> Load(const PackageConfig& package, const ModelConfig& config,
                                   Metrics metrics, const std::stop_token& stop) const {
    const std::string weights = package.sequences ? DigestOfWeights(config) : "";
    ASSIGN_OR_RETURN(LoadedModel model,
                     LoadCompiledModel(config, server, std::move(metrics), dispatch, stop));
    if (!package.sequences) return model;
    const ServableHandle old = registry.FindReady(config.name, config.version).value_or(nullptr);
    // Files that changed during the load may not be the ones that were loaded.
    const bool held_still = weights == DigestOfWeights(config);
    return KeepState(std::move(model), *package.sequences, dispatch, held_still ? weights : "",
                     old ? old->servable.get() : nullptr);
  }
};

}  // namespace

ServableFactory MakeFactory(const ServerConfig& server, const Registry& registry,
                            Dispatch dispatch) {
  return Factory{server, registry, std::move(dispatch)};
}

}  // namespace aotiserve
