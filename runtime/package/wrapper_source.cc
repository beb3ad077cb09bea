#include "runtime/package/wrapper_source.h"

#include <absl/container/flat_hash_map.h>
#include <absl/container/flat_hash_set.h>
#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_replace.h>
#include <absl/strings/str_split.h>
#include <absl/strings/strip.h>
#include <re2/re2.h>

namespace aotiserve {
namespace {

constexpr std::string_view kIndexCheck = "index out of bounds";

bool NamesRandomOperator(std::string_view text) {
  static const LazyRE2 kRandom = {
      R"((aoti_torch_(cpu|cuda)_|aten::)_?(rand|randn|randint|randperm|random|bernoulli|normal|)"
      R"(uniform|multinomial|exponential|poisson|binomial|standard_gamma|native_dropout)(_|\b))"};
  return RE2::PartialMatch(text, *kRandom);
}

// Splits at the commas that are outside parentheses. A list of one is written "4L, ".
std::vector<std::string> SplitList(std::string_view list) {
  absl::ConsumeSuffix(&list, ", ");
  std::vector<std::string> items(list.empty() ? 0 : 1);
  int depth = 0;
  for (const char c : list) {
    depth += static_cast<int>(c == '(') - static_cast<int>(c == ')');
    if (c == ',' && depth == 0) {
      items.emplace_back();
    } else {
      items.back() += c;
    }
  }
  return items;
}

// Takes the source a line at a time. Axis numbers have two digits at most, which bounds a rank.
class WrapperReader {
 public:
  // The model's constructor: the inputs, the constants and the call spec.
  void ReadConstructor(std::string_view line) {
    static const LazyRE2 kInput = {R"re(inputs_info_\[\d+\]\.name = "arg(\d+)_1";)re"};
    static const LazyRE2 kConstant = {
        R"re(constants_info_\[\d+\]\.(name|original_fqn) = "(.*)";)re"};
    // A long spec follows its `=` as one literal to a line.
    static const LazyRE2 kSpec = {R"re((?:(in|out)_spec_ =)? ?(?:R"\((.*)\)")?;?)re"};
    static const LazyRE2 kOnCpu = {
        R"(constants_info_\[\d+\]\.device_type = cached_torch_device_type_cpu;)"};
    int argument = 0;
    std::string kind;
    std::string text;
    if (RE2::FullMatch(line, *kInput, &argument)) {
      input_index_[argument] = facts_.inputs.size();
      facts_.inputs.push_back({.argument = argument});
    } else if (RE2::FullMatch(line, *kConstant, &kind, &text)) {
      if (kind == "name") last_constant_ = text;
      constant_names_[last_constant_] = text;
    } else if (RE2::FullMatch(line, *kSpec, &kind, &text)) {
      if (!kind.empty()) reading_in_spec_ = kind == "in";
      (reading_in_spec_ ? facts_.in_spec : facts_.out_spec) += text;
    } else if (RE2::FullMatch(line, *kOnCpu)) {
      cpu_constants_.push_back(last_constant_);
    } else if (line.ends_with(".dtype = cached_torch_dtype_bfloat16;")) {
      in_bfloat16_.insert(last_constant_);
    }
  }

  // check_input_N, which runs only under AOTI_RUNTIME_CHECK_INPUTS.
  void ReadCheck(std::string_view line) {
    static const LazyRE2 kDType = {
        R"(int32_t arg(\d+)_1_expected_dtype = aoti_torch_dtype_(\w+)\(\);)"};
    static const LazyRE2 kOnCpu = {R"(int32_t arg(\d+)_1_expected_device_type = 0;)"};
    static const LazyRE2 kStatic = {R"(if \((\d+) != arg(\d+)_1_(size|stride)\[(\d\d?)\]\) \{)"};
    static const LazyRE2 kBound = {R"(if \(arg(\d+)_1_size\[(\d\d?)\] ([<>]) (\d+)\) \{)"};
    int argument = 0;
    size_t axis = 0;
    int64_t value = 0;
    std::string word;
    if (RE2::FullMatch(line, *kDType, &argument, &word)) {
      Input(argument).dtype = word;
      if (word == "bfloat16") in_bfloat16_.insert(absl::StrCat("arg", argument, "_1"));
    } else if (RE2::FullMatch(line, *kOnCpu, &argument)) {
      Input(argument).on_cpu = true;
    } else if (RE2::FullMatch(line, *kStatic, &value, &argument, &word, &axis)) {
      (word == "size" ? Axis(argument, axis).size : Axis(argument, axis).stride) = value;
    } else if (RE2::FullMatch(line, *kBound, &argument, &axis, &word, &value)) {
      (word == "<" ? Axis(argument, axis).min : Axis(argument, axis).max) = value;
    }
  }

  // run_impl, the model itself.
  void ReadRun(std::string_view line) {
    static const LazyRE2 kDefinition = {R"(int64_t (s\d+) = (.*);)"};
    static const LazyRE2 kAssertion = {
        R"re(assert_size_stride\(arg(\d+)_1, \{([^}]*)\}, \{([^}]*)\}, "input")re"};
    static const LazyRE2 kUnbacked = {R"(^(auto|u?int\d+_t|bool|float|double) z?uf?\d+(_raw)?\b)"};
    int argument = 0;
    std::string first;
    std::string second;
    if (RE2::FullMatch(line, *kDefinition, &first, &second)) {
      ReadDefinition(first, absl::StrReplaceAll(second, {{"[", "_"}, {"]", ""}}));
    } else if (RE2::PartialMatch(line, *kAssertion, &argument, &first, &second)) {
      ReadAssertion(argument, SplitList(first), SplitList(second));
    } else {
      ReadUses(line);
      ReadDevices(line);
      ReadPrecision(line);
      ReadBFloat16(line);
      reductions_.ReadWrapperLine(line, facts_.reductions);
      facts_.data_dependent |= RE2::PartialMatch(line, *kUnbacked);
      facts_.reads_values |= absl::StrContains(line, "aoti_torch_item_");
      facts_.random |= NamesRandomOperator(line);
      facts_.convolves |= absl::StrContains(line, "_convolution");
    }
  }

  WrapperFacts Finish() && {
    for (const std::string& name : cpu_constants_) {
      facts_.cpu_constants.insert(constant_names_[name]);
    }
    return std::move(facts_);
  }

 private:
  void ReadDefinition(const std::string& symbol, const std::string& formula) {
    static const LazyRE2 kSize = {R"(\b(arg(\d+)_1_size_(\d\d?))\b)"};
    std::string name;
    int argument = 0;
    size_t axis = 0;
    // An axis with no bounds leaves no line in check_input_N, so this may be news of the rank.
    if (RE2::PartialMatch(formula, *kSize, &name, &argument, &axis)) Axis(argument, axis);
    facts_.definitions.push_back({symbol, formula, name});
  }

  void ReadAssertion(int argument, std::vector<std::string> sizes,
                     std::vector<std::string> strides) {
    for (size_t axis = 0; axis < sizes.size() && axis < strides.size(); ++axis) {
      Axis(argument, axis).size_formula = std::move(sizes[axis]);
      Axis(argument, axis).stride_formula = std::move(strides[axis]);
    }
    Input(argument).used = true;
  }

  void ReadUses(std::string_view line) {
    static const LazyRE2 kArgument = {R"(\barg(\d+)_1\b( =|\.sizes\(|\.strides\(|\.reset\()?)"};
    // Kernels take what they only read as `(const float*)`.
    static const LazyRE2 kWritable = {R"(\([\w:]+\*\)\((\w+)\.data_ptr\(\))"};
    // A CUDA model checks the alignment of each input, whether it reads that input or not.
    static const LazyRE2 kAlignmentCheck = {
        R"(uintptr_t>\(arg\d+_1\.data_ptr\(\)\)|\(long\(arg\d+_1\.data_ptr\(\)\) &|arg\d+_1_aligned\b)"};
    if (RE2::PartialMatch(line, *kAlignmentCheck)) return;
    int argument = 0;
    std::string_view word;
    for (auto rest = line; RE2::FindAndConsume(&rest, *kArgument, &argument, &word);) {
      Input(argument).used |= word.empty();
    }
    for (auto rest = line; RE2::FindAndConsume(&rest, *kWritable, &word);) {
      const auto constant = constant_names_.find(word);
      if (constant != constant_names_.end()) facts_.mutated_constant = constant->second;
    }
  }

  // The export helper's products round inside, and say so in their names.
  void ReadPrecision(std::string_view line) {
    static const LazyRE2 kFloat = {R"((?:cached_torch_dtype|_product)_(b?float(?:16|32))\b)"};
    static const LazyRE2 kQuantized = {
        R"((cached_torch_dtype|_product)_(u?int8|float8)|_q(linear|conv))"};
    facts_.quantizes |= RE2::PartialMatch(line, *kQuantized);
    std::string_view name;
    if (!RE2::PartialMatch(line, *kFloat, &name)) return;
    DType& coarsest = facts_.coarsest_float;
    if (coarsest != DType::kBFloat16 && (name != "float32" || coarsest == DType::kFloat64)) {
      coarsest = ParseDType(name).value_or(coarsest);
    }
  }

  // Follows which tensors are bfloat16, up to a product that takes one. A product that Inductor
  // writes itself does not count, since it computes in float32 where it must.
  void ReadBFloat16(std::string_view line) {
    static const LazyRE2 kAllocated = {R"(cached_torch_dtype_bfloat16,.* &(\w+)_handle\))"};
    static const LazyRE2 kReused = {R"(^auto (\w+) = [\w:(]*\((\w+)[,)])"};
    static const LazyRE2 kProduct = {
        R"(aoti_torch_cpu_((add|b|badd|addb)?m[mv]|\w*_linear|(\w*_)?convolution|\w*_attention))"};
    static const LazyRE2 kWord = {R"((\w+))"};
    std::string_view name;
    std::string_view source;
    if (RE2::PartialMatch(line, *kAllocated, &name) ||
        (RE2::PartialMatch(line, *kReused, &name, &source) && in_bfloat16_.contains(source))) {
      in_bfloat16_.emplace(name);
    } else if (!in_bfloat16_.empty() && RE2::PartialMatch(line, *kProduct)) {
      while (RE2::FindAndConsume(&line, *kWord, &name)) {
        facts_.multiplies_bfloat16 |= in_bfloat16_.contains(name);
      }
    }
  }

  // A device is passed as its type and its index. Most calls take the index from the runner.
  void ReadDevices(std::string_view line) {
    static const LazyRE2 kVariable = {R"(auto (\w+) = cached_torch_device_type_cuda;)"};
    static const LazyRE2 kTypeAndIndex = {R"((cached_torch_device_type_cuda|&\w+), (\d\d?)\b)"};
    facts_.works_on_cpu |= absl::StrContains(line, "cached_torch_device_type_cpu");
    std::string type;
    int index = 0;
    if (RE2::FullMatch(line, *kVariable, &type)) cuda_types_.insert("&" + type);
    while (RE2::FindAndConsume(&line, *kTypeAndIndex, &type, &index)) {
      if (cuda_types_.contains(type)) facts_.fixed_gpu = index;
    }
  }

  CompiledInput& Input(int argument) {
    const auto found = input_index_.find(argument);
    return found == input_index_.end() ? no_input_ : facts_.inputs[found->second];
  }

  CompiledAxis& Axis(int argument, size_t axis) {
    std::vector<CompiledAxis>& axes = Input(argument).axes;
    if (axis >= axes.size()) axes.resize(axis + 1);
    return axes[axis];
  }

  WrapperFacts facts_;
  absl::flat_hash_map<int, size_t> input_index_;
  absl::flat_hash_map<std::string, std::string> constant_names_;  // From C++'s name to Python's.
  std::string last_constant_;
  bool reading_in_spec_ = true;
  ReductionReader reductions_;
  std::vector<std::string> cpu_constants_;
  absl::flat_hash_set<std::string> in_bfloat16_;  // Tensors, by their names in the source.
  std::set<std::string> cuda_types_ = {"cached_torch_device_type_cuda"};
  CompiledInput no_input_;  // Takes the lines about arguments that are not the user's.
};

}  // namespace

std::optional<WrapperFacts> ReadWrapperSource(std::string_view source) {
  // The counts of inputs, outputs and constants, and whether the weights are in the library.
  static const LazyRE2 kCounts = {
      R"(: AOTInductorModelBase\(\s*(\d+),\s*\d+,\s*(\d+),[^{]*?(false)?\) \{)"};
  size_t inputs = 0;
  size_t constants = 0;
  std::string_view weights_left_out;
  if (!RE2::PartialMatch(source, *kCounts, &inputs, &constants, &weights_left_out)) {
    return std::nullopt;
  }

  WrapperReader reader;
  void (WrapperReader::*read)(std::string_view) = nullptr;
  bool found_run = false;
  for (const std::string_view line : absl::StrSplit(source, '\n')) {
    if (line.starts_with("AOTInductorModel::AOTInductorModel(")) {
      read = &WrapperReader::ReadConstructor;
    } else if (absl::StrContains(line, "static void check_input_")) {
      read = &WrapperReader::ReadCheck;
    } else if (line.starts_with("void AOTInductorModel::run_impl(")) {
      read = &WrapperReader::ReadRun;
      found_run = true;
    } else if (line.starts_with("} // AOTInductorModel::run_impl") ||
               (line == "}" && read != &WrapperReader::ReadRun)) {
      read = nullptr;
    } else if (const auto code = absl::StripAsciiWhitespace(line);
               read && !code.starts_with("//")) {
      (reader.*read)(code);
    }
  }
  WrapperFacts facts = std::move(reader).Finish();
  if (!found_run || facts.inputs.size() != inputs || facts.in_spec.empty()) return std::nullopt;
  facts.checks_index = absl::StrContains(source, kIndexCheck);
  facts.has_own_graphs = absl::StrContains(source, "this->cudagraphs_ = true;");
  facts.needs_weights = constants > 0 && !weights_left_out.empty();
  return facts;
}

void ReadSideFiles(std::string_view kernels, std::string_view proxied, WrapperFacts& facts) {
  static const LazyRE2 kThreads = {R"(#pragma omp parallel num_threads\((\d+)\))"};
  static const LazyRE2 kGpu = {R"("as_device":\s*\{\s*"type":\s*"cuda",\s*"index":\s*(\d\d?)\b)"};
  RE2::PartialMatch(kernels, *kThreads, &facts.fixed_threads);
  RE2::PartialMatch(proxied, *kGpu, &facts.fixed_gpu);
  facts.checks_index |= absl::StrContains(kernels, kIndexCheck);
  facts.random |= NamesRandomOperator(proxied);
  ReadKernelReductions(kernels, proxied, facts.reductions);
}

}  // namespace aotiserve
