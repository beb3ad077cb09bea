#include "server/http/routes/open_inference_body.h"

#include <absl/status/status_macros.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>

#include "config/text.h"
#include "server/http/json_writer.h"
#include "server/http/routes/json_reader.h"

namespace aotiserve {
namespace {

// Some clients write null for what they leave out.
absl::Status ReadFields(JsonValue object, std::string_view what,
                        absl::FunctionRef<absl::Status(std::string_view, JsonValue)> read) {
  return JsonReader::ReadObject(object, what, [&](std::string_view key, JsonValue value) {
    return JsonReader::TypeOf(value) == JsonType::null ? JsonReader::Skip(value) : read(key, value);
  });
}

absl::Status ReadParameters(
    JsonValue object, absl::FunctionRef<absl::Status(std::string_view, const Parameter&)> apply) {
  return ReadFields(object, "`parameters`", [&](std::string_view key, JsonValue value) {
    const absl::StatusOr<Parameter> parameter = JsonReader::ReadParameter(value);
    return parameter.ok() ? apply(key, *parameter) : parameter.status();
  });
}

absl::StatusOr<bool> AsFlag(std::string_view key, const Parameter& value) {
  if (const bool* flag = std::get_if<bool>(&value)) return *flag;
  return Invalid("the parameter ", Quote(key), " must be true or false");
}

// `data` has the shape of its nesting, which must be flat or that of `shape`.
absl::Status CheckNesting(const Shape& nesting, const Shape& shape) {
  const std::optional<size_t> count = ByteCount(DType::kUInt8, nesting);
  if (count != ByteCount(DType::kUInt8, shape)) {
    return Invalid("its `data` has ", count.value_or(0), " values, which do not make the shape ",
                   ToString(shape));
  }
  if (nesting.size() == 1 || nesting == shape || count == 0) return absl::OkStatus();
  return Invalid("its `data` is nested as ", ToString(nesting), ", but its shape is ",
                 ToString(shape));
}

}  // namespace

class OpenInferenceBody::Decoder {
 public:
  Decoder(OpenInferenceBody& body, const Limits& limits, InferCall& call)
      : body_(body), call_(call), reader_(limits) {}

  absl::Status Decode(size_t json_length) {
    std::string& text = body_.body_;
    RETURN_IF_ERROR(reader_.ReadDocument(text, json_length, [&](JsonValue root) {
      raw_ = std::string_view(text).substr(json_length);
      return ReadFields(root, "the body", [&](auto key, auto value) { return Field(key, value); });
    }));
    if (!has_inputs_) {
      return Invalid("the body has no `inputs`; for plain JSON such as {\"x\": [[1, 2]]}, ",
                     "post to /call in place of /infer");
    }
    if (!raw_.empty()) {
      return Invalid("the body has ", raw_.size(), " bytes after those that its inputs' ",
                     "binary_data_size account for");
    }
    call_.inputs = std::move(inputs_);
    return absl::OkStatus();
  }

 private:
  // The fields of one input, which may come in any order.
  struct Input {
    std::optional<std::string_view> name;
    std::optional<DType> dtype;
    std::optional<Shape> shape;
    std::optional<Tensor> data;
    std::optional<std::string_view> deferred_data;
    std::optional<uint64_t> raw_size;
  };

  absl::Status Field(std::string_view key, JsonValue value) {
    if (key == "inputs") {
      has_inputs_ = true;
      return JsonReader::ReadList(value, "`inputs`", [&](auto item) { return AddInput(item); });
    }
    if (key == "outputs") {
      return JsonReader::ReadList(value, "`outputs`", [&](auto item) { return AddOutput(item); });
    }
    if (key == "id") {
      ASSIGN_OR_RETURN(body_.id_, JsonReader::ReadString(value, "`id`"));
      return absl::OkStatus();
    }
    if (key != "parameters") return JsonReader::Skip(value);
    return ReadParameters(value,
                          [&](std::string_view name, const Parameter& given) -> absl::Status {
                            if (name != "binary_data_output") {
                              return ApplyRequestParameter(name, given, call_);
                            }
                            ASSIGN_OR_RETURN(body_.binary_by_default_, AsFlag(name, given));
                            return absl::OkStatus();
                          });
  }

  absl::Status CheckCount(size_t count, std::string_view of) const {
    const int64_t most = reader_.limits().max_tensors;
    if (std::cmp_less(count, most)) return absl::OkStatus();
    return Invalid("the request has more ", of, " than max_tensors of ", most);
  }

  absl::Status AddOutput(JsonValue object) {
    RETURN_IF_ERROR(CheckCount(call_.outputs.size(), "outputs"));
    std::string& name = call_.outputs.emplace_back();
    std::optional<bool>& binary = body_.binary_.emplace_back();
    const auto apply = [&](std::string_view key, const Parameter& given) -> absl::Status {
      if (key != "binary_data") return ApplyOutputParameter(key, given, call_);
      ASSIGN_OR_RETURN(binary, AsFlag(key, given));
      return absl::OkStatus();
    };
    const absl::Status read =
        ReadFields(object, "it", [&](std::string_view key, JsonValue value) -> absl::Status {
          if (key == "parameters") return ReadParameters(value, apply);
          if (key != "name") return JsonReader::Skip(value);
          ASSIGN_OR_RETURN(name, JsonReader::ReadString(value, "`name`"));
          return absl::OkStatus();
        });
    return read.ok() ? read : WithContext(absl::StrCat("output ", Quote(name)), read);
  }

  absl::Status AddInput(JsonValue object) {
    RETURN_IF_ERROR(CheckCount(inputs_.size(), "inputs"));
    Input input;
    const absl::Status read = ReadFields(
        object, "it", [&](auto key, JsonValue value) { return InputField(key, value, input); });
    absl::StatusOr<Tensor> tensor = read.ok() ? MakeTensor(input) : read;
    if (!tensor.ok()) {
      const std::string which = input.name ? Quote(*input.name) : absl::StrCat(inputs_.size());
      return WithContext("input " + which, tensor.status());
    }
    inputs_.push_back({std::string(input.name.value_or("")), *std::move(tensor)});
    return absl::OkStatus();
  }

  absl::Status InputField(std::string_view key, JsonValue value, Input& input) {
    if ((key == "datatype" && input.dtype) ||
        (key == "data" && (input.data || input.deferred_data))) {
      return Invalid("it has `", key, "` twice");
    }
    if (key == "name") {
      ASSIGN_OR_RETURN(input.name, JsonReader::ReadString(value, "`name`"));
    } else if (key == "datatype") {
      ASSIGN_OR_RETURN(const auto datatype, JsonReader::ReadString(value, "`datatype`"));
      ASSIGN_OR_RETURN(input.dtype, ParseDatatype(datatype));
    } else if (key == "shape") {
      return ReadShape(value, input.shape.emplace());
    } else if (key == "data" && input.dtype && input.name) {
      ASSIGN_OR_RETURN(input.data, reader_.ReadTensor(value, *input.dtype));
    } else if (key == "data") {
      ASSIGN_OR_RETURN(input.deferred_data, JsonReader::Defer(value));
    } else if (key == "parameters") {
      return ReadParameters(value, [&](auto name, const Parameter& given) -> absl::Status {
        if (name != "binary_data_size") return CheckInputParameter(name);
        ASSIGN_OR_RETURN(input.raw_size, AsCount(name, given));
        return absl::OkStatus();
      });
    } else {
      return JsonReader::Skip(value);
    }
    return absl::OkStatus();
  }

  absl::Status ReadShape(JsonValue list, Shape& shape) const {
    return JsonReader::ReadList(list, "`shape`", [&](JsonValue item) {
      if (std::ssize(shape) == reader_.limits().max_rank) {
        return Invalid("it has more dims than max_rank of ", shape.size());
      }
      const bool is_size = item.get(shape.emplace_back()) == simdjson::SUCCESS && shape.back() >= 0;
      return is_size ? absl::OkStatus() : Invalid("`shape` must hold whole numbers of 0 or more");
    });
  }

  absl::StatusOr<Tensor> MakeTensor(Input& input) {
    if (!input.name || !input.dtype || !input.shape) {
      return Invalid("it needs a `name`, a `datatype` and a `shape`");
    }
    if (input.deferred_data) {
      ASSIGN_OR_RETURN(input.data, reader_.ReadDeferredTensor(*input.deferred_data, *input.dtype));
    }
    if (input.data && !input.raw_size) {
      RETURN_IF_ERROR(CheckNesting(input.data->shape, *input.shape));
      input.data->shape = *input.shape;
      return *input.data;
    }
    if (input.data || !input.raw_size) {
      return Invalid("it needs either `data` or the parameter binary_data_size");
    }
    if (*input.raw_size > raw_.size()) {
      return Invalid("its binary_data_size is ", *input.raw_size, ", but only ", raw_.size(),
                     " bytes are left after the Inference-Header-Content-Length");
    }
    const std::string_view bytes = raw_.substr(0, *input.raw_size);
    raw_.remove_prefix(bytes.size());
    return Tensor{*input.dtype, *input.shape, std::as_bytes(std::span(bytes))};
  }

  OpenInferenceBody& body_;
  InferCall& call_;
  JsonReader reader_;
  std::string_view raw_;  // The raw tensors that no input has taken yet.
  std::vector<NamedTensor> inputs_;
  bool has_inputs_ = false;
};

absl::Status OpenInferenceBody::Decode(HttpRequest& request, const Limits& limits,
                                       InferCall& call) {
  body_ = std::move(request.body);
  size_t json_length = body_.size();
  if (!request.json_length.empty() &&
      (!absl::SimpleAtoi(request.json_length, &json_length) || json_length > body_.size())) {
    return Invalid("Inference-Header-Content-Length is ", Quote(request.json_length),
                   ", but must be the length of the JSON in this body of ", body_.size(), " bytes");
  }
  absl::Status decoded = Decoder(*this, limits, call).Decode(json_length);
  call.triton_shapes = true;
  if (!id_.empty()) call.trace.id = id_;
  if (json_length == body_.size()) std::string().swap(body_);
  call.message_bytes = std::ssize(body_) + std::ssize(id_);
  return decoded;
}

bool OpenInferenceBody::RepliesInBinary() const {
  const auto is_binary = [&](auto asked) { return asked.value_or(binary_by_default_); };
  return binary_.empty() ? binary_by_default_ : std::ranges::all_of(binary_, is_binary);
}

absl::StatusOr<HttpResponse> OpenInferenceBody::Encode(std::string_view model,
                                                       const InferReply& reply) const {
  HttpResponse response;
  std::string& json = response.body;
  absl::StrAppend(&json, R"({"model_name":)", JsonString(model), R"(,"model_version":")",
                  reply.version, R"(",)");
  if (!id_.empty()) absl::StrAppend(&json, R"("id":)", JsonString(id_), ",");
  json += R"("outputs":[)";
  JsonTensorWriter writer(json);
  std::vector<std::string_view> raw;
  for (size_t i = 0; i < reply.outputs.size(); ++i) {
    const auto& [name, tensor] = reply.outputs[i];
    absl::StrAppend(&json, i > 0 ? "," : "", R"({"name":)", JsonString(name), R"(,"datatype":")",
                    DatatypeOf(tensor.dtype), R"(","shape":[)", absl::StrJoin(tensor.shape, ","));
    if (i < binary_.size() ? binary_[i].value_or(binary_by_default_) : binary_by_default_) {
      absl::StrAppend(&json, R"(],"parameters":{"binary_data_size":)", tensor.bytes.size(), "}");
      raw.push_back(tensor.chars());
    } else {
      json += R"(],"data":)";
      const absl::Status written = writer.WriteFlat(tensor);
      if (!written.ok()) return WithContext("output " + Quote(name), written);
    }
    json += '}';
  }
  json += "]}";
  if (raw.empty()) return response;
  response.json_length = json.size();
  response.content_type = "application/octet-stream";
  for (const std::string_view bytes : raw) json += bytes;
  return response;
}

}  // namespace aotiserve
