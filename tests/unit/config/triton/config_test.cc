#include "config/triton/config.h"

#include <absl/strings/str_cat.h>
#include <gmock/gmock.h>

#include "tests/unit/support.h"

namespace aotiserve {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Key;
using testing::Pair;

auto Parse(const std::string& text) {
  return ParseTritonConfig(text, "repo/m/config.pbtxt", {1, 2, 10});
}

ModelConfig Model(const std::string& text) { return Parse(text).value().at(0); }

std::vector<int64_t> Versions(const std::string& policy) {
  const std::vector<ModelConfig> models = Parse("version_policy {" + policy + "}").value();
  std::vector<int64_t> versions(models.size());
  std::ranges::transform(models, versions.begin(), &ModelConfig::version);
  return versions;
}

TEST(TritonConfig, PicksVersionsByItsPolicy) {
  EXPECT_THAT(Versions(""), ElementsAre(10));
  EXPECT_THAT(Versions("latest { num_versions: 2 }"), ElementsAre(2, 10));
  EXPECT_THAT(Versions("all {}"), ElementsAre(1, 2, 10));
  EXPECT_THAT(Versions("specific { versions: [-1, 0, 3] }"), ElementsAre(0, 3));
  EXPECT_EQ(Model("").path, "repo/m/10/model.pt2");
  EXPECT_EQ(Model("default_model_filename: 'a.pt2'").path, "repo/m/10/a.pt2");
}

TEST(TritonConfig, PutsAnEnsemblesStepsAfterThoseThatFeedThem) {
  const auto ensemble = [](std::string_view first_input) {
    return Parse(absl::StrCat(R"(platform: "ensemble" ensemble_scheduling {
        step { model_name: "late" input_map { key: "x" value: "M" } output_map { key: "y" value: "Y" } }
        step { model_name: "early" model_version: 3 output_map { key: "y" value: "M" }
               input_map { key: "x" value: ")",
                              first_input, R"(" } } })"));
  };
  EXPECT_THAT(ensemble("X").value().at(0).steps(),
              ElementsAre(StepConfig{"early", 3, {{"x", "X"}}, {{"y", "M"}}, true},
                          StepConfig{"late", {}, {{"x", "M"}}, {{"y", "Y"}}, true}));
  EXPECT_THAT(Outcome(ensemble("Y")), HasSubstr("cycle"));
}

TEST(TritonConfig, ReadsLikeACleanOneWithAByteOrderMarkCommentsAndWindowsLineEnds) {
  EXPECT_EQ(Model("\xef\xbb\xbf# größe\r\nname: \"m\"\r\nmax_batch_size: 4\r\n"),
            Model("max_batch_size: 4"));
}

TEST(TritonConfig, PutsTheBatchDimBeforeDimsOnlyIfItBatches) {
  const std::string input = "input { name: 'x' data_type: TYPE_INT64 dims: [1] reshape {} }";
  const ModelConfig batched = Model(input + "max_batch_size: 4");
  EXPECT_EQ(batched.inputs[0].triton_shape, (TritonShape{{-1, 1}, {-1}}));
  EXPECT_EQ(batched.inputs[0].dtype, "int64");
  EXPECT_EQ(Model(input).inputs[0].triton_shape, (TritonShape{{1}, {}}));
  EXPECT_FALSE(Model(input).batching.enabled);
}

TEST(TritonConfig, AddsUpInstanceGroups) {
  const ModelConfig listed =
      Model("instance_group [{ count: 2 gpus: [0, 3] }, { kind: KIND_GPU gpus: [3] }]");
  EXPECT_THAT(listed.package().devices,
              ElementsAre(Device{Device::Kind::kCuda, 0}, Device{Device::Kind::kCuda, 3}));
  EXPECT_EQ(listed.instances, 3);
  EXPECT_FALSE(listed.package().every_gpu);
  EXPECT_THAT(listed.warnings, ElementsAre(HasSubstr("each device gets 3")));

  const ModelConfig anywhere = Model("instance_group { count: 2 }");
  EXPECT_THAT(anywhere.package().devices, IsEmpty());
  EXPECT_TRUE(anywhere.package().every_gpu);
}

TEST(TritonConfig, WarnsOnceOfEachSettingThatItIgnores) {
  EXPECT_THAT(Model(R"(
    parameters [{ key: "A" value { string_value: "1" } }, { key: "B" value: { string_value: "2" } }]
    model_warmup [{ name: "w", inputs [{ key: "x[0]", value { dims: [1, -2]; } }] }]
    optimization { cuda { graph_spec [{ batch_size: 1 }, { batch_size: 2 }], graphs: true } }
    dynamic_batching { preferred_batch_size: [4, 8] }
    model_transaction_policy { decoupled: false })")
                  .warnings,
              ElementsAre(HasSubstr("`dynamic_batching.preferred_batch_size` is ignored"),
                          HasSubstr("`model_warmup`"), HasSubstr("`optimization`"),
                          HasSubstr("`parameters`")));
}

TEST(TritonConfig, RefusesWhatWouldChangeAnswersAndWhatIsMistyped) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"sequence_batching { iterative_sequence: true }", "iterative_sequence` is not supported"},
      {"sequence_batching { control_input { name: 'S' control {} } }",
       "\"S\": it needs two values"},
      {"sequence_batching { state { input_name: 'S' } }", "state \"S\": it needs a printable name"},
      {"model_transaction_policy { decoupled: true }", "`model_transaction_policy.decoupled`"},
      {"input { name: 'x' optional: true }", "`input.optional` is not supported"},
      {"input { name: 'x' data_type: TYPE_STRING }", "input \"x\": datatype \"STRING\""},
      {"output { name: 'y' dims: [4] reshape { shape: [5] } }", "different numbers of elements"},
      {"platform: 'tensorrt_plan'", "it is for \"tensorrt_plan\""},
      {"runtime: 'model.py'", "`runtime` is not supported"},
      {"cc_model_filenames { key: '8.0' value: 'a.pt2' }", "`cc_model_filenames` is not supported"},
      {"model_repository_agents { agents { name: 'decrypt' } }",
       "agent \"decrypt\" is not supported"},
      {"name: 'other'", "its folder's is \"m\""},
      {"instance_group [{ kind: KIND_CPU }, { kind: KIND_GPU }]", "keep one kind"},
      {"instance_group { count: 1000 }", "64 at most"},
      {"version_policy { specific {} }", "no version to serve"},
      {"\nmax_batchsize: 4", "config.pbtxt:2: "},
      {"dynamic_batching { max_delay: 4 }", "max_delay"},
      {"input {", "config.pbtxt:1: "},
  };
  for (const auto& [text, complaint] : cases) {
    EXPECT_THAT(Outcome(Parse(text)), HasSubstr(complaint)) << text;
  }
}

TEST(TritonConfig, TakesSettingsThatAskForNothing) {
  for (const char* text :
       {"runtime: ''", "runtime: 'libtriton_pytorch.so'", "cc_model_filenames []",
        "cc_model_filenames {}", "cc_model_filenames [{ key: '' value: '' }, { key: '8.0' }]",
        "model_repository_agents {}"}) {
    ASSERT_EQ(Outcome(Parse(text)), "OK") << text;
    EXPECT_EQ(Model(text), Model("")) << text;
  }
}

// An agent that gives each of `keys` the checksum `value`.
std::string Agent(const std::vector<std::string>& keys,
                  const std::string& value = std::string(32, 'A')) {
  std::string text = "model_repository_agents { agents { name: 'checksum' ";
  for (const std::string& key : keys) {
    absl::StrAppend(&text, "parameters { key: '", key, "' value: '", value, "' } ");
  }
  return text + "} }";
}

TEST(TritonConfig, GivesEachChecksumToTheVersionsThatItConcerns) {
  const auto models = Parse("version_policy { latest { num_versions: 2 } }" +
                            Agent({"MD5:1/model.pt2", "md5:./2/model.pt2", "MD5:labels.txt"}));
  ASSERT_EQ(Outcome(models), "OK");
  EXPECT_THAT(
      models->at(0).md5_checksums,
      ElementsAre(Key("repo/m/1/model.pt2"), Pair("repo/m/2/model.pt2", std::string(32, 'a')),
                  Key("repo/m/labels.txt")));
  EXPECT_THAT(models->at(1).md5_checksums,
              ElementsAre(Key("repo/m/1/model.pt2"), Key("repo/m/labels.txt")));
  EXPECT_THAT(models->at(0).warnings, IsEmpty());
}

TEST(TritonConfig, RefusesAChecksumThatItCannotVerify) {
  for (const char* key : {"MD5:../other/1/model.pt2", "MD5:1/../../x", "MD5:/x", "MD5:"}) {
    EXPECT_THAT(Outcome(Parse(Agent({key}))), HasSubstr("inside the model's folder")) << key;
  }
  EXPECT_THAT(Outcome(Parse(Agent({"SHA1:1/model.pt2"}))), HasSubstr(R"(write "MD5:")"));
  EXPECT_THAT(Outcome(Parse(Agent({"MD5:1/model.pt2"}, "abc"))), HasSubstr("32 hex digits"));
}

}  // namespace
}  // namespace aotiserve
