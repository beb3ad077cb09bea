#include "runtime/package/declaration.h"

#include <array>

#include <absl/status/status_macros.h>
#include <absl/strings/str_cat.h>
#include <nlohmann/json.hpp>
#include <re2/re2.h>

#include "config/text.h"

namespace aotiserve {
namespace {

using nlohmann::json;

constexpr int kHelperFormat = 1;

// A null end is open.
Interval ToInterval(const json& min, const json& max) {
  return {min.is_null() ? 1 : min.get<int64_t>(), max.is_null() ? INT64_MAX : max.get<int64_t>()};
}

// {"as_int": 4}, or sympy's "Mul(Integer(4), Symbol('s7', positive=True))" as "Mul(Integer(4),
// s7)".
std::string ToFormula(const json& size) {
  static const LazyRE2 kSymbol = {R"(Symbol\('(\w+)'[^)]*\))"};
  if (size.contains("as_int")) return size["as_int"].dump();
  std::string formula = size.at("as_expr").at("expr_str");
  RE2::GlobalReplace(&formula, *kSymbol, R"(\1)");
  return formula;
}

absl::Status Unreadable(Source source, const json::exception& error) {
  return Invalid("what the ", NameOf(source), " put in it cannot be read (", error.what(),
                 "); export the model again");
}

}  // namespace

std::string_view NameOf(Source source) {
  static constexpr std::array<std::string_view, 7> kNames = {
      "default", "call spec", "wrapper", "probe", "exported program", "export helper", "manifest"};
  return kNames[static_cast<size_t>(source)];
}

absl::StatusOr<Declaration> ReadExportedProgram(std::string_view text) try {
  const json program = json::parse(text);
  const json& module = program.at("graph_module");
  Declaration declaration{.source = Source::kExportedProgram};
  const json& call = module.at("module_call_graph").at(0).at("signature");
  if (call.contains("forward_arg_names") && call["forward_arg_names"].is_array()) {
    call["forward_arg_names"].get_to(declaration.arguments);
  }
  size_t leaves = 0;
  for (const json& spec : module.at("signature").at("input_specs")) {
    if (!spec.contains("user_input") && !spec.contains("constant_input")) continue;
    DeclaredInput input{.leaf = leaves++};
    const std::string name = spec.value("/user_input/arg/as_tensor/name"_json_pointer, "");
    if (name.empty()) continue;
    for (const json& size : module.at("graph").at("tensor_values").at(name).at("sizes")) {
      input.shape.push_back(ToFormula(size));
    }
    declaration.inputs.push_back(std::move(input));
  }
  for (const auto& [symbol, range] : program.at("range_constraints").items()) {
    declaration.dims[symbol] = ToInterval(range.at("min_val"), range.at("max_val"));
  }
  return declaration;
} catch (const json::exception& error) {
  return Unreadable(Source::kExportedProgram, error);
}

absl::StatusOr<Declaration> ReadHelperMetadata(std::string_view text) try {
  const json metadata = json::parse(text);
  if (const int format = metadata.at("format"); format > kHelperFormat) {
    return absl::FailedPreconditionError(absl::StrCat("a newer aotiserve.export wrote it (format ",
                                                      format, ", and this server reads ",
                                                      kHelperFormat, "); upgrade the server"));
  }
  Declaration declaration{.source = Source::kExportHelper};
  metadata.at("arguments").get_to(declaration.arguments);
  for (const json& described : metadata.at("inputs")) {
    DeclaredInput input{.leaf = described.at("leaf"), .shape = described.at("shape")};
    if (described.contains("range")) {
      input.range = Interval{described["range"].at(0), described["range"].at(1)};
    }
    declaration.inputs.push_back(std::move(input));
  }
  for (const auto& [name, ends] : metadata.at("dims").items()) {
    declaration.dims[name] = ToInterval(ends.at(0), ends.at(1));
  }
  if (metadata.contains("optimisations")) {
    metadata["optimisations"].get_to(declaration.optimisations.emplace());
  }
  declaration.gave_up = metadata.value("gave_up", "");
  for (const json& words : metadata.value("conditions", json::array())) {
    ASSIGN_OR_RETURN(declaration.conditions.emplace_back(),
                     SizeCondition::Parse(words.get<std::vector<std::string>>()));
  }
  return declaration;
} catch (const json::exception& error) {
  return Unreadable(Source::kExportHelper, error);
}

}  // namespace aotiserve
