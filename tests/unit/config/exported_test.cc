#include "config/exported.h"

#include <fstream>

#include <absl/strings/str_cat.h>
#include <gmock/gmock.h>

#include "config/load_order.h"
#include "config/target.h"
#include "runtime/package/scratch_folder.h"

namespace aotiserve {
namespace {

using testing::ElementsAre;
using testing::Field;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Pair;

constexpr std::string_view kExport = R"(# Written by `aotiserve export` for the task embedding.
server: {http_port: 8000}
models:
  - {name: e5, steps: [e5-tokenize, e5-model], routes: {/: e5, /tokenize: e5-tokenize}}
  - {name: e5-tokenize, python: "steps.py:f", instances: 4}
  - {name: e5-model, path: model.pt2, cuda_graphs: true, batching: {max_batch_size: 64}}
)";

auto Named(const std::string& name) { return Field(&ModelConfig::name, name); }

class ExportedTest : public testing::Test {
 protected:
  const std::filesystem::path& Write(std::string_view manifest) {
    std::ofstream(folder_->path() / "manifest.yaml") << manifest;
    return folder_->path();
  }

 private:
  const std::unique_ptr<ScratchFolder> folder_ = ScratchFolder::Create().value();
};

TEST_F(ExportedTest, TakesTheNameTheVersionAndJustTheSettingsOfItsEntry) {
  const Manifest manifest = ParseManifest(
      "models: [{name: m, version: 3, path: ., instances: 2, cuda_graphs: false, "
      "batching: {max_queue: 7}}]",
      Write(kExport) / "outer.yaml");
  const ModelConfig& entry = manifest.models.at(0);
  const std::vector<ModelConfig> models = ReadExport(entry, entry.path).value();
  ASSERT_THAT(models, ElementsAre(Named("m"), Named("m-tokenize"), Named("m-model")));
  EXPECT_EQ(models[0].As<PipelineConfig>()->routes.at("/").model, "m");
  EXPECT_EQ(models[1].instances, 4);
  EXPECT_EQ(models[1].batching.max_queue, 7);
  EXPECT_EQ(models[2].version, 3);
  EXPECT_EQ(models[2].instances, 2);
  EXPECT_EQ(models[2].batching.max_batch_size, 64);
  EXPECT_FALSE(models[2].package().cuda_graphs);
}

TEST_F(ExportedTest, IsOneModelAsATargetUnlessItsUserHasAddedOne) {
  EXPECT_THAT(ManifestFor(Write(kExport)).models, ElementsAre(Named("e5")));
  const std::string more = absl::StrCat(kExport, "  - {name: mine, steps: [e5]}\n");
  EXPECT_EQ(ManifestFor(Write(more)).models.size(), 4);
}

TEST(Hub, PassesOptionsAndTheDeviceToTheExport) {
  const Manifest manifest = ParseManifest(
      "models: [{name: m, path: 'hf:a/b@c', device: 'cuda:1', "
      "export: {max_length: 1, int8: true, trust_remote_code: false}}]",
      "m.yaml");
  ASSERT_THAT(manifest.problems, IsEmpty());
  const auto& exported = std::get<ExportConfig>(manifest.models.at(0).kind);
  EXPECT_EQ(exported.source, "hf:a/b@c");
  EXPECT_THAT(exported.flags,
              ElementsAre(Pair("device", "cuda"), Pair("int8", ""), Pair("max-length", "1")));
}

TEST(Hub, LoadsAfterAllThatDoesNotNeedIt) {
  const Manifest manifest = ParseManifest(
      "models: [{name: hub, path: 'hf:a/b'}, {name: late, steps: [hub]}, {name: own, path: a.pt2}, "
      "{name: early, steps: [own]}]",
      "m.yaml");
  EXPECT_THAT(InLoadOrder(manifest.models),
              ElementsAre(ElementsAre(Named("own")), ElementsAre(Named("early")),
                          ElementsAre(Named("hub")), ElementsAre(Named("late"))));
}

TEST(Targets, OpenHttpForTheHubAndKeepTheSettingsOfTheOneManifest) {
  const Manifest keyed = {.server = {.api_key_file = "keys"}, .models = {{.name = "own"}}};
  for (const auto& order : {std::vector{keyed, ManifestFor("hf:a/b@c"), ManifestFor("c.pt2")},
                            std::vector{ManifestFor("c.pt2"), ManifestFor("hf:a/b"), keyed}}) {
    const Manifest all = Join(order);
    EXPECT_THAT(all.problems, IsEmpty());
    EXPECT_EQ(all.server, (ServerConfig{.http_port = 8000, .api_key_file = "keys"}));
    EXPECT_EQ(all.models.at(1).name, "b");
  }
  EXPECT_THAT(Join({keyed, {.server = {.grpc_port = 1}}}).problems,
              ElementsAre(HasSubstr("two manifests")));
  EXPECT_THAT(Join({ManifestFor("hf:a/b"), ManifestFor("hf:c/b")}).problems,
              ElementsAre(HasSubstr("two models would be called \"b\"")));
}

}  // namespace
}  // namespace aotiserve
