// Reads YAML strictly, and says where it is wrong.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <yaml-cpp/node/node.h>

namespace aotiserve {

// One node of a document, under the key that holds it. An accessor that finds the wrong kind of
// value records a problem and returns a harmless one, so a single pass finds every problem.
class YamlValue {
 public:
  using Field = std::pair<std::string_view, std::function<void(const YamlValue&)>>;

  // The document in `text`. `problems` must outlive every value read from it.
  static std::optional<YamlValue> Parse(const std::string& text, const std::string& file,
                                        std::vector<std::string>& problems);

  const std::string& key() const { return key_; }
  std::string Origin() const;  // "file:line"
  bool IsNull() const;
  bool IsMapping() const;
  bool IsList() const;
  bool Has(std::string_view key) const;            // With a value. Records nothing.
  std::string TextAt(std::string_view key) const;  // Empty if there is none. Records nothing.

  // Records "file:line: `problem`".
  void Report(std::string_view problem) const;
  // Records that this key should hold `what`, and what it holds instead.
  void Expected(std::string_view what) const;

  std::string Text() const;
  std::string TextOrEmpty() const;
  std::string Dump() const;            // As YAML.
  std::optional<bool> AsBool() const;  // Records nothing.
  bool Bool() const;
  int64_t Integer(int64_t min, int64_t max) const;
  double Number() const;  // A bool counts as 0 or 1.
  // The items of a list. Any other value is a list of one.
  std::vector<YamlValue> Items() const;
  // The values of a mapping, with `<<` merged in. A key that is written twice is a problem.
  std::vector<YamlValue> Entries() const;
  // Hands each value of a mapping to its field. A null means the default, and is skipped. Any
  // other key is a problem, unless it starts with "x-": those hold anchors.
  void ReadFields(const std::vector<Field>& fields) const;

 private:
  YamlValue(const YAML::Node& node, std::string key, int line, std::string file,
            std::vector<std::string>* problems);
  YamlValue Child(const YAML::Node& node, std::string key, int line) const;
  void Collect(std::vector<YamlValue>& entries, int& merges_left) const;

  // Assigning to a YAML::Node writes through to the document, so this one cannot be assigned.
  const YAML::Node node_;
  std::string key_;
  int line_;
  std::string file_;
  std::vector<std::string>* problems_;
};

}  // namespace aotiserve
