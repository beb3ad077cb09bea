#include "server/http/routes/plain_body.h"

#include <absl/status/status_macros.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_replace.h>
#include <absl/strings/str_split.h>

#include "config/text.h"
#include "server/http/json_writer.h"
#include "server/http/routes/json_reader.h"

namespace aotiserve {
namespace {

// A tensor's name is its path in the call, with dots: "features.ids", "input_0.1".
class InputReader {
 public:
  InputReader(const TensorSpecs& specs, const Limits& limits) : specs_(specs), reader_(limits) {}

  absl::StatusOr<std::vector<NamedTensor>> Read(std::string& text) && {
    RETURN_IF_ERROR(reader_.ReadDocument(text, text.size(), [&](JsonValue root) {
      return ReadChildren(root, JsonReader::TypeOf(root) == JsonType::array ? "input_" : "");
    }));
    return std::move(inputs_);
  }

 private:
  absl::Status ReadChildren(JsonValue parent, const std::string& prefix) {
    if (JsonReader::TypeOf(parent) != JsonType::array) {
      return JsonReader::ReadObject(parent, prefix, [&](std::string_view key, JsonValue child) {
        return ReadNode(child, absl::StrCat(prefix, key));
      });
    }
    int position = 0;
    return JsonReader::ReadList(parent, prefix, [&](JsonValue child) {
      return ReadNode(child, absl::StrCat(prefix, position++));
    });
  }

  absl::Status ReadNode(JsonValue value, const std::string& name) {
    const size_t most_nodes = 64 + specs_.size() * kDeepestNesting;
    if (++nodes_ > most_nodes) return absl::InvalidArgumentError("the body has too many entries");
    const JsonType type = JsonReader::TypeOf(value);
    if (type == JsonType::null) return JsonReader::Skip(value);
    if (!specs_.Has(name) && (type == JsonType::array || type == JsonType::object) &&
        specs_.HasNameStartingWith(name + ".")) {
      return ReadChildren(value, name + ".");
    }
    ASSIGN_OR_RETURN(const size_t i, specs_.Find(name));
    ASSIGN_OR_RETURN(Tensor tensor, reader_.ReadTensor(value, specs_[i].dtype),
                     WithContext(specs_.Label(i), _));
    // An empty list does not show the dims within it.
    const Shape full = specs_[i].StaticShape();
    while (tensor.bytes.empty() && tensor.shape.size() < full.size()) {
      tensor.shape.push_back(std::max<int64_t>(full[tensor.shape.size()], 0));
    }
    inputs_.push_back({name, std::move(tensor)});
    return absl::OkStatus();
  }

  const TensorSpecs& specs_;
  JsonReader reader_;
  std::vector<NamedTensor> inputs_;
  size_t nodes_ = 0;
};

class OutputWriter {
 public:
  OutputWriter(const InferReply& reply, std::string& json)
      : reply_(reply), json_(json), tensors_(json) {}

  absl::Status WriteByName() {
    json_ += '{';
    while (next_ < reply_.outputs.size()) {
      absl::StrAppend(&json_, next_ > 0 ? "," : "", JsonString(reply_.outputs[next_].name), ":");
      RETURN_IF_ERROR(WriteNext());
    }
    json_ += '}';
    return absl::OkStatus();
  }

  // The tree's leaves and the outputs are both in flattened order.
  absl::Status WriteTree(const Tree& tree) {
    if (tree.kind == Tree::Kind::kLeaf) {
      const size_t leaf = leaf_++;
      if (next_ < reply_.outputs.size() && reply_.signature->outputs[next_].leaf == leaf) {
        return WriteNext();
      }
      json_ += "null";
      return absl::OkStatus();
    }
    const bool is_dict = tree.kind == Tree::Kind::kDict;
    json_ += is_dict ? '{' : '[';
    for (const Tree& child : tree.children) {
      if (&child != tree.children.data()) json_ += ',';
      if (is_dict) absl::StrAppend(&json_, JsonString(child.key), ":");
      RETURN_IF_ERROR(WriteTree(child));
    }
    json_ += is_dict ? '}' : ']';
    return absl::OkStatus();
  }

 private:
  absl::Status WriteNext() {
    const auto& [name, tensor] = reply_.outputs[next_++];
    const absl::Status written = tensors_.WriteNested(tensor);
    return written.ok() ? written : WithContext("output " + Quote(name), written);
  }

  const InferReply& reply_;
  std::string& json_;
  JsonTensorWriter tensors_;
  size_t leaf_ = 0;
  size_t next_ = 0;
};

Parameter ParseOption(const std::string& key, const std::string& text) {
  if (text.empty() && (key == "sequence_start" || key == "sequence_end")) return true;
  if (uint64_t count = 0; key != "sequence_id" && absl::SimpleAtoi(text, &count)) return count;
  return std::string_view(text);
}

}  // namespace

absl::Status PlainBody::ReadQuery(std::string_view query, const Signature& signature,
                                  InferCall& call) {
  static const std::vector<std::string> kOptions = {
      "output",      "classification", "id",          "priority", "timeout",
      "sequence_id", "sequence_start", "sequence_end"};
  uint64_t classes = 0;
  for (const std::string_view option : absl::StrSplit(query, '&', absl::SkipEmpty())) {
    const std::pair<std::string, std::string> parts =
        absl::StrSplit(option, absl::MaxSplits('=', 1));
    const std::string& key = parts.first;
    const std::string text = PercentDecode(absl::StrReplaceAll(parts.second, {{"+", " "}}));
    if (std::ranges::count(kOptions, key) == 0) {
      return Invalid("there is no option ", Quote(key), "; ", Suggest(key, kOptions));
    }
    const Parameter value = ParseOption(key, text);
    if (key == "output") call.outputs.push_back(text);
    if (key == "id") call.trace.id = id_ = text;
    if (key == "classification") {
      ASSIGN_OR_RETURN(classes, AsCount(key, value));
    }
    RETURN_IF_ERROR(ApplyRequestParameter(key, value, call));
  }
  picks_outputs_ = !call.outputs.empty();
  if (classes == 0) return absl::OkStatus();
  if (!picks_outputs_) {
    for (const TensorSpec& spec : signature.outputs) call.outputs.push_back(spec.name);
  }
  call.classes.assign(call.outputs.size(), classes);
  return absl::OkStatus();
}

absl::Status PlainBody::Decode(HttpRequest& request, const Signature& signature,
                               const Limits& limits, InferCall& call) {
  std::string body = std::move(request.body);
  RETURN_IF_ERROR(ReadQuery(request.query, signature, call));
  if (!body.empty()) call.inputs = InputReader(signature.inputs, limits).Read(body);
  return call.inputs.status();
}

absl::StatusOr<HttpResponse> PlainBody::Encode(std::string_view /*model*/,
                                               const InferReply& reply) const {
  HttpResponse response;
  OutputWriter writer(reply, response.body);
  RETURN_IF_ERROR(picks_outputs_ || reply.outputs.empty()
                      ? writer.WriteByName()
                      : writer.WriteTree(reply.signature->result));
  response.body += '\n';
  return response;
}

}  // namespace aotiserve
