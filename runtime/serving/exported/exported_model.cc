#include "runtime/serving/exported/exported_model.h"

#include <absl/status/status_macros.h>
#include <absl/strings/str_cat.h>

#include "config/exported.h"
#include "runtime/base/resources.h"
#include "runtime/lifecycle/reconciler.h"
#include "runtime/lifecycle/side_by_side.h"
#include "runtime/serving/exported/exporter.h"

namespace aotiserve {
namespace {

using FactoryFor = absl::FunctionRef<ServableFactory(const Registry&)>;

class ExportedModel final : public Servable {
 public:
  const Signature& signature() const override { return outer_->servable->signature(); }
  Ticket Submit(Request request) override { return outer_->servable->Submit(std::move(request)); }
  void Cancel(Ticket ticket) override { outer_->servable->Cancel(ticket); }
  Health health() override { return registry_.CheckHealth(); }

  void Drain() override {
    for (const Registry::Listing& listing : registry_.List()) listing.handle->servable->Drain();
  }

  int64_t MeasureMemory() const override {
    int64_t bytes = 0;
    for (const auto& listing : registry_.List()) bytes += listing.handle->servable->MeasureMemory();
    return bytes;
  }

  bool HoldsState() const override {
    return std::ranges::any_of(registry_.List(),
                               [](const auto& one) { return one.handle->servable->HoldsState(); });
  }

  MetricFamilies CollectOwnMetrics() const override {
    return registry_.CollectMetrics(/*left_out=*/outer_->config.name);
  }

  const LoadedModel& outer() const { return *outer_; }
  bool has_failed_in_a_package() const { return has_failed_in_a_package_; }

  // The outermost model counts in `metrics`, which are the entry's.
  absl::Status Start(const ModelConfig& entry, const std::filesystem::path& folder,
                     const std::shared_ptr<ModelMetrics>& metrics, FactoryFor factory_for,
                     const std::stop_token& stop) {
    ASSIGN_OR_RETURN(std::vector<ModelConfig> models, ReadExport(entry, folder));
    for (ModelConfig& model : models) model.problem.Update(CheckRoom(model));
    const auto build = [&, factory = factory_for(registry_)](
                           const ModelConfig& config, const auto& own, std::stop_token give_up) {
      auto model = factory(config, config.name == entry.name ? metrics : own, give_up);
      if (!model.ok() && config.As<PackageConfig>() && !give_up.stop_requested()) {
        has_failed_in_a_package_ = true;
      }
      return model;
    };
    RETURN_IF_ERROR(Reconciler({.models = std::move(models)}, registry_, build,
                               /*skip_failed=*/false, stop)
                        .Start(UsableCores()));
    if (stop.stop_requested()) return ShuttingDown();
    ASSIGN_OR_RETURN(outer_, registry_.Share(entry.name, entry.version));
    return absl::OkStatus();
  }

 private:
  Registry registry_;
  std::shared_ptr<const LoadedModel> outer_;
  std::atomic<bool> has_failed_in_a_package_ = false;
};

}  // namespace

absl::StatusOr<LoadedModel> LoadExportedModel(const ModelConfig& entry, const ServerConfig& server,
                                              std::shared_ptr<ModelMetrics> metrics,
                                              FactoryFor factory_for, std::stop_token stop) {
  ASSIGN_OR_RETURN(Export found, FindExport(entry, server, stop));
  auto model = std::make_unique<ExportedModel>();
  absl::Status started = model->Start(entry, found.folder, metrics, factory_for, stop);
  // A step that fails would do so on the CPU too.
  if (found.may_use_cpu && model->has_failed_in_a_package()) {
    model = std::make_unique<ExportedModel>();
    ASSIGN_OR_RETURN(found, FindExport(entry, server, stop, started.message()));
    started = model->Start(entry, found.folder, metrics, factory_for, stop);
  }
  RETURN_IF_ERROR(started);

  const LoadedModel& outer = model->outer();
  LoadedModel loaded = {outer.config, std::move(metrics), outer.info, std::move(model),
                        outer.routes};
  loaded.info.summary = absl::StrCat("the export in ", found.folder.string());
  loaded.info.warnings.clear();  // They are logged already.
  if (auto* pipeline = std::get_if<PipelineConfig>(&loaded.config.kind)) {
    *pipeline = {.hub_id = pipeline->hub_id};
  }
  return loaded;
}

}  // namespace aotiserve
