#include <array>

#include <absl/log/check.h>
#include <absl/strings/str_split.h>

#include "runtime/signature/inputs.h"
#include "runtime/signature/widen.h"
#include "tests/fuzz/targets.h"

namespace aotiserve::fuzz {
namespace {

// What loading does to a signature, less the probes.
bool BuildSignature(const CallSpec& call, const WrapperFacts* wrapper,
                    std::span<const Declaration> declarations, const ModelConfig& config) {
  absl::StatusOr<Signature> signature = ReadInputs(call, wrapper, declarations, config);
  if (!signature.ok()) return false;
  for (const Dim& dim : signature->dims) CHECK_LE(dim.bounds.min, dim.bounds.max);
  MakeStaticBatchDim(config.dims, *signature);
  if (!signature->dims.empty()) MakeRows(0, /*convolves=*/false, *signature);
  const absl::StatusOr<std::vector<int>> padded = MakePaddedDims(config.dims, *signature);
  if (!padded.ok()) return false;
  for (const int dim : *padded) Widen(Dim::Role::kPadded, /*convolves=*/true, signature->dims[dim]);
  WarnOfBounds(*signature, {.convolves = true});
  for (const TensorSpec& spec : signature->inputs) {
    CHECK(signature->DescribeShape(spec).starts_with('['));
  }
  return true;
}

}  // namespace

bool Package(std::string_view text) {
  const std::array<std::string_view, 4> parts = absl::StrSplit(text, "\n---\n");
  std::vector<Declaration> declarations;
  for (const auto& read : {ReadExportedProgram(parts[2]), ReadHelperMetadata(parts[1])}) {
    if (read.ok()) declarations.push_back(*read);
  }
  std::optional<WrapperFacts> wrapper = ReadWrapperSource(parts[0]);
  if (!wrapper) return false;
  ReadSideFiles(parts[0], parts[0], *wrapper);
  const absl::StatusOr<CallSpec> call = ParseCallSpec(wrapper->in_spec, wrapper->out_spec);
  const std::vector<ModelConfig> models = ParseManifest(std::string(parts[3]), "m.yaml").models;
  return call.ok() &&
         BuildSignature(*call, &*wrapper, declarations, models.empty() ? ModelConfig() : models[0]);
}

bool Manifest(std::string_view text) {
  const CallSpec call = {.args = {Tree::Kind::kTuple, "", true, {{.key = "0"}, {.key = "1"}}},
                         .kwargs = {Tree::Kind::kDict}};
  const aotiserve::Manifest manifest = ParseManifest(std::string(text), "m.yaml");
  CHECK(!manifest.models.empty() || !manifest.problems.empty());
  bool loads = manifest.problems.empty();
  for (const ModelConfig& model : manifest.models) {
    CHECK(IsPrintableName(model.name) && model.version > 0 && model.batching.max_queue > 0);
    loads &= BuildSignature(call, /*wrapper=*/nullptr, {}, model);
  }
  return loads;
}

}  // namespace aotiserve::fuzz
