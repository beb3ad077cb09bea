#include "server/api/open_inference.h"

#include <absl/functional/overload.h>
#include <absl/status/status_macros.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>

#include "config/text.h"
#include "config/triton/config.h"

namespace aotiserve {
namespace {

static_assert(kDatatypes.size() == kNumericDTypes.size());

constexpr std::string_view kText = "BYTES";

// Clients send 0 or "" for none.
std::string AsSequenceId(const Parameter& value) {
  return std::visit(absl::Overload{[](std::string_view text) { return std::string(text); },
                                   [](uint64_t id) { return id > 0 ? absl::StrCat(id) : ""; },
                                   [](int64_t id) { return absl::StrCat(id); },
                                   [](auto /*other*/) { return std::string(); }},
                    value);
}

absl::StatusOr<bool> AsSwitch(std::string_view key, const Parameter& value) {
  if (const bool* flag = std::get_if<bool>(&value)) return *flag;
  if (const uint64_t* number = std::get_if<uint64_t>(&value)) return *number > 0;
  const std::string_view* text = std::get_if<std::string_view>(&value);
  if (bool flag = false; text != nullptr && absl::SimpleAtob(*text, &flag)) return flag;
  return Invalid("the parameter ", Quote(key), " must be true or false");
}

absl::Status Unsupported(std::string_view key) {
  return Invalid("the parameter ", Quote(key), " is not supported");
}

}  // namespace

std::string_view DatatypeOf(DType dtype) {
  return IsText(dtype) ? kText : kDatatypes[static_cast<size_t>(dtype)].first;
}

absl::StatusOr<DType> ParseDatatype(std::string_view datatype) {
  if (datatype == kText) return DType::kBytes;
  ASSIGN_OR_RETURN(const size_t i, FindDatatype(datatype));
  return kNumericDTypes[i];
}

absl::StatusOr<std::optional<int64_t>> DecodeVersion(std::string_view version) {
  if (version.empty()) return std::nullopt;
  if (int64_t number = 0; absl::SimpleAtoi(version, &number) && number >= 0) return number;
  return absl::NotFoundError(absl::StrCat("there is no version ", Quote(version),
                                          "; a version is a whole number from 0 up"));
}

absl::StatusOr<uint64_t> AsCount(std::string_view key, const Parameter& value) {
  if (const uint64_t* count = std::get_if<uint64_t>(&value)) return *count;
  return Invalid("the parameter ", Quote(key), " must be an int64 or a uint64 of 0 or more");
}

absl::Status ApplyRequestParameter(std::string_view key, const Parameter& value, InferCall& call) {
  if (key == "sequence_id") {
    call.step.id = AsSequenceId(value);
  } else if (key == "sequence_start") {
    ASSIGN_OR_RETURN(call.step.starts, AsSwitch(key, value));
  } else if (key == "sequence_end") {
    ASSIGN_OR_RETURN(call.step.ends, AsSwitch(key, value));
  } else if (key == "priority") {
    ASSIGN_OR_RETURN(call.urgency.priority, AsCount(key, value));
  } else if (key == "timeout") {
    ASSIGN_OR_RETURN(const uint64_t timeout, AsCount(key, value));
    if (timeout > 0 && timeout <= INT64_MAX) call.urgency.timeout = absl::Microseconds(timeout);
  }
  return absl::OkStatus();
}

absl::Status CheckInputParameter(std::string_view key) {
  const bool matters = key.starts_with("shared_memory_") || key == "classification";
  return matters ? Unsupported(key) : absl::OkStatus();
}

absl::Status ApplyOutputParameter(std::string_view key, const Parameter& value, InferCall& call) {
  if (key != "classification") return CheckInputParameter(key);
  call.classes.resize(call.outputs.size());
  ASSIGN_OR_RETURN(call.classes.back(), AsCount(key, value));
  return absl::OkStatus();
}

}  // namespace aotiserve
