#include "runtime/probing/warm_up_sizes.h"

#include <algorithm>
#include <bit>
#include <set>

#include <absl/functional/function_ref.h>
#include <absl/status/status_macros.h>
#include <absl/strings/str_cat.h>

#include "config/text.h"
#include "runtime/batching/gather.h"
#include "runtime/executor/warm_up.h"

namespace aotiserve {
namespace {

constexpr int64_t kLargestWhereUnbounded = 1024;
constexpr int64_t kLargestEver = INT32_MAX;  // No request holds more elements.
constexpr int64_t kShortestPaddedBucket = 16;

// The largest size up to `size` that can run, or else the smallest of all.
int64_t RoundDown(const Dim& dim, int64_t size) {
  size = std::max(size, dim.bounds.min);
  return size - (size - dim.bounds.min) % dim.step;
}

int64_t Largest(const Dim& dim, int64_t max_batch_size) {
  if (dim.role == Dim::Role::kRows) return dim.RoundUp(max_batch_size);
  if (dim.bounds.max > kLargestEver) return dim.RoundUp(kLargestWhereUnbounded);
  return RoundDown(dim, dim.bounds.max);
}

// Goes from `first` to `last` by `next`, and rounds each size up to one that can run. It gives up
// once there are too many for any use.
std::vector<int64_t> Series(const Dim& dim, int64_t first, int64_t last,
                            absl::FunctionRef<int64_t(int64_t)> next) {
  std::vector<int64_t> sizes;
  for (int64_t size = dim.RoundUp(first); size < last && sizes.size() <= kMostGraphs;
       size = dim.RoundUp(next(size))) {
    sizes.push_back(size);
  }
  sizes.push_back(last);
  return sizes;
}

SizeLists EverySeries(const Signature& signature, int64_t max_batch_size, int64_t ratio) {
  // 1, 2, 5, 8, 17, 32: cuBLAS and cuDNN have other kernels for odd sizes than for round ones.
  const auto next = [&](int64_t size) {
    return std::max({size + 1, ratio, size % 2 == 0 ? size * ratio + 1 : (size - 1) * ratio});
  };
  SizeLists lists;
  for (const Dim& dim : signature.dims) {
    lists.push_back(Series(dim, 1, Largest(dim, max_batch_size), next));
  }
  return lists;
}

double CountCombinations(const SizeLists& lists) {
  double count = 1;
  for (const std::vector<int64_t>& sizes : lists) count *= static_cast<double>(sizes.size());
  return count;
}

// All dims grow together.
std::vector<Dims> Diagonal(const SizeLists& lists) {
  size_t longest = 0;
  for (const std::vector<int64_t>& sizes : lists) longest = std::max(longest, sizes.size());
  std::vector<Dims> diagonal(longest);
  for (size_t i = 0; i < longest; ++i) {
    for (const auto& sizes : lists) diagonal[i].push_back(sizes[std::min(i, sizes.size() - 1)]);
  }
  return diagonal;
}

// 1, 2, 3, 4, 6, 8, 12, 16, 24: less than a third of a run is filler.
int64_t NextBucket(int64_t size) {
  const auto power = static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(size)));
  return size < power + power / 2 ? power + power / 2 : 2 * power;
}

absl::StatusOr<std::vector<int64_t>> BucketsOf(const Dim& dim, int64_t max_batch_size,
                                               const GraphSizes& listed) {
  const int64_t largest = Largest(dim, max_batch_size);
  const auto own = listed.find(dim.name);
  if (own == listed.end()) {
    if (dim.role == Dim::Role::kExact && dim.bounds.min < dim.bounds.max) {
      return absl::FailedPreconditionError(
          absl::StrCat("requests are not padded along ", Quote(dim.name),
                       "; list the sizes that they have, as in ", "`cuda_graphs: {", dim.name,
                       ": [", dim.bounds.min, ", ", largest, "]}`"));
    }
    const int64_t first = dim.role == Dim::Role::kPadded ? kShortestPaddedBucket : 1;
    return Series(dim, first, largest, NextBucket);
  }
  const Interval runs = {dim.bounds.min, dim.role == Dim::Role::kRows ? largest : dim.bounds.max};
  for (const int64_t size : own->second) {
    if (runs.Contains(size) && dim.RoundUp(size) == size) continue;
    return Invalid("`cuda_graphs` lists ", size, " for ", Quote(dim.name), ", which runs at ",
                   runs.ToString(), dim.step > 1 ? absl::StrCat(" in steps of ", dim.step) : "");
  }
  return std::vector(own->second.begin(), own->second.end());
}

}  // namespace

std::vector<Dims> Combine(const SizeLists& lists) {
  std::vector<Dims> all = {{}};
  for (const std::vector<int64_t>& sizes : lists) {
    for (const Dims& start : std::exchange(all, {})) {
      for (const int64_t size : sizes) all.emplace_back(start).push_back(size);
    }
  }
  return all;
}

std::vector<Dims> WarmUpSizes(const Signature& signature, int64_t max_batch_size) {
  for (const int64_t ratio : std::initializer_list<int64_t>{1, 2, 4, 16, kLargestEver}) {
    const SizeLists lists = EverySeries(signature, max_batch_size, ratio);
    if (CountCombinations(lists) <= kMostWarmUpSizes) return Combine(lists);
  }
  return Diagonal(EverySeries(signature, max_batch_size, 2));
}

bool IsWithin(int64_t max_tokens, const Signature& signature, const Dims& dims) {
  const std::optional<size_t> rows = signature.RowsDim();
  // Filling may take a batch from the limit up to the next size that was compiled.
  return !rows || dims[*rows] <= RowsWithin(max_tokens, signature, dims) ||
         dims[*rows] == signature.dims[*rows].RoundUp(RowsWithin(max_tokens, signature, dims));
}

std::vector<Dims> CutTo(int64_t max_tokens, const Signature& signature,
                        const std::vector<Dims>& sizes) {
  std::set<Dims> kept;
  for (const Dims& dims : sizes) {
    if (IsWithin(max_tokens, signature, dims)) {
      kept.insert(dims);
      continue;
    }
    const size_t rows = signature.RowsDim().value();
    Dims fewer = dims;
    fewer[rows] = signature.dims[rows].RoundUp(RowsWithin(max_tokens, signature, dims));
    kept.insert(fewer);
    Dims shorter = dims;
    for (size_t i = 0; i < dims.size(); ++i) {
      if (i == rows || signature.dims[i].role == Dim::Role::kJagged) continue;
      shorter[i] = RoundDown(signature.dims[i], std::min(dims[i], max_tokens / dims[rows]));
    }
    if (IsWithin(max_tokens, signature, shorter)) kept.insert(shorter);
  }
  return {kept.begin(), kept.end()};
}

absl::StatusOr<SizeLists> GraphBuckets(const Signature& signature, int64_t max_batch_size,
                                       const GraphSizes& listed) {
  std::vector<std::string> names(signature.dims.size());
  std::ranges::transform(signature.dims, names.begin(), &Dim::name);
  for (const auto& [name, sizes] : listed) {
    if (std::ranges::count(names, name) > 0) continue;
    return Invalid("`cuda_graphs` lists ", Quote(name), ", which is none of its dims; ",
                   names.empty() ? "write `cuda_graphs: true`" : Suggest(name, names));
  }
  SizeLists lists;
  for (const Dim& dim : signature.dims) {
    ASSIGN_OR_RETURN(lists.emplace_back(), BucketsOf(dim, max_batch_size, listed));
  }
  if (CountCombinations(lists) <= kMostGraphs) return lists;
  return absl::FailedPreconditionError(absl::StrCat(
      "it would need over ", kMostGraphs, " of them; list fewer sizes under `cuda_graphs`"));
}

}  // namespace aotiserve
