// The `tune` command.
#include <algorithm>
#include <iostream>

#include <absl/status/status_macros.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>
#include <absl/strings/str_join.h>

#include "config/text.h"
#include "runtime/base/resources.h"
#include "runtime/serving/compiled/compiled_model.h"
#include "runtime/tuning/search.h"
#include "server/cli/commands.h"
#include "server/cli/pick_package.h"
#include "server/cli/table.h"
#include "server/grpc/threads.h"

namespace aotiserve {
namespace {

constexpr int64_t kUsualLength = 32;

// The sample's sizes if there is one, and else one short row.
absl::StatusOr<ValidInputs> MakeRequest(const Signature& signature, const ModelConfig& config,
                                        const std::map<std::string, int64_t>& sizes) {
  ProbeTarget maker;
  if (!config.package().sample.empty()) {
    ASSIGN_OR_RETURN(maker.sample, ReadSample(signature, config.package().sample));
  }
  Dims dims;
  std::vector<std::string> names;
  for (const Dim& dim : signature.dims) {
    const Interval accepted = dim.Accepted();
    const bool is_rows = dim.role == Dim::Role::kRows;
    const int64_t usual = is_rows ? 1 : dim.RoundUp(std::min(kUsualLength, dim.bounds.max));
    dims.push_back(maker.sample ? maker.sample->dims[dims.size()]
                                : std::clamp(usual, accepted.min, accepted.max));
    names.push_back(dim.name);
  }
  for (const auto& [name, size] : sizes) {
    const size_t i = std::ranges::find(names, name) - names.begin();
    if (i == names.size()) {
      return Invalid("it has no dim ", Quote(name), "; ", Suggest(name, names));
    }
    if (!signature.dims[i].Accepts(size)) {
      return Invalid("its dim ", Quote(name), " takes ", signature.dims[i].Accepted().ToString());
    }
    dims[i] = size;
  }
  ASSIGN_OR_RETURN(ValidInputs request,
                   maker.MakeInputs(signature, dims,
                                    maker.sample ? ProbeValues::kSample : ProbeValues::kUniform));
  RETURN_IF_ERROR(BindDims(signature, request.tensors).status());
  return request;
}

SearchSpace SpaceOf(const Analysis& analysis, const ModelConfig& config,
                    const ValidInputs& request) {
  const ProbeVerdict& verdict = *analysis.verdict;
  SearchSpace space = {
      .cores = analysis.deployment.devices[0].kind == Device::Kind::kCpu ? UsableCores() : 0,
      .one_instance = !verdict.repeatable,
      .most_callers = std::min<int64_t>(config.batching.max_queue, 1024)};
  const int64_t most = verdict.max_batch_size;
  space.batch_sizes = {most, most};
  space.request_rows = most;
  if (verdict.batched.Merges()) {
    space.batch_sizes.min =
        std::min(verdict.batched.dims[*verdict.batched.RowsDim()].bounds.min, most);
    space.request_rows = request.dims[*verdict.batched.RowsDim()];
  }
  space.most_callers = std::clamp<int64_t>(
      config.batching.max_queue_bytes / std::max<int64_t>(BytesOf(request.tensors), 1), 1,
      space.most_callers);
  return space;
}

std::string Milliseconds(absl::Duration time) {
  return absl::StrFormat("%.2f ms", absl::ToDoubleMilliseconds(time));
}

// As in a manifest, which leaves out what does not apply.
std::vector<std::string> LinesOf(const Settings& settings, bool merges) {
  std::vector<std::string> lines = {absl::StrCat("instances: ", settings.instances)};
  if (settings.threads > 0) lines.push_back(absl::StrCat("threads: ", settings.threads));
  if (!merges) return lines;
  lines.emplace_back("batching:");
  lines.push_back(absl::StrCat("  max_batch_size: ", settings.max_batch_size));
  lines.push_back(
      absl::StrCat("  max_delay: ", absl::ToInt64Microseconds(settings.max_delay), "us"));
  return lines;
}

std::string TableOf(const SearchResult& found, absl::Duration p99_limit) {
  Table table = {
      {"INSTANCES", "THREADS", "BATCH", "DELAY", "CALLERS", "REQUESTS/S", "P50", "P99", ""}};
  for (const Trial& trial : found.trials) {
    const auto& [instances, threads, rows, delay] = trial.settings;
    std::vector<std::string>& row = table.emplace_back();
    row = {absl::StrCat(instances), threads > 0 ? absl::StrCat(threads) : "", absl::StrCat(rows),
           Milliseconds(delay)};
    if (!trial.result.ok()) {
      row.emplace_back("failed");
      continue;
    }
    const auto& [callers, rate, p50, p99] = *trial.result;
    row.insert(row.end(), {absl::StrCat(callers), absl::StrFormat("%.1f", rate), Milliseconds(p50),
                           Milliseconds(p99)});
    if (p99 > p99_limit) {
      row.emplace_back("over the limit");
    } else if (&trial == &found.trials[found.best]) {
      row.emplace_back("best");
    }
  }
  return Align(table);
}

// Keeps the model loaded for as long as the settings stay the same.
class Bench {
 public:
  Bench(std::shared_ptr<const Analysis> analysis, ModelConfig config, const Limits& limits)
      : analysis_(std::move(analysis)), config_(std::move(config)), limits_(limits) {}

  absl::StatusOr<Measurement> Measure(const Settings& settings, const ValidInputs& request,
                                      int callers, absl::Duration time) {
    if (model_ == nullptr || settings != loaded_) {
      model_.reset();
      config_.package().threads = settings.threads;
      config_.batching.max_batch_size = settings.max_batch_size;
      config_.batching.max_delay = settings.max_delay;
      ASSIGN_OR_RETURN(model_, StartCompiledModel(analysis_, config_, settings.instances, limits_,
                                                  metrics_, BehindReadyWork()));
      loaded_ = settings;
    }
    return MeasureCallers(*model_, request, callers, time);
  }

 private:
  const std::shared_ptr<const Analysis> analysis_;
  ModelConfig config_;
  const Limits limits_;
  ModelMetrics metrics_{config_.name, config_.version};
  Settings loaded_;
  std::unique_ptr<Servable> model_;
};

absl::Status TuneModel(PickedPackage picked, const ServerConfig& server,
                       const TuneOptions& options) {
  ModelConfig& config = picked.config;
  if (!options.sample.empty()) config.package().sample = options.sample;
  std::cerr << "Loading " << config.name << '\n';
  std::unique_lock<std::mutex> gpu_turn;
  ASSIGN_OR_RETURN(Analysis loaded, Analyse(config, server.CacheFolder(), {}, gpu_turn));
  const auto analysis = std::make_shared<const Analysis>(std::move(loaded));
  RETURN_IF_ERROR(analysis->verdict.status());
  const Signature& signature = analysis->verdict->accepted;
  const bool merges = analysis->verdict->batched.Merges();
  ASSIGN_OR_RETURN(const ValidInputs request, MakeRequest(signature, config, options.dims));
  for (size_t i = 0; i < request.tensors.size(); ++i) {
    std::cerr << "Each request has " << signature.inputs.Label(i) << " of shape ["
              << absl::StrJoin(request.tensors[i].shape, ", ") << "]\n";
  }

  SearchSpace space = SpaceOf(*analysis, config, request);
  if (space.request_rows == 0) return absl::InvalidArgumentError("the request has no rows");
  space.p99_limit = options.p99_limit;
  Bench bench(analysis, config, server.limits);
  const SearchResult found = Search(space, [&](const Settings& settings, int callers) {
    std::cerr << absl::StrFormat(
        "Trying instances %d, threads %d, batch %d, delay %s, callers %d: ", settings.instances,
        settings.threads, settings.max_batch_size, Milliseconds(settings.max_delay), callers);
    absl::StatusOr<Measurement> result = bench.Measure(settings, request, callers, options.time);
    std::cerr << (result.ok()
                      ? absl::StrFormat("%.1f requests/s, p99 %s", result->requests_per_second,
                                        Milliseconds(result->p99))
                      : result.status().message())
              << '\n';
    return result;
  });
  const Trial& best = found.trials[found.best];
  RETURN_IF_ERROR(WithContext("no setting works, and --sample may help", best.result.status()));
  std::cout << '\n' << TableOf(found, options.p99_limit);
  if (best.result->p99 > options.p99_limit) {
    return absl::OutOfRangeError(
        absl::StrCat("no setting keeps within --p99, even for one caller; the lowest p99 is ",
                     Milliseconds(best.result->p99)));
  }
  std::cout << "Set these in the manifest entry of " << picked.entry << ":\n\n";
  for (const std::string& line : LinesOf(best.settings, merges)) {
    std::cout << "    " << line << '\n';
  }
  return absl::OkStatus();
}

}  // namespace

int Tune(const Manifest& manifest, const TuneOptions& options) {
  for (const std::string& problem : manifest.problems) Fail(problem);
  if (!manifest.problems.empty()) return 1;
  const absl::StatusOr<PickedPackage> picked = PickPackage(manifest, options.model);
  const absl::Status tuned =
      picked.ok() ? WithContext(picked->entry, TuneModel(*picked, manifest.server, options))
                  : picked.status();
  return tuned.ok() ? 0 : Fail(tuned.message());
}

}  // namespace aotiserve
