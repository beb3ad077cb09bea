#include "server/api/shadows.h"

#include <cmath>

#include <absl/log/log.h>
#include <absl/status/status_macros.h>
#include <absl/strings/str_cat.h>
#include <nlohmann/json.hpp>

#include "config/text.h"
#include "runtime/executor/executor.h"
#include "runtime/tensor/compare.h"
#include "runtime/tensor/text_tensor.h"

namespace aotiserve {
namespace {

// On a busy server a shadow then runs for under a twentieth of the time.
constexpr int kRestPerRun = 20;
constexpr absl::Duration kLongestRest = absl::Minutes(1);
// The reply waits for the copy, which takes about a millisecond at this size.
constexpr int64_t kMostBytesCopied = 8 << 20;

std::vector<NamedTensor> CopyOf(const TensorSpecs& specs, std::span<const Tensor> tensors) {
  std::vector<NamedTensor> copies;
  for (size_t i = 0; i < tensors.size(); ++i) {
    const Tensor& one = tensors[i];
    copies.push_back(
        {specs[i].name, one.owner ? one : Tensor::CopyOf(one.dtype, one.shape, one.bytes)});
  }
  return copies;
}

// The floats of a `json` tensor, and a text that stands for all else in it.
std::pair<Tensor, std::string> SplitJson(const Tensor& tensor) {
  using Json = nlohmann::json;
  std::vector<double> floats;
  std::string rest;
  const auto note = [&](int /*depth*/, Json::parse_event_t event, const Json& parsed) {
    rest += static_cast<char>(event);
    if (parsed.is_number_float()) {
      floats.push_back(parsed.get<double>());
    } else if (parsed.is_primitive()) {
      rest += parsed.dump();
    }
    return true;
  };
  const Json whole = Json::parse(OnlyText(tensor), note, /*allow_exceptions=*/false);
  if (whole.is_discarded()) rest = OnlyText(tensor);
  return {
      Tensor::Generate(DType::kFloat64, {std::ssize(floats)}, [&](size_t i) { return floats[i]; }),
      std::move(rest)};
}

void Report(const Registry::Listing& shadow, ShadowResult result, std::string_view why) {
  shadow.metrics->OnShadow(result);
  const auto note = AdmitLine(absl::StrCat(shadow.name, "\nshadow ", shadow.version, " ", result));
  LOG_IF(WARNING, note) << shadow.name << ": the shadow version " << shadow.version << " " << why
                        << note.value_or("");
}

void ReportFailure(const Registry::Listing& shadow, const absl::Status& why) {
  Report(shadow, ShadowResult::kFailed,
         absl::StrCat("failed on a request that was served: ", why.message()));
}

void Compare(const Registry::Listing& shadow, const Signature& signature,
             std::span<const NamedTensor> served, std::span<const Tensor> given) {
  const Tolerance tolerance = {.given = shadow.rollout.tolerance, .computes_in = DType::kFloat32};
  double most = 0;
  std::string excess;
  for (const auto& [name, tensor] : served) {
    const absl::StatusOr<size_t> i = signature.outputs.Find(name);
    const double difference = i.ok() ? DifferenceOfOutputs(tensor, given[*i]) : INFINITY;
    if (std::isfinite(difference)) most = std::max(most, difference);
    if (difference <= tolerance.For(tensor) || !excess.empty()) continue;
    excess = absl::StrCat("differs in the output ", Quote(name),
                          DescribeExcess(difference, tolerance.For(tensor)));
  }
  if (most > 0 || excess.empty()) shadow.metrics->OnShadowDifference(most);
  excess.empty() ? shadow.metrics->OnShadow(ShadowResult::kSame)
                 : Report(shadow, ShadowResult::kDifferent, excess);
}

}  // namespace

double DifferenceOfOutputs(const Tensor& served, const Tensor& shadow) {
  if (served.chars() == shadow.chars() && served.shape == shadow.shape) return 0;
  if (served.dtype == DType::kJson && shadow.dtype == DType::kJson) {
    const auto [floats, rest] = SplitJson(served);
    const auto [other_floats, other_rest] = SplitJson(shadow);
    return rest == other_rest ? DifferenceOfOutputs(floats, other_floats) : INFINITY;
  }
  if (!IsFloat(served.dtype) || !IsFloat(shadow.dtype)) return INFINITY;
  // A version in another precision may give another dtype.
  const Tensor alike =
      Tensor::Generate(served.dtype, shadow.shape, [&](size_t i) { return shadow.At(i); });
  return Difference(served, alike, TypicalSize(served));
}

std::vector<Shadows::Copy> Shadows::Draw(std::span<const Registry::Listing> shadows,
                                         const std::string& route, const Signature& signature,
                                         std::span<const Tensor> inputs,
                                         std::span<const Tensor> outputs) {
  int64_t borrowed = 0;
  for (const Tensor& input : inputs) borrowed += input.owner ? 0 : std::ssize(input.bytes);
  std::vector<Copy> copies;
  for (const Registry::Listing& shadow : shadows) {
    if (RandomFraction() >= shadow.rollout.shadow) continue;
    const ModelId id = {shadow.name, shadow.version};
    if (signature.has_state || borrowed > kMostBytesCopied || !TakeTurn(id)) {
      shadow.metrics->OnShadow(ShadowResult::kSkipped);
    } else {
      copies.push_back(
          {id, route, CopyOf(signature.inputs, inputs), CopyOf(signature.outputs, outputs)});
    }
  }
  return copies;
}

void Shadows::Run(Copy copy) {
  const absl::StatusOr<Registry::Listing> found =
      registry_.Lookup(copy.shadow.first, copy.shadow.second);
  if (!found.ok() || found->state != ModelState::kReady) {
    if (found.ok()) found->metrics->OnShadow(ShadowResult::kSkipped);
    return EndTurn(copy.shadow, absl::ZeroDuration());
  }
  Servable& servable = *found->handle->For(copy.route).servable;
  absl::StatusOr<ValidInputs> inputs = Validate(servable.signature(), copy);
  const absl::Time start = MonotonicNow();
  Completion done([this, shadow = *found, &servable, served = std::move(copy.outputs), start,
                   requests = registry_.requests()](const Result& result) {
    result.ok() ? Compare(shadow, servable.signature(), served, *result)
                : ReportFailure(shadow, result.status());
    const absl::Duration rest = std::min(kRestPerRun * (MonotonicNow() - start), kLongestRest);
    EndTurn({shadow.name, shadow.version},
            registry_.requests() == requests ? absl::ZeroDuration() : rest);
  });
  if (!inputs.ok()) return std::move(done)(inputs.status());
  servable.Submit({*std::move(inputs), start, {.priority = Urgency::kLevels}, {}, std::move(done)});
}

absl::StatusOr<ValidInputs> Shadows::Validate(const Signature& signature, Copy& copy) const {
  ASSIGN_OR_RETURN(ValidInputs inputs, ValidateInputs(signature, std::move(copy.inputs)));
  RETURN_IF_ERROR(
      CheckOutputSize(OutputBytes(signature, inputs.dims), limits_.max_output_size).status());
  return inputs;
}

bool Shadows::TakeTurn(const ModelId& shadow) {
  const MutexLock lock(mutex_);
  absl::Time& next = next_turns_[shadow];
  if (MonotonicNow() < next) return false;
  next = absl::InfiniteFuture();
  return true;
}

void Shadows::EndTurn(const ModelId& shadow, absl::Duration rest) {
  const MutexLock lock(mutex_);
  next_turns_[shadow] = MonotonicNow() + rest;
}

}  // namespace aotiserve
