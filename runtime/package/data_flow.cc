#include "runtime/package/data_flow.h"

#include <algorithm>
#include <memory>
#include <optional>
#include <set>
#include <vector>

#include <absl/container/flat_hash_map.h>
#include <absl/container/flat_hash_set.h>
#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_split.h>
#include <re2/re2.h>

namespace aotiserve {
namespace {

using Words = std::vector<std::string_view>;

Words WordsOf(std::string_view text) {
  const auto is_word = [](char c) { return absl::ascii_isalnum(c) || c == '_'; };
  Words words;
  for (auto start = std::ranges::find_if(text, is_word); start != text.end();) {
    const auto end = std::find_if_not(start, text.end(), is_word);
    words.emplace_back(start, end);
    start = std::find_if(end, text.end(), is_word);
  }
  return words;
}

// Of the call that `line` starts with.
Words ArgumentsOf(std::string_view line) {
  Words arguments;
  size_t start = line.find('(') + 1;
  for (size_t i = start, depth = 1; i < line.size() && depth > 0; ++i) {
    if (line[i] == '(') ++depth;
    if (line[i] == ')') --depth;
    if (depth > 1 || (depth == 1 && line[i] != ',')) continue;
    arguments.push_back(line.substr(start, i - start));
    start = i + 1;
  }
  return arguments;
}

// One function of a package may hold several loops that have nothing to do with each other.
struct Kernel {
  struct Store {
    size_t to;
    std::set<size_t> from;
  };
  Words parameters;
  std::vector<Store> stores;  // By the positions of parameters.
};
using Kernels = absl::flat_hash_map<std::string_view, Kernel>;

// Takes the source of a CPU kernel or a GPU kernel's launcher, a line at a time.
class KernelReader {
 public:
  explicit KernelReader(Kernel& kernel) : kernel_(kernel) {}

  // False after the kernel's last line.
  bool Read(std::string_view line) {
    if (in_head_) {
      ReadParameters(line);
    } else if (line == "}") {
      Finish();
      return false;
    } else if (!is_launcher_) {
      ReadStatement(line);
    }
    return true;
  }

 private:
  void ReadParameters(std::string_view line) {
    is_launcher_ |= absl::StrContains(line, "call_triton_");
    const size_t start = absl::StrContains(line, "void ") ? line.rfind('(') + 1 : 0;
    for (const std::string_view one : absl::StrSplit(line.substr(start), ',')) {
      const Words words = WordsOf(one);
      if (words.empty()) continue;
      const std::string_view name = words.back();
      const bool is_writable = is_launcher_ ? absl::StrContains(name, "out_ptr")
                                            : words[0] != "const" && absl::StrContains(one, '*');
      if (is_writable) unstored_.insert(kernel_.parameters.size());
      kernel_.parameters.push_back(name);
    }
    in_head_ = !absl::StrContains(line.substr(start), ')');
  }

  // What a store depends on is all that its nest of loops has read.
  void ReadStatement(std::string_view line) {
    const std::string_view code = absl::StripLeadingAsciiWhitespace(line);
    const size_t indent = line.size() - code.size();
    if (!loop_indent_ && (code.starts_with("for(") || code.starts_with("for ("))) {
      loop_indent_ = indent;
    } else if (code == "}" && loop_indent_ == indent) {
      loop_indent_.reset();
    }
    if (!loop_indent_ && std::exchange(has_stored_, false)) read_.clear();
    if (!absl::StrContains(code, "_ptr")) return;
    std::string_view previous;
    std::optional<size_t> target;
    for (const std::string_view word : WordsOf(code)) {
      const size_t i = std::ranges::find(kernel_.parameters, word) - kernel_.parameters.begin();
      const bool is_target = previous.empty() || previous == "store" ||
                             code.starts_with("atomic_add") || code.starts_with("transpose_mxn");
      previous = word;
      if (i == kernel_.parameters.size()) continue;
      if (is_target && absl::StrContains(word, "out_ptr")) {
        target = i;
      } else {
        read_.insert(i);
      }
    }
    if (!target) return;
    kernel_.stores.push_back({*target, read_});
    unstored_.erase(*target);
    has_stored_ = true;
  }

  // A GPU's kernel is one loop, and a matrix product has its own way to store.
  void Finish() {
    std::set<size_t> inputs;
    for (size_t i = 0; i < kernel_.parameters.size(); ++i) {
      if (!unstored_.contains(i) || kernel_.parameters[i].starts_with("in_out")) inputs.insert(i);
    }
    for (const size_t i : unstored_) kernel_.stores.push_back({i, inputs});
  }

  Kernel& kernel_;
  bool in_head_ = true;
  bool is_launcher_ = false;
  std::set<size_t> unstored_;
  std::set<size_t> read_;
  std::optional<size_t> loop_indent_;  // Of the outermost loop that is open.
  bool has_stored_ = false;
};

void ReadKernels(std::string_view source, Kernels& kernels) {
  static const LazyRE2 kHead = {R"(\bvoid +((?:cpp|call_triton)_\w+)\()"};
  std::optional<KernelReader> reader;
  for (const std::string_view line : absl::StrSplit(source, '\n')) {
    if (std::string_view name;
        !line.starts_with(' ') && !line.ends_with(';') && RE2::PartialMatch(line, *kHead, &name)) {
      // The wrapper only declares those that are known already.
      if (!kernels.contains(name)) reader.emplace(kernels[name]);
    }
    if (reader && !reader->Read(line)) reader.reset();
  }
}

// Follows run_impl, and notes what each tensor's values can depend on.
class FlowReader {
 public:
  FlowReader(const Kernels& kernels, const RowsInSource& rows) : kernels_(kernels), rows_(rows) {
    for (const auto& [name, axis] : rows.axes) *Add(name) = {true, Origin::kRows};
  }

  bool found() const { return found_; }

  void Read(std::string_view line) {
    static const LazyRE2 kNumber = {
        R"(^(?:const |static constexpr )?(?:int64_t )?\*?(\w+)(?:\[\])? ?= ?(.*);)"};
    static const LazyRE2 kNew = {R"(empty_strided\w*\(\d+, (\w+),.* &(\w+)_handle)"};
    static const LazyRE2 kView = {
        R"(^(?:auto )?(\w+) = (?:std::move|wrap_with_raii|reinterpret_tensor))"};
    static const LazyRE2 kShape = {R"(assert_size_stride\((\w+), \{([^}]*)\})"};
    std::string_view name;
    std::string_view text;
    if (RE2::PartialMatch(line, *kNew, &text, &name)) {
      Add(name)->has_rows = with_rows_.contains(text);
    } else if (RE2::PartialMatch(line, *kView, &name)) {
      const Tensors viewed = TensorsIn(line.substr(line.find('=')));
      if (!viewed.empty()) tensors_[name] = viewed[0];
    } else if (RE2::PartialMatch(line, *kShape, &name, &text)) {
      // A library's result has no shape until here.
      for (const auto& tensor : TensorsIn(name)) {
        if (tensor->has_rows) continue;
        tensor->has_rows = CountsRows(text, /*is_shape=*/true);
        Write(*tensor, std::exchange(tensor->origin, Origin::kConstants));
      }
    } else if (const auto kernel = kernels_.find(line.substr(0, line.find('(')));
               kernel != kernels_.end()) {
      CallKernel(kernel->second, ArgumentsOf(line));
    } else if (line.starts_with("output_handles[")) {  // Every output has the rows.
      found_ |= OriginOf(TensorsIn(line)) == Origin::kWholeBatch;
    } else if (absl::StrContains(line, "aoti_torch_")) {
      CallLibrary(line);
    } else if (RE2::PartialMatch(line, *kNumber, &name, &text)) {
      const bool counts_rows = CountsRows(text, name.starts_with("int_array"));
      with_rows_.erase(name);
      if (counts_rows) with_rows_.insert(name);
    }
  }

 private:
  enum class Origin : uint8_t { kConstants, kRows, kWholeBatch };
  struct Tensor {
    std::optional<bool> has_rows;
    Origin origin = Origin::kConstants;
  };
  using Tensors = std::vector<std::shared_ptr<Tensor>>;  // Views share one.

  std::shared_ptr<Tensor> Add(std::string_view name) {
    return tensors_[name] = std::make_shared<Tensor>();
  }

  Tensors TensorsIn(std::string_view text) const {
    Tensors named;
    for (const std::string_view word : WordsOf(text)) {
      if (const auto found = tensors_.find(word); found != tensors_.end()) {
        named.push_back(found->second);
      }
    }
    return named;
  }

  static Origin OriginOf(const Tensors& read) {
    Origin origin = Origin::kConstants;
    for (const auto& tensor : read) origin = std::max(origin, tensor->origin);
    return origin;
  }

  // A static number of rows shows only as a factor of a shape.
  bool CountsRows(std::string_view text, bool is_shape) const {
    static const LazyRE2 kSize = {R"((arg\d+_1)_size\[(\d+)\])"};
    std::string input;
    if (size_t axis = 0; RE2::PartialMatch(text, *kSize, &input, &axis)) {
      return rows_.axes.contains(input) && rows_.axes.at(input) == axis;
    }
    int64_t remainder = 1;
    for (std::string_view word : WordsOf(text)) {
      if (with_rows_.contains(word)) return true;
      word.remove_suffix(word.ends_with('L') ? 1 : 0);
      if (int64_t size = 0; is_shape && rows_.static_size > 0 && absl::SimpleAtoi(word, &size)) {
        remainder = remainder * (size % rows_.static_size) % rows_.static_size;
      }
    }
    return remainder == 0;
  }

  void Write(Tensor& to, Origin from) {
    if (from == Origin::kRows && to.has_rows == false) from = Origin::kWholeBatch;
    found_ |= from == Origin::kWholeBatch && to.has_rows == true;
    to.origin = std::max(to.origin, from);
  }

  void CallKernel(const Kernel& kernel, const Words& arguments) {
    bool reduces_rows = false;
    for (size_t i = 0; i < std::min(arguments.size(), kernel.parameters.size()); ++i) {
      const std::string_view name = kernel.parameters[i];
      reduces_rows |=
          name.starts_with('r') && name.ends_with("numel") && CountsRows(arguments[i], false);
    }
    const auto at = [&](size_t i) {
      return i < arguments.size() ? TensorsIn(arguments[i]) : Tensors();
    };
    for (const Kernel::Store& store : kernel.stores) {
      Origin from = Origin::kConstants;
      for (const size_t i : store.from) from = std::max(from, OriginOf(at(i)));
      if (reduces_rows && from == Origin::kRows) from = Origin::kWholeBatch;
      for (const auto& tensor : at(store.to)) Write(*tensor, from);
    }
  }

  // Its results are new handles, or its first argument, or tensors that were made empty for it.
  void CallLibrary(std::string_view line) {
    static const LazyRE2 kResult = {R"(&(\w+)_handle\b)"};
    static const LazyRE2 kInPlace = {R"(aoti_torch_\w+(?:_out|_)\()"};
    const Tensors named = TensorsIn(line);
    const Origin from = OriginOf(named);
    found_ |= from == Origin::kWholeBatch && absl::StrContains(line, "aoti_torch_item_");
    bool has_result = false;
    std::string_view name;
    for (std::string_view rest = line; RE2::FindAndConsume(&rest, *kResult, &name);
         has_result = true) {
      Write(*Add(name), from);
    }
    if (has_result || named.empty()) return;
    if (RE2::PartialMatch(line, *kInPlace)) return Write(*named[0], from);
    for (const auto& tensor : named) {
      if (!tensor->has_rows) Write(*tensor, from);
    }
  }

  const Kernels& kernels_;
  const RowsInSource& rows_;
  absl::flat_hash_map<std::string_view, std::shared_ptr<Tensor>> tensors_;
  absl::flat_hash_set<std::string_view> with_rows_;  // Numbers and shapes that count the rows.
  bool found_ = false;
};

}  // namespace

bool WholeBatchFlowsIntoRows(std::string_view wrapper, std::string_view kernels,
                             const RowsInSource& rows) {
  const size_t start = std::min(wrapper.find("void AOTInductorModel::run_impl("), wrapper.size());
  Kernels known;
  ReadKernels(kernels, known);
  ReadKernels(wrapper.substr(0, start), known);
  FlowReader reader(known, rows);
  for (const std::string_view line : absl::StrSplit(wrapper.substr(start), '\n')) {
    if (line.starts_with("} // AOTInductorModel::run_impl")) break;
    const std::string_view code = absl::StripAsciiWhitespace(line);
    if (!code.starts_with("//")) reader.Read(code);
  }
  return reader.found();
}

}  // namespace aotiserve
