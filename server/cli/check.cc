// The `check` command.
#include <future>
#include <iostream>
#include <thread>

#include "config/text.h"
#include "runtime/lifecycle/side_by_side.h"
#include "runtime/telemetry/log.h"
#include "server/api/api.h"
#include "server/cli/commands.h"
#include "server/net/tls.h"

namespace aotiserve {

int Check(const Manifest& manifest) {
  int status = 0;
  for (const std::string& problem : manifest.problems) status = Fail(problem);
  if (const auto tls = Tls::Load(manifest.server.tls, Tls::Protocol::kHttp2); !tls.ok()) {
    status = Fail(tls.status().message());
  }
  const ServableFactory factory = MakeFactory(manifest.server, nullptr);
  std::vector<std::promise<absl::StatusOr<ServableInfo>>> loads(manifest.models.size());
  std::vector<std::future<absl::StatusOr<ServableInfo>>> results;
  for (auto& load : loads) results.push_back(load.get_future());
  const std::jthread loader([&] {
    LoadSideBySide(manifest.models, UsableCores(), [&](size_t i) {
      const ModelConfig& config = manifest.models[i];
      const absl::StatusOr<LoadedModel> model =
          factory(config, std::make_shared<ModelMetrics>(config.name, config.version), {});
      loads[i].set_value(model.ok() ? absl::StatusOr<ServableInfo>(model->info) : model.status());
      return true;
    });
  });
  for (size_t i = 0; i < results.size(); ++i) {
    const std::string& name = manifest.models[i].name;
    const absl::StatusOr<ServableInfo> info = results[i].get();
    if (!info.ok()) {
      status = Fail(WithContext(name, info.status()).message());
      continue;
    }
    std::cout << "ok: " << name << ": " << info->summary << '\n';
    for (const std::string& warning : info->warnings) {
      std::cout << "warning: " << name << ": " << warning << '\n';
    }
  }
  return status;
}

}  // namespace aotiserve
