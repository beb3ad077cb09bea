#include "config/run_settings.h"

#include <algorithm>
#include <climits>

#include <absl/strings/ascii.h>
#include <absl/strings/str_cat.h>
#include <re2/re2.h>

#include "config/units.h"

namespace aotiserve {
namespace {

using Value = const YamlValue&;

std::vector<Device> ReadDevices(Value value) {
  static const LazyRE2 kCuda = {R"(cuda(?::(\d\d?))?)"};
  std::vector<Device> devices;
  for (Value item : value.Items()) {
    const std::string text = absl::AsciiStrToLower(item.Text());
    Device device;
    if (std::optional<int> index; RE2::FullMatch(text, *kCuda, &index)) {
      device = {Device::Kind::kCuda, index.value_or(0)};
    } else if (text != "cpu") {
      if (!text.empty()) item.Expected("cpu, cuda or cuda:N");
      continue;
    }
    if (std::ranges::count(devices, device) > 0) {
      item.Report(absl::StrCat(device.ToString(), " is listed twice; raise `instances` instead"));
    }
    devices.push_back(device);
  }
  return devices;
}

Isolation ReadIsolation(Value value) {
  const std::string text = absl::AsciiStrToLower(value.Text());
  if (text == "none" || value.AsBool() == false) return Isolation::kNone;
  if (text == "process") return Isolation::kProcess;
  if (text != "auto" && !text.empty()) value.Expected("auto, none or process");
  return Isolation::kAuto;
}

void ReadBatching(Value value, BatchingConfig& batching) {
  if (const std::optional<bool> enabled = value.AsBool()) {
    batching.enabled = *enabled;
  } else if (!value.IsMapping()) {
    value.Expected("off, or settings such as {max_batch_size: 32}");
  } else {
    value.ReadFields({
        {"enabled", [&](Value v) { batching.enabled = v.Bool(); }},
        {"max_batch_size", [&](Value v) { batching.max_batch_size = v.Integer(1, INT_MAX); }},
        {"max_batch_tokens", [&](Value v) { batching.max_batch_tokens = v.Integer(1, INT_MAX); }},
        {"max_batch_tokens_per_thread",
         [&](Value v) { batching.max_batch_tokens_per_thread = v.Integer(1, INT_MAX); }},
        {"max_delay",
         [&](Value v) {
           batching.max_delay = ReadDuration(v, absl::ZeroDuration(), absl::Hours(1));
         }},
        {"max_queue", [&](Value v) { batching.max_queue = v.Integer(1, INT_MAX); }},
        {"max_queue_bytes", [&](Value v) { batching.max_queue_bytes = ReadSize(v); }},
    });
  }
}

std::optional<GraphSizes> ReadGraphSizes(Value value) {
  if (value.AsBool() == false) return std::nullopt;
  GraphSizes sizes;
  if (value.IsMapping()) {
    for (Value dim : value.Entries()) {
      for (Value size : dim.Items()) sizes[dim.key()].insert(size.Integer(1, INT_MAX));
      if (!sizes.contains(dim.key())) dim.Expected("a list of sizes such as [1, 4, 16]");
    }
  } else if (!value.AsBool()) {
    value.Expected("true, false, or sizes such as {batch: [1, 4, 16]}");
  }
  return sizes;
}

}  // namespace

std::vector<YamlValue::Field> RunSettingsOf(ModelConfig& model, PackageConfig& package) {
  return {
      {"device", [&](Value v) { package.devices = ReadDevices(v); }},
      {"instances", [&](Value v) { model.instances = v.Integer(1, kMostInstances); }},
      {"threads", [&](Value v) { package.threads = static_cast<int>(v.Integer(1, 1024)); }},
      {"tf32", [&](Value v) { package.tf32 = v.Bool() ? Tf32::kOn : Tf32::kOff; }},
      {"cuda_graphs", [&](Value v) { package.cuda_graphs = ReadGraphSizes(v); }},
      {"isolation", [&](Value v) { package.isolation = ReadIsolation(v); }},
      {"max_run_time",
       [&](Value v) { model.max_run_time = ReadDuration(v, absl::Milliseconds(1), kDay); }},
      {"core_files", [&](Value v) { model.core_files = v.Bool(); }},
      {"batching", [&](Value v) { ReadBatching(v, model.batching); }},
      {"tolerance", [&](Value v) { package.tolerance = ReadFraction(v, 1); }},
      {"audit", [&](Value v) { package.audit = ReadFraction(v, 0.5); }},
  };
}

}  // namespace aotiserve
