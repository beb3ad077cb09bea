// Tensors of text through each transport's codec. No package takes any, so the model is an echo.
#include "runtime/tensor/text_tensor.h"
#include "server/grpc/native_service.h"
#include "server/grpc/open_inference_codec.h"
#include "server/http/routes/routes.h"
#include "tests/unit/fake_servable.h"

namespace aotiserve {
namespace {

using namespace std::string_literals;
using testing::HasSubstr;

class TextTest : public testing::Test {
 protected:
  TextTest() {
    for (const DType dtype : {DType::kString, DType::kBytes}) {
      const std::vector shape = {Formula::Symbol(0)};
      const Signature signature = {
          .dims = {{.name = "batch"}},
          .inputs = {"input", {{.name = "x", .dtype = dtype, .shape = shape}}},
          .outputs = {"output", {{.name = "y", .dtype = dtype, .shape = shape}}}};
      const std::string name(NameOf(dtype));
      registry.Install({{.name = name},
                        registry.Mark(name, 1, ModelState::kLoading),
                        {},
                        std::make_unique<FakeServable>(nullptr, signature)});
    }
  }

  template <typename Codec>
  absl::StatusOr<typename Codec::Response> OverGrpc(const typename Codec::Request& request) {
    absl::StatusOr<typename Codec::Response> response;
    InferCall call = Codec::Decode(request);
    call.budget = budget->Open({1}, nullptr);
    api.Infer(std::move(call), [&](const absl::StatusOr<InferReply>& reply) {
      reply.ok() ? Codec::Encode(request, *reply, response.emplace())
                 : void(response = reply.status());
      return absl::OkStatus();
    });
    return response;
  }

  std::string Native(const std::string& model, const std::string& data, int64_t count) {
    v1::InferRequest request;
    request.set_model(model);
    v1::Tensor& input = *request.add_inputs();
    input.set_name("x");
    input.set_dtype("string");
    input.add_shape(count);
    input.set_data(data);
    const auto response = OverGrpc<NativeCodec>(request);
    if (!response.ok()) return Outcome(response);
    return response->outputs(0).dtype() + ":" + response->outputs(0).data();
  }

  std::string Post(const std::string& route, const std::string& json, const std::string& raw = "") {
    std::string body;
    RouteTo(api)({.method = HttpRequest::Method::kPost,
                  .path = "/v2/models/" + route,
                  .json_length = std::to_string(json.size()),
                  .body = json + raw,
                  .budget = budget->Open({1}, nullptr)},
                 [&](const HttpResponse& response) {
                   body = response.body;
                   return absl::OkStatus();
                 });
    return body;
  }

  Registry registry;
  Api api{{}, registry, {}};
  const std::shared_ptr<Budget> budget = std::make_shared<Budget>(api.limits(), nullptr);
};

TEST_F(TextTest, IsCheckedForItsLengthsItsCountAndItsEncoding) {
  const std::string two = "\2\0\0\0ü\0\0\0\0"s;
  EXPECT_EQ(Native("string", two, 2), "string:" + two);
  EXPECT_THAT(Native("string", two, 3), HasSubstr("input \"x\": it has 2 elements"));
  EXPECT_THAT(Native("string", two.substr(0, 9), 2), HasSubstr("ends within element 1"));
  EXPECT_THAT(Native("bytes", "\xff\xff\xff\xffx", 1), HasSubstr("ends within element 0"));
  EXPECT_THAT(Native("string", "\1\0\0\0\xff"s, 1), HasSubstr("element 0 is not UTF-8"));
  EXPECT_EQ(Native("bytes", "\1\0\0\0\xff"s, 1), "bytes:\1\0\0\0\xff"s);
}

TEST_F(TextTest, MayComeAsTypedContents) {
  inference::ModelInferRequest request;
  request.set_model_name("string");
  auto& input = *request.add_inputs();
  input.set_name("x");
  input.set_datatype("BYTES");
  input.add_shape(2);
  for (const char* text : {"a", ""}) input.mutable_contents()->add_bytes_contents(text);
  const auto response = OverGrpc<OpenInferenceCodec>(request);
  ASSERT_EQ(Outcome(response), "OK");
  EXPECT_EQ(response->outputs(0).datatype(), "BYTES");
  EXPECT_EQ(response->raw_output_contents(0), "\1\0\0\0a\0\0\0\0"s);
}

TEST_F(TextTest, IsAStringInJsonIfItCanBe) {
  EXPECT_EQ(Post("string/call", R"({"x": ["\u00fc\n\"", "\u0000"]})"),
            "[\"ü\\n\\\"\",\"\\u0000\"]\n");
  EXPECT_THAT(Post("string/call", R"({"x": ["\ud800"]})"), HasSubstr("string takes strings"));
  EXPECT_THAT(Post("string/call", R"({"x": ["a", 1]})"), HasSubstr("value 1 is 1"));

  const std::string raw = R"("inputs": [{"name": "x", "datatype": "BYTES", "shape": [1],
                                         "parameters": {"binary_data_size": 5}}]})";
  EXPECT_THAT(Post("bytes/infer", "{" + raw, "\1\0\0\0a"s), HasSubstr(R"("data":["a"])"));
  EXPECT_THAT(Post("bytes/infer", "{" + raw, "\1\0\0\0\xff"s), HasSubstr("ask for binary_data"));
  EXPECT_THAT(
      Post("bytes/infer", R"({"parameters": {"binary_data_output": true},)" + raw, "\1\0\0\0\xff"s),
      testing::EndsWith("}\1\0\0\0\xff"s));
  EXPECT_THAT(Post("bytes/infer",
                   R"({"outputs": [{"name": "y", "parameters": {"classification": 1}}],)" + raw,
                   "\1\0\0\0a"s),
              HasSubstr("has no classification"));
}

}  // namespace
}  // namespace aotiserve
