// The subcommands that look at models without serving them.
#include <iostream>

#include "runtime/model/registry.h"
#include "server/commands.h"
#include "server/credentials.h"
#include "server/log.h"
#include "server/report.h"

namespace aotiserve {

int Inspect(const ModelConfig& model, bool as_json) {
  const absl::StatusOr<Plan> plan = MakePlan(model);
  if (!plan.ok()) return Fail(plan.status().message());
  std::cout << (as_json ? ReportAsJson(*plan) : ReportAsText(*plan));
  if (!plan->problem.ok()) {
    std::cerr << "cannot be served here: " << plan->problem.message() << '\n';
  }
  return 0;
}

int Check(const Manifest& manifest) {
  int status = 0;
  for (const std::string& problem : manifest.problems) status = Fail(problem);
  if (const auto tls = MakeCredentials(manifest.server.tls); !tls.ok()) {
    status = Fail(tls.status().message());
  }
  for (const ModelConfig& config : manifest.models) {
    Registry registry(manifest.server.limits);
    const absl::StatusOr<std::shared_ptr<Model>> model = registry.Load(config);
    if (!model.ok()) {
      status = Fail(model.status().message());
      continue;
    }
    std::cout << "ok: " << config.name << ": " << (*model)->plan().Summary() << '\n';
    for (const std::string& warning : (*model)->signature().warnings) {
      std::cout << "warning: " << config.name << ": " << warning << '\n';
    }
  }
  return status;
}

}  // namespace aotiserve
