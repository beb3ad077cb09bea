#include "config/manifest.h"

#include <cstdlib>

#include <absl/strings/str_cat.h>
#include <gmock/gmock.h>

namespace aotiserve {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

Manifest Parse(const std::string& text) { return ParseManifest(text, "conf/m.yaml"); }

// A manifest whose model has `line` as its line 4.
Manifest ParseWith(std::string_view line) {
  return Parse(absl::StrCat("models:\n  - name: a\n    path: a.pt2\n    ", line, "\n"));
}

TEST(Manifest, NeedsOnlyANameAndAPath) {
  const Manifest manifest = ParseWith("");
  ASSERT_THAT(manifest.problems, IsEmpty());
  const ModelConfig& model = manifest.models.at(0);
  EXPECT_EQ(model.path, "conf/a.pt2");
  EXPECT_EQ(model.version, 1);
  EXPECT_TRUE(model.batching.enabled);
  EXPECT_EQ(model.batching.max_delay, absl::ZeroDuration());
  EXPECT_EQ(manifest.server.host, "127.0.0.1");
}

TEST(Manifest, RefusesAKeyThatMeansNothingForItsKindOfModel) {
  EXPECT_THAT(ParseWith("python: a.py:f").problems,
              ElementsAre(HasSubstr(":3: `path` does not apply to a Python step")));
  EXPECT_THAT(ParseWith("steps: [a]").problems, ElementsAre(HasSubstr("apply to a pipeline")));
  EXPECT_THAT(ParseWith("inputs: {x: {default: 1}}").problems,
              ElementsAre(HasSubstr("`default` does not apply to a package")));
  EXPECT_THAT(Parse("models: [{name: a, python: a.py}]").problems,
              ElementsAre(HasSubstr("such as steps.py:tokenize")));
  EXPECT_THAT(Parse("models: [{name: a, steps: []}]").problems, ElementsAre(HasSubstr("1 to 256")));
}

TEST(Manifest, RefusesAMetricOrARouteThatCouldNotBeServed) {
  for (const auto& [keys, problem] : {
           std::pair("python: 'a.py:f', metrics: {words: }", "any other metric needs `buckets`"),
           {"python: 'a.py:f', metrics: {Words_total: }", "has small letters"},
           {"python: 'a.py:f', metrics: {a_total: {buckets: [1]}}", "ends in _total"},
           {"python: 'a.py:f', metrics: {a_total: {buckets: [.nan]}}", "rising numbers"},
           {"steps: [a], routes: {predict: a}", "is no route"},
           {"steps: [a], routes: {/predict: b}", "\"b\" is not among the models"},
       }) {
    EXPECT_THAT(Parse(absl::StrCat("models: [{name: a, ", keys, "}]")).problems,
                ElementsAre(HasSubstr(problem)));
  }
}

TEST(Manifest, DoesNotTakeABlankKeyFileForNoKey) {
  EXPECT_THAT(Parse("server: {api_key_file: }\nmodels: [{name: a, path: a.pt2}]").problems,
              ElementsAre(HasSubstr("`api_key_file` is blank")));
}

TEST(Manifest, ReadsStateInAShortAndALongForm) {
  const Manifest manifest =
      ParseWith("state: {h: next, c: {output: cell, shown: yes, initial_shape: [-1, 2]}}");
  EXPECT_THAT(manifest.models.at(0).package().sequences.value_or(SequenceConfig()).states,
              ElementsAre(StateConfig{"h", "next"},
                          StateConfig{"c", "cell", true, std::vector<int64_t>{-1, 2}}));
  EXPECT_THAT(ParseWith("state: {h: }").problems, ElementsAre(HasSubstr(":4: name the output")));
  EXPECT_THAT(ParseWith("sequences: {max_idle: 1s}").problems,
              ElementsAre(HasSubstr("add `state")));
}

TEST(Manifest, PointsToAStrayComma) {
  EXPECT_THAT(Parse("{models: [{name: a, path: a}]}\n,").problems,
              ElementsAre(testing::HasSubstr(":2: this is not valid YAML (\"stray comma\")")));
}

TEST(Manifest, ReadsIsolationAsPeopleWriteIt) {
  for (const std::string word : {"none", "None", "off"}) {
    EXPECT_EQ(ParseWith("isolation: " + word).models.at(0).package().isolation, Isolation::kNone);
  }
  EXPECT_EQ(ParseWith("isolation: ~").models.at(0).package().isolation, Isolation::kAuto);
}

TEST(Manifest, ReadsCudaGraphsAsASwitchOrAsSizes) {
  const auto read = [](const std::string& value) {
    return ParseWith("cuda_graphs: " + value).models.at(0).package().cuda_graphs;
  };
  EXPECT_EQ(read("off"), std::nullopt);
  EXPECT_EQ(read("~"), std::nullopt);
  EXPECT_EQ(read("yes"), GraphSizes());
  EXPECT_EQ(read("{batch: [8, 1, 8], length: 32}"),
            (GraphSizes{{"batch", {1, 8}}, {"length", {32}}}));
  for (const std::string wrong : {"[1, 8]", "auto", "{batch: []}", "{batch: [0]}"}) {
    EXPECT_THAT(ParseWith("cuda_graphs: " + wrong).problems, ElementsAre(HasSubstr(":4:")))
        << wrong;
  }
}

TEST(Manifest, NeverTakesHalfOfTlsForNone) {
  for (const std::string tls : {"true", "{}", "{certificate: a.pem}", "{client_ca: a.pem}",
                                "{certificate: a, key: b, client_ca: }"}) {
    const Manifest manifest = Parse("server: {tls: " + tls + "}\nmodels: [{name: a, path: a}]");
    EXPECT_EQ(manifest.problems.size(), 1) << tls;
  }
}

TEST(Manifest, ReadsEveryKey) {
  const Manifest manifest = Parse(R"(
server: {host: "::", grpc_port: 1, metrics_port: 2, max_message_size: 1.5 MiB}
models:
  - name: bert
    path: /models/bert.pt2
    version: 3
    model: encoder
    device: [cuda, CUDA:2]
    instances: 4
    batching: {max_batch_size: 32, max_delay: 1.5 ms, max_queue: 9, max_queue_bytes: 4GiB}
    dims: {batch: [2, 64]}
    inputs:
      input_0: {name: ids, dtype: int64, shape: [batch, 4*k], range: [-1, 30521], pad: -1}
    outputs:
      output_0: {name: logits}
    sample: one.npz
    op_libraries: ops.so
)");
  ASSERT_THAT(manifest.problems, IsEmpty());
  EXPECT_EQ(manifest.server.limits.max_message_size, 3 << 19);
  const ModelConfig& model = manifest.models.at(0);
  EXPECT_EQ(model.path, "/models/bert.pt2");
  EXPECT_EQ(model.package().model, "encoder");
  EXPECT_THAT(model.package().devices,
              ElementsAre(Device{Device::Kind::kCuda, 0}, Device{Device::Kind::kCuda, 2}));
  EXPECT_EQ(model.instances, 4);
  EXPECT_EQ(model.batching.max_batch_size, 32);
  EXPECT_EQ(model.batching.max_delay, absl::Microseconds(1500));
  EXPECT_EQ(model.batching.max_queue, 9);
  EXPECT_EQ(model.batching.max_queue_bytes, int64_t{4} << 30);
  EXPECT_EQ(model.inputs.at(0).pad, -1);
  EXPECT_EQ(model.dims.at(0).bounds, (Interval{2, 64}));
  EXPECT_THAT(model.inputs.at(0).shape, testing::Optional(ElementsAre("batch", "4*k")));
  EXPECT_EQ(model.inputs.at(0).range, (Interval{-1, 30521}));
  EXPECT_EQ(model.outputs.at(0).name, "logits");
  EXPECT_EQ(model.package().sample, "conf/one.npz");
  EXPECT_THAT(model.package().op_libraries, ElementsAre("conf/ops.so"));
}

TEST(Manifest, TakesOnlyFractionsForTheToleranceAndTheAudit) {
  EXPECT_EQ(ParseWith("tolerance: 2e-2").models.at(0).package().tolerance, 0.02);
  EXPECT_EQ(ParseWith("audit: 0.5").models.at(0).package().audit, 0.5);
  for (const char* wrong :
       {"tolerance: -1", "tolerance: nan", "audit: true", "audit: 2%", "audit: 1"}) {
    EXPECT_THAT(ParseWith(wrong).problems, ElementsAre(testing::HasSubstr("a fraction from 0")))
        << wrong;
  }
}

TEST(Manifest, ReadsAFileAsWindowsSavesIt) {
  const Manifest manifest = Parse(
      "\xef\xbb\xbf# Ours\r\nmodels:\r\n  - name: é # why\r\n    path: mes modèles/é.pt2\r\n");
  ASSERT_THAT(manifest.problems, IsEmpty());
  EXPECT_EQ(manifest.models.at(0).name, "é");
  EXPECT_EQ(manifest.models.at(0).path, "conf/mes modèles/é.pt2");
}

TEST(Manifest, TakesEverySpellingOfOff) {
  for (const char* off : {"off", "Off", "OFF", "false", "no", "'off'", "{enabled: no}"}) {
    EXPECT_FALSE(ParseWith(absl::StrCat("batching: ", off)).models.at(0).batching.enabled) << off;
  }
}

TEST(Manifest, TakesATildeForTheDefaultOrTheHomeFolder) {
  setenv("HOME", "/home/me", 1);
  EXPECT_TRUE(ParseWith("batching: ~").models.at(0).batching.enabled);
  EXPECT_EQ(ParseWith("sample: ~/a.npz").models.at(0).package().sample, "/home/me/a.npz");
}

TEST(Manifest, MergesAnchorsUnderAModelsOwnKeys) {
  const Manifest manifest = Parse(R"(
x-common: &common {path: a.pt2, instances: 2}
models:
  - {<<: *common, name: a}
  - {instances: 3, <<: *common, name: b}
)");
  ASSERT_THAT(manifest.problems, IsEmpty());
  EXPECT_EQ(manifest.models.at(0).instances, 2);
  EXPECT_EQ(manifest.models.at(1).instances, 3);
}

TEST(Manifest, SaysWhereAValueIsWrongAndWhatToWrite) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"batching: {max_batchsize: 4}", R"(did you mean "max_batch_size"?)"},
      {"isolation: thread", "auto, none or process"},
      {"max_run_time: 0s", "from 1ms up to 24h"},
      {"batching: {max_delay: 2}", "a duration with its unit"},
      {"batching: {max_delay: -2ms}", "a duration with its unit"},
      {"batching: 32", "off, or settings such as"},
      {"path: b.pt2", "is already set on line 3"},
      {"instances: 0", "from 1 to 64"},
      {"version: 1.5", "a whole number"},
      {"device: gpu", "cpu, cuda or cuda:N"},
      {"dims: {batch: [64, 1]}", "from 64 up"},
      {"inputs: {x: {pad: zero}}", "a number, such as"},
      {"outputs: {y: {range: [0, 1]}}", R"(unknown key "range")"},
  };
  for (const auto& [line, advice] : cases) {
    EXPECT_THAT(
        ParseWith(line).problems,
        ElementsAre(testing::AllOf(testing::StartsWith("conf/m.yaml:4: "), HasSubstr(advice))));
  }
}

TEST(Manifest, RefusesANameThatIsUsedTwiceOrCannotBePrinted) {
  EXPECT_THAT(Parse("models:\n- {name: a, path: x}\n- {name: a, path: y}").problems,
              ElementsAre(HasSubstr(R"(:3: the name "a" is already used at conf/m.yaml:2)")));
  EXPECT_THAT(Parse(R"(models: [{name: "a\nb", path: x}])").problems,
              ElementsAre(HasSubstr(R"(not "a\nb")")));
}

TEST(Manifest, ExplainsAFileWithNoModels) {
  EXPECT_THAT(Parse("").problems, ElementsAre(HasSubstr("there are no models")));
  EXPECT_THAT(Parse("models:\n\t- name: a").problems, ElementsAre(HasSubstr("indent with spaces")));
  EXPECT_THAT(Parse("models: {name: a}").problems, ElementsAre(HasSubstr("`- name:`")));
}

TEST(Manifest, EndsOnAnAnchorThatMergesItselfAndOnEndlessNesting) {
  EXPECT_THAT(Parse("models: [&a {<<: *a, name: a, path: x}]").problems,
              ElementsAre(HasSubstr("mappings are merged")));
  EXPECT_THAT(Parse(std::string(100'000, '[')).problems, ElementsAre(HasSubstr("not valid YAML")));
}

}  // namespace
}  // namespace aotiserve
