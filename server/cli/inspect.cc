// The `inspect` command. docs/reference/cli.md describes both of its formats.
#include <array>
#include <iostream>
#include <vector>

#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>
#include <nlohmann/json.hpp>

#include "runtime/serving/compiled/analysis.h"
#include "server/cli/commands.h"
#include "server/cli/table.h"
#include "server/http/routes/example.h"

namespace aotiserve {
namespace {

using Json = nlohmann::ordered_json;

// Each fact of `spec` that has a source, with that source.
std::vector<std::pair<std::string, std::string>> SourcesOf(const TensorSpec& spec) {
  std::vector<std::pair<std::string, std::string>> sources;
  sources.emplace_back("name", NameOf(spec.sources.name));
  sources.emplace_back("dtype", NameOf(spec.sources.dtype));
  sources.emplace_back("shape", NameOf(spec.sources.shape));
  if (spec.range) sources.emplace_back("range", NameOf(spec.sources.range));
  return sources;
}

std::string TensorTable(std::string heading, const Signature& signature, const TensorSpecs& specs) {
  Table table = {{std::move(heading), "DTYPE", "SHAPE", "SOURCES"}};
  for (const TensorSpec& spec : specs) {
    table.push_back(
        {spec.name,
         absl::StrCat(NameOf(spec.dtype), spec.range ? " in " + spec.range->ToString() : ""),
         signature.DescribeShape(spec),
         absl::StrJoin(SourcesOf(spec), ", ", absl::PairFormatter(": "))});
  }
  return Align(table);
}

Json ToJson(Interval interval) {
  return Json::array({interval.min, interval.max == INT64_MAX ? Json() : Json(interval.max)});
}

Json ToJson(const Signature& signature, const TensorSpecs& specs) {
  Json list = Json::array();
  for (const TensorSpec& spec : specs) {
    Json tensor = {{"name", spec.name},
                   {"dtype", NameOf(spec.dtype)},
                   {"shape", spec.StaticShape()},
                   {"formulas", Json::array()}};
    for (const Formula& size : spec.shape) tensor["formulas"].push_back(signature.Describe(size));
    if (spec.range) tensor["range"] = ToJson(*spec.range);
    tensor["aliases"] = spec.aliases;
    for (const auto& [fact, source] : SourcesOf(spec)) tensor["sources"][fact] = source;
    list.push_back(std::move(tensor));
  }
  return list;
}

// What the export helper has recorded, which is the last declaration.
Declaration LastDeclaration(const Analysis& analysis) {
  const std::vector<Declaration>& declarations = analysis.package.declarations;
  return declarations.empty() ? Declaration() : declarations.back();
}

std::string DescribeOptimisations(const Declaration& declared) {
  if (!declared.optimisations) return "not recorded; aotiserve.export adds some, and records them";
  return declared.optimisations->empty() ? "none" : absl::StrJoin(*declared.optimisations, ", ");
}

std::string ReportAsText(const Analysis& analysis, const std::string& name) {
  const auto& verdict = analysis.verdict;
  const Signature& signature = verdict.ok() ? verdict->compiled : analysis.inputs;
  Table dims = {{"DIM", "BOUNDS", "SOURCE"}};
  for (const Dim& dim : signature.dims) {
    dims.push_back({dim.name, dim.bounds.ToString(), std::string(NameOf(dim.bounds_source))});
  }
  std::string text =
      absl::StrCat(TensorTable("INPUT", signature, signature.inputs),
                   TensorTable("OUTPUT", signature, signature.outputs), Align(dims),
                   "device: ", analysis.DescribeDevices(),
                   "\nisolation: ", analysis.deployment.isolated ? "process" : "none", ", since ",
                   analysis.deployment.isolation_reason, "\nbatching: ", analysis.DescribeMerging(),
                   "\noptimisations: ", DescribeOptimisations(LastDeclaration(analysis)), "\n");
  if (const std::string variants = analysis.DescribeVariants(); !variants.empty()) {
    absl::StrAppend(&text, "variants: ", variants, "\n");
  }
  for (const Dim& dim : (verdict.ok() ? verdict->accepted : signature).dims) {
    if (dim.Accepted() == dim.bounds) continue;
    constexpr std::array kHow = {"as the manifest asks", "by filling and splitting", "by padding",
                                 "by splitting"};
    absl::StrAppend(&text, "accepted: ", dim.name, " of ", dim.Accepted().ToString(), ", ",
                    kHow[static_cast<size_t>(dim.role)], "\n");
  }
  for (const std::string& warning : analysis.Warnings()) {
    absl::StrAppend(&text, "warning: ", warning, "\n");
  }
  if (verdict.ok()) {
    absl::StrAppend(&text, "\nServe it with --http-port 8000, and try:\n",
                    ExampleCommand("http://127.0.0.1:8000", name, verdict->accepted), "\n");
  }
  return text;
}

std::string ReportAsJson(const Analysis& analysis) {
  const auto& [package, inputs, verdict, tolerance, cost, deployment] = analysis;
  const Signature& signature = verdict.ok() ? verdict->compiled : inputs;
  Json report = {
      {"inputs", ToJson(signature, signature.inputs)},
      {"outputs", nullptr},
      {"dims", Json::array()},
      {"devices", Json::array()},
      {"isolation", {{"process", deployment.isolated}, {"reason", deployment.isolation_reason}}},
      {"batching", nullptr},
      {"accepted", Json::object()},
      {"variants", Json::array()},
      {"optimisations", nullptr},
      {"warnings", analysis.Warnings()},
      {"problem", verdict.ok() ? Json() : Json(verdict.status().message())},
      {"probes", {{"runs", cost.runs}, {"seconds", absl::ToDoubleSeconds(cost.time)}}}};
  if (const auto used = LastDeclaration(analysis).optimisations) report["optimisations"] = *used;
  for (const Device& device : deployment.devices) report["devices"].push_back(device.ToString());
  for (const Dim& dim : signature.dims) {
    report["dims"].push_back({{"name", dim.name},
                              {"bounds", ToJson(dim.bounds)},
                              {"source", NameOf(dim.bounds_source)}});
  }
  if (verdict.ok()) {
    const bool merges = verdict->batched.Merges();
    report["outputs"] = ToJson(signature, signature.outputs);
    report["batching"] = {{"merges", merges},
                          {"max_batch_size", merges ? Json(verdict->max_batch_size) : Json()},
                          {"reason", verdict->merging.reason},
                          {"remedy", verdict->merging.remedy},
                          {"padding", verdict->padding}};
    for (const UsableVariant& one : verdict->variants) {
      report["variants"].push_back(one.description);
    }
    for (const Dim& dim : verdict->accepted.dims) {
      report["accepted"][dim.name] = ToJson(dim.Accepted());
    }
  }
  return report.dump(2, ' ', /*ensure_ascii=*/false, Json::error_handler_t::replace) + '\n';
}

}  // namespace

int Inspect(const ModelConfig& model, bool as_json) {
  std::unique_lock<std::mutex> gpu_turn;
  const absl::StatusOr<Analysis> analysis = Analyse(model, /*cache=*/{}, /*stop=*/{}, gpu_turn);
  if (!analysis.ok()) return Fail(analysis.status().message());
  std::cout << (as_json ? ReportAsJson(*analysis) : ReportAsText(*analysis, model.path.stem()));
  if (!analysis->verdict.ok()) {
    std::cerr << "cannot be served here: " << analysis->verdict.status().message() << '\n';
  }
  return 0;
}

}  // namespace aotiserve
