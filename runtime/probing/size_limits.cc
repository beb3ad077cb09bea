#include "runtime/probing/size_limits.h"

#include <algorithm>

#include <absl/strings/str_cat.h>

namespace aotiserve {
namespace {

constexpr int64_t kSmall = 8;
constexpr int64_t kMiddle = 20;  // A multiple of 2, 3 and 4 from kSmall, so that ratios are exact.
constexpr int64_t kLarge = 67;

class LimitFinder {
 public:
  LimitFinder(const Signature& signature, ProbedModel model)
      : signature_(signature), model_(std::move(model)) {
    model_.results.unrepeatable = false;  // That may have been a read past the inputs.
  }

  std::vector<SizeCondition> Find() const {
    const int count = static_cast<int>(signature_.dims.size());
    Dims all_large(count);
    for (int dim = 0; dim < count; ++dim) all_large[dim] = Near(dim, kLarge);
    if (Overreads(all_large)) return {};
    // Every dim that limits another is large here, and the others are small.
    Dims safe = all_large;
    std::vector<int> limiting;
    for (int dim = 0; dim < count; ++dim) {
      if (Overreads(With(all_large, dim, Small(dim)))) {
        limiting.push_back(dim);
      } else {
        safe[dim] = Small(dim);
      }
    }
    std::vector<SizeCondition> found;
    for (const int limit : limiting) {
      for (int dim = 0; dim < count; ++dim) {
        const Dims dims = With(safe, limit, Small(limit));
        if (dim == limit || !Overreads(With(dims, dim, all_large[dim]))) continue;
        if (auto condition = Measure(dims, dim, limit)) found.push_back(*std::move(condition));
      }
    }
    return found;
  }

 private:
  static Dims With(Dims dims, int dim, int64_t size) {
    dims[dim] = size;
    return dims;
  }

  int64_t Near(int dim, int64_t size) const {
    return std::clamp(size, signature_.dims[dim].bounds.min, signature_.dims[dim].bounds.max);
  }
  int64_t Small(int dim) const {
    return Near(dim, signature_.dims[dim].bounds.max > kSmall ? kSmall : 2);
  }

  bool Overreads(const Dims& dims) const {
    return absl::IsDataLoss(RunTwice(signature_, model_, dims));
  }

  // The largest size of `dim` at which nothing is read past an input.
  std::optional<int64_t> Largest(const Dims& dims, int dim) const {
    int64_t good = Near(dim, 2);
    if (Overreads(With(dims, dim, good))) return std::nullopt;
    for (int64_t bad = Near(dim, 4 * kLarge) + 1; bad - good > 1;) {
      const int64_t size = (good + bad) / 2;
      (Overreads(With(dims, dim, size)) ? bad : good) = size;
    }
    return good;
  }

  // A line through the largest sizes of `dim` at two sizes of `limit`.
  std::optional<SizeCondition> Measure(const Dims& dims, int dim, int limit) const {
    const std::optional<int64_t> low = Largest(dims, dim);
    if (!low || AxisOf(dim).empty() || AxisOf(limit).empty()) return std::nullopt;
    int64_t run = Near(limit, kMiddle) - dims[limit];
    const int64_t high = Largest(With(dims, limit, dims[limit] + run), dim).value_or(*low);
    int64_t rise = high - *low;
    if (rise == run || high == signature_.dims[dim].bounds.max) rise = run = 1;
    std::vector<std::string> words = {AxisOf(dim)};
    const auto apply = [&](int64_t number, int64_t neutral, const char* operation) {
      if (number != neutral) words.insert(words.end(), {absl::StrCat(number), operation});
    };
    apply(run, 1, "*");
    words.push_back(AxisOf(limit));
    apply(rise, 1, "*");
    apply(*low * run - dims[limit] * rise, 0, "+");
    words.emplace_back("<=");
    return SizeCondition::Parse(words).value();
  }

  // As a condition names it. Empty if no axis holds `dim` alone.
  std::string AxisOf(int dim) const {
    for (size_t i = 0; i < signature_.inputs.size(); ++i) {
      const std::vector<Formula>& shape = signature_.inputs[i].shape;
      const auto axis = std::ranges::find(shape, Formula::Symbol(dim));
      if (axis != shape.end()) return absl::StrCat(i, ".", axis - shape.begin());
    }
    return "";
  }

  const Signature& signature_;
  ProbedModel model_;
};

}  // namespace

std::vector<SizeCondition> FindSizeLimits(const Signature& signature, const ProbedModel& model) {
  return LimitFinder(signature, model).Find();
}

}  // namespace aotiserve
