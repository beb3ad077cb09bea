#include "config/yaml_value.h"

#include <algorithm>
#include <sstream>
#include <utility>

#include <absl/container/flat_hash_map.h>
#include <absl/container/flat_hash_set.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <yaml-cpp/emitfromevents.h>
#include <yaml-cpp/yaml.h>

#include "config/text.h"

namespace aotiserve {
namespace {

// Anchors can merge themselves, or each other without end.
constexpr int kMostMerges = 64;

int LineOf(const YAML::Node& node) { return node.Mark().line + 1; }

// At a comma outside any bracket, yaml-cpp reads empty documents until memory runs out.
std::vector<YAML::Node> LoadDocuments(const std::string& text) {
  struct Progress final : YAML::EmitFromEvents {
    using EmitFromEvents::EmitFromEvents;
    void OnDocumentStart(const YAML::Mark& mark) override {
      if (std::exchange(last, mark.pos) == mark.pos) {
        throw YAML::ParserException(mark, "stray comma");
      }
    }
    int last = -1;
  };
  std::istringstream stream(text);
  YAML::Parser parser(stream);
  YAML::Emitter unused;
  for (Progress progress(unused); parser.HandleNextDocument(progress);) {
  }
  return YAML::LoadAll(text);
}

}  // namespace

YamlValue::YamlValue(const YAML::Node& node, std::string key, int line, std::string file,
                     std::vector<std::string>* problems)
    : node_(node), key_(std::move(key)), line_(line), file_(std::move(file)), problems_(problems) {}

std::optional<YamlValue> YamlValue::Parse(const std::string& text, const std::string& file,
                                          std::vector<std::string>& problems) {
  try {
    std::optional<YamlValue> root;
    for (const YAML::Node& document : LoadDocuments(text)) {
      if (document.IsNull()) continue;
      const YamlValue value(document, "the manifest", LineOf(document), file, &problems);
      if (root) {
        value.Report("a second document starts here; remove the --- and list every model once");
      } else {
        root.emplace(value);
      }
    }
    return root ? root : YamlValue(YAML::Node(YAML::NodeType::Map), "", 1, file, &problems);
  } catch (const YAML::Exception& error) {
    problems.push_back(absl::StrCat(file, ":", error.mark.line + 1, ": this is not valid YAML (",
                                    Quote(error.msg), "); check brackets and quotes, and indent ",
                                    "with spaces"));
    return std::nullopt;
  }
}

YamlValue YamlValue::Child(const YAML::Node& node, std::string key, int line) const {
  return {node, std::move(key), line, file_, problems_};
}

std::string YamlValue::Origin() const { return absl::StrCat(file_, ":", line_); }
bool YamlValue::IsNull() const { return node_.IsNull(); }
bool YamlValue::IsMapping() const { return node_.IsMap(); }
bool YamlValue::IsList() const { return node_.IsSequence(); }

bool YamlValue::Has(std::string_view key) const {
  std::vector<std::string> ignored;
  return std::ranges::any_of(
      YamlValue(node_, key_, line_, file_, &ignored).Entries(),
      [&](const YamlValue& entry) { return entry.key_ == key && !entry.IsNull(); });
}

std::string YamlValue::TextAt(std::string_view key) const {
  std::vector<std::string> ignored;
  for (const YamlValue& entry : YamlValue(node_, key_, line_, file_, &ignored).Entries()) {
    if (entry.key_ == key) return entry.Text();
  }
  return "";
}

void YamlValue::Report(std::string_view problem) const {
  problems_->push_back(absl::StrCat(Origin(), ": ", problem));
}

void YamlValue::Expected(std::string_view what) const {
  std::string found = "nothing";
  if (node_.IsScalar()) found = Quote(node_.Scalar());
  if (IsList()) found = absl::StrCat("a list of ", node_.size());
  if (IsMapping()) found = "a mapping";
  Report(absl::StrCat(Quote(key_), " must be ", what, ", not ", found));
}

std::string YamlValue::Text() const {
  const bool is_text = node_.IsScalar() && !node_.Scalar().empty();
  if (!is_text) Expected("a word or a quoted text");
  return is_text ? node_.Scalar() : "";
}

std::string YamlValue::TextOrEmpty() const { return node_.IsScalar() ? node_.Scalar() : Text(); }

std::string YamlValue::Dump() const { return YAML::Dump(node_); }

std::optional<bool> YamlValue::AsBool() const {
  bool value = false;
  return YAML::convert<bool>::decode(node_, value) ? std::optional(value) : std::nullopt;
}

bool YamlValue::Bool() const {
  if (!AsBool()) Expected("true or false");
  return AsBool().value_or(false);
}

int64_t YamlValue::Integer(int64_t min, int64_t max) const {
  int64_t value = 0;
  if (node_.IsScalar() && absl::SimpleAtoi(node_.Scalar(), &value) && min <= value &&
      value <= max) {
    return value;
  }
  if (min == INT64_MIN) {
    Expected("a whole number");
  } else {
    Expected(absl::StrCat("a whole number from ", min,
                          max == INT64_MAX ? " up" : absl::StrCat(" to ", max)));
  }
  return min;
}

double YamlValue::Number() const {
  if (const std::optional<bool> flag = AsBool()) return *flag ? 1 : 0;
  double value = 0;
  if (!YAML::convert<double>::decode(node_, value)) Expected("a number, such as 0, -1.5 or -.inf");
  return value;
}

std::vector<YamlValue> YamlValue::Items() const {
  if (!IsList()) return {*this};
  std::vector<YamlValue> items;
  for (const YAML::Node& item : node_) items.push_back(Child(item, key_, LineOf(item)));
  return items;
}

void YamlValue::Collect(std::vector<YamlValue>& entries, int& merges_left) const {
  if (!IsMapping()) return Expected("a mapping of `key: value` lines");
  absl::flat_hash_map<std::string, int> lines;
  std::vector<YamlValue> merged;
  for (const auto& pair : node_) {
    const YamlValue entry = Child(pair.second, pair.first.Scalar(), LineOf(pair.first));
    const auto [first, is_new] = lines.emplace(entry.key_, entry.line_);
    if (!is_new) {
      entry.Report(absl::StrCat("key ", Quote(entry.key_), " is already set on line ",
                                first->second, "; keep one of them"));
    } else if (entry.key_ == "<<") {
      merged = entry.Items();
    } else {
      entries.push_back(entry);
    }
  }
  for (const YamlValue& base : merged) {
    if (merges_left-- == 0) Report(absl::StrCat("more than ", kMostMerges, " mappings are merged"));
    if (merges_left < 0) return;
    base.Collect(entries, merges_left);
  }
}

std::vector<YamlValue> YamlValue::Entries() const {
  std::vector<YamlValue> all;
  int merges_left = kMostMerges;
  Collect(all, merges_left);
  std::vector<YamlValue> winners;  // A mapping's own keys come before those that it merges.
  absl::flat_hash_set<std::string> seen;
  for (const YamlValue& entry : all) {
    if (seen.insert(entry.key_).second) winners.push_back(entry);
  }
  return winners;
}

void YamlValue::ReadFields(const std::vector<Field>& fields) const {
  for (const YamlValue& entry : Entries()) {
    const auto field = std::ranges::find(fields, entry.key_, &Field::first);
    if (field != fields.end()) {
      if (!entry.IsNull()) field->second(entry);
    } else if (!entry.key_.starts_with("x-")) {
      std::vector<std::string> keys;
      keys.reserve(fields.size());
      for (const Field& known : fields) keys.emplace_back(known.first);
      entry.Report(
          absl::StrCat("unknown key ", Quote(entry.key_), "; ", Suggest(entry.key_, keys)));
    }
  }
}

}  // namespace aotiserve
