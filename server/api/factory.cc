#include "server/api/factory.h"

#include <absl/status/status_macros.h>

#include "config/text.h"
#include "runtime/base/hash.h"
#include "runtime/lifecycle/checksums.h"
#include "runtime/serving/compiled_model.h"
#include "runtime/serving/pipeline.h"
#include "runtime/serving/python_step.h"
#include "runtime/serving/sequence_model.h"
#include "server/api/classification.h"
#include "server/api/triton_shapes.h"

namespace aotiserve {
namespace {

std::string DigestOfWeights(const ModelConfig& config) {
  std::string digest = config.model + Sha256OfFile(config.path).value_or("");
  for (const auto& file : config.op_libraries) digest += Sha256OfFile(file).value_or("");
  return digest;
}

struct Factory {
  ServerConfig server;
  const Registry& registry;
  Dispatch dispatch;

  absl::StatusOr<LoadedModel> operator()(const ModelConfig& config,
                                         std::shared_ptr<ModelMetrics> metrics,
                                         std::stop_token stop) const {
    RETURN_IF_ERROR(config.problem);
    RETURN_IF_ERROR(VerifyChecksums(config));
    ASSIGN_OR_RETURN(LoadedModel model, Load(config, std::move(metrics), std::move(stop)));
    RETURN_IF_ERROR(ReadLabelFiles(model));
    const Signature& signature = model.servable->signature();
    TritonShapes(config.inputs, signature.inputs).Warn(model.info.warnings);
    TritonShapes(config.outputs, signature.outputs).Warn(model.info.warnings);
    return model;
  }

  absl::StatusOr<LoadedModel> Load(const ModelConfig& config, std::shared_ptr<ModelMetrics> metrics,
                                   std::stop_token stop) const {
    if (config.IsPipeline()) {
      std::vector<std::shared_ptr<const LoadedModel>> steps;
      for (const StepConfig& step : config.steps) {
        ASSIGN_OR_RETURN(steps.emplace_back(), registry.Share(step.model, step.version),
                         WithContext("a step is not ready", _));
      }
      return LoadPipeline(config, std::move(steps), server.limits.max_output_size,
                          std::move(metrics));
    }
    if (config.IsPythonStep()) {
      return LoadPythonStep(config, server, std::move(metrics), std::move(stop));
    }
    const std::string weights = config.sequences ? DigestOfWeights(config) : "";
    ASSIGN_OR_RETURN(LoadedModel model, LoadCompiledModel(config, server, std::move(metrics),
                                                          dispatch, std::move(stop)));
    if (!config.sequences) return model;
    const ServableHandle old = registry.FindReady(config.name, config.version).value_or(nullptr);
    const bool held_still = weights == DigestOfWeights(config);
    return KeepState(std::move(model), *config.sequences, dispatch, held_still ? weights : "",
                     old ? old->servable.get() : nullptr);
  }
};

}  // namespace

ServableFactory MakeFactory(const ServerConfig& server, const Registry& registry,
                            Dispatch dispatch) {
  return Factory{server, registry, std::move(dispatch)};
}

}  // namespace aotiserve
