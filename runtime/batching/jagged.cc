#include "runtime/batching/jagged.h"

#include <algorithm>

#include <absl/strings/str_cat.h>

#include "config/text.h"

namespace aotiserve {

int64_t JaggedFeature::Start(const ValidInputs& request, int64_t row) const {
  const Tensor& starts = request.tensors[offsets];
  return row < starts.shape[0] ? starts.IntegerAt(row) : request.dims[dim];
}

std::vector<JaggedFeature> JaggedFeatures(const Signature& signature) {
  std::vector<JaggedFeature> features;
  for (size_t i = 0; i < signature.inputs.size(); ++i) {
    const std::optional<size_t> into = signature.inputs[i].offsets_into;
    const auto values = into ? signature.RowsAxisOf(signature.inputs[*into]) : std::nullopt;
    if (values && signature.dims[values->dim].role == Dim::Role::kJagged) {
      features.push_back({i, values->dim});
    }
  }
  return features;
}

void StageOffsets(const JaggedFeature& feature, size_t rows_dim,
                  std::span<const ValidInputs* const> requests, const StagedInput& staged) {
  const size_t width = SizeOf(staged.dtype);
  auto end = staged.bytes.begin();
  const auto append = [&](int64_t offset) {
    end = std::copy_n(reinterpret_cast<const std::byte*>(&offset), width, end);
  };
  int64_t before = 0;
  for (const ValidInputs* request : requests) {
    for (int64_t row = 0; row < request->dims[rows_dim]; ++row) {
      append(before + feature.Start(*request, row));
    }
    before += request->dims[feature.dim];
  }
  while (end != staged.bytes.end()) append(before);
}

FailureOr<> CheckJaggedDims(const Signature& signature, std::span<const int64_t> dims) {
  for (size_t i = 0; i < dims.size(); ++i) {
    const Dim& dim = signature.dims[i];
    if (dim.role != Dim::Role::kJagged) continue;
    if (dims[i] == 0 ? dim.may_be_empty : dim.bounds.Contains(dims[i])) continue;
    return Failure{Failure::Kind::kModelError,
                   absl::StrCat("split into batches, it leaves one with ", dims[i], " for ",
                                Quote(dim.name), ", which must be ", dim.bounds.ToString())};
  }
  return {};
}

JaggedRoom::JaggedRoom(const Signature& signature) {
  for (const JaggedFeature& feature : JaggedFeatures(signature)) {
    room_.emplace_back(feature, signature.dims[feature.dim].bounds.max);
  }
}

int64_t JaggedRoom::Fit(const ValidInputs& request, int64_t first, int64_t rows) const {
  for (const auto& [feature, room] : room_) {
    const int64_t start = feature.Start(request, first);
    while (rows > 0 && feature.Start(request, first + rows) - start > room) --rows;
  }
  return rows;
}

void JaggedRoom::Take(const ValidInputs& request, int64_t first, int64_t rows) {
  for (auto& [feature, room] : room_) {
    room -= feature.Start(request, first + rows) - feature.Start(request, first);
  }
}

}  // namespace aotiserve
