// The `check` command.
#include <iostream>

#include "config/text.h"
#include "runtime/telemetry/log.h"
#include "server/api/api.h"
#include "server/cli/commands.h"
#include "server/grpc/ports.h"

namespace aotiserve {

int Check(const Manifest& manifest) {
  int status = 0;
  for (const std::string& problem : manifest.problems) status = Fail(problem);
  if (const auto tls = MakeCredentials(manifest.server.tls); !tls.ok()) {
    status = Fail(tls.status().message());
  }
  const ServableFactory factory = MakeFactory(manifest.server.limits, nullptr);
  for (const ModelConfig& config : manifest.models) {
    const absl::StatusOr<LoadedModel> model =
        factory(config, std::make_shared<ModelMetrics>(config.name, config.version), {});
    if (!model.ok()) {
      status = Fail(WithContext(config.name, model.status()).message());
      continue;
    }
    std::cout << "ok: " << config.name << ": " << model->info.summary << '\n';
    for (const std::string& warning : model->info.warnings) {
      std::cout << "warning: " << config.name << ": " << warning << '\n';
    }
  }
  return status;
}

}  // namespace aotiserve
