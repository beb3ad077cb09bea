#include "runtime/lifecycle/reconciler.h"

#include <fstream>

#include <absl/strings/str_cat.h>

#include "runtime/package/scratch_folder.h"
#include "tests/unit/fake_servable.h"

namespace aotiserve {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

const ModelConfig kA = {.name = "a"};
const ModelConfig kB = {.name = "b"};
const ModelConfig kBrokenB = {.name = "b", .kind = PackageConfig{"broken"}};

class ReconcilerTest : public testing::Test {
 protected:
  absl::Status Start(std::vector<ModelConfig> models, bool skip_failed = false) {
    const auto factory = [this](const ModelConfig& config, auto metrics, std::stop_token stop) {
      loads.push_back(config.name);
      return MakeFake(config, std::move(metrics), stop);
    };
    reconciler.emplace(Manifest{.models = std::move(models)}, registry_, factory, skip_failed,
                       std::stop_token());
    return reconciler->Start();
  }

  bool Apply(std::vector<ModelConfig> models) {
    loads.clear();
    return reconciler->Apply({.models = std::move(models)});
  }

  // "a1" for version 1 of a, and "a1?" if that is not ready.
  std::vector<std::string> Listed() const {
    std::vector<std::string> all;
    for (const ModelStatus& model : registry_.List()) {
      all.push_back(absl::StrCat(model.name, model.version, model.CheckReady().ok() ? "" : "?"));
    }
    return all;
  }

  std::vector<std::string> loads;

 private:
  Registry registry_;

 protected:
  std::optional<Reconciler> reconciler;
};

TEST_F(ReconcilerTest, StopsAtTheFirstFailure) {
  EXPECT_EQ(Outcome(Start({kBrokenB, kA})), "FAILED_PRECONDITION: b: it is broken");
  EXPECT_THAT(loads, ElementsAre("b"));
}

TEST_F(ReconcilerTest, LetsASkippedModelFailNoReload) {
  ASSERT_EQ(Outcome(Start({kBrokenB, kA}, /*skip_failed=*/true)), "OK");
  EXPECT_THAT(Listed(), ElementsAre("a1", "b1?"));
  EXPECT_TRUE(Apply({kBrokenB, kA}));
  EXPECT_TRUE(Apply({kB, kA}));
  EXPECT_FALSE(Apply({kBrokenB, kA}));
}

TEST_F(ReconcilerTest, ReloadsOnlyForAChangedEntryOrChangedBytes) {
  const std::unique_ptr<ScratchFolder> folder = *ScratchFolder::Create();
  const ModelConfig a = {.name = "a", .path = folder->path() / "a.pt2"};
  std::ofstream(a.path) << "one";
  ASSERT_EQ(Outcome(Start({a, kB})), "OK");
  std::ofstream(a.path) << "one";
  EXPECT_TRUE(Apply({a, {.name = "b", .instances = 2}}));
  EXPECT_THAT(loads, ElementsAre("b"));
  std::ofstream(a.path) << "three";
  EXPECT_TRUE(Apply({a, {.name = "b", .instances = 2}}));
  EXPECT_THAT(loads, ElementsAre("a"));
}

TEST_F(ReconcilerTest, RemovesNothingThatServesUntilItsSuccessorDoes) {
  ASSERT_EQ(Outcome(Start({kA, kB})), "OK");
  EXPECT_FALSE(Apply({kBrokenB}));
  EXPECT_THAT(Listed(), ElementsAre("a1", "b1"));
  EXPECT_FALSE(Apply({{.name = "b", .version = 2, .kind = PackageConfig{"broken"}}}));
  EXPECT_THAT(Listed(), ElementsAre("a1", "b1", "b2?"));
  EXPECT_TRUE(Apply({{.name = "b", .version = 2}}));
  EXPECT_THAT(Listed(), ElementsAre("b2"));
}

TEST_F(ReconcilerTest, ChangesNothingForAManifestWithAMistake) {
  ASSERT_EQ(Outcome(Start({kA})), "OK");
  EXPECT_FALSE(reconciler->Apply({.models = {kB}, .problems = {"a typo"}}));
  EXPECT_THAT(Listed(), ElementsAre("a1"));
}

TEST_F(ReconcilerTest, KeepsADisabledModelUnloadedThroughReloads) {
  ASSERT_EQ(Outcome(Start({kA, kB})), "OK");
  EXPECT_EQ(Outcome(reconciler->Disable("a")), "OK");
  EXPECT_THAT(Outcome(reconciler->Disable("c")), HasSubstr("NOT_FOUND"));
  EXPECT_TRUE(Apply({kA, kB}));
  EXPECT_THAT(Listed(), ElementsAre("a1?", "b1"));
  EXPECT_EQ(Outcome(reconciler->Enable({.models = {kA, kB}}, "a")), "OK");
  EXPECT_THAT(Listed(), ElementsAre("a1", "b1"));
}

TEST_F(ReconcilerTest, KeepsAVersionsSignatureAndLoadsWhatItRefusedOnlyOnce) {
  const ModelConfig narrow = {.name = "a", .kind = PackageConfig{"narrow"}};
  ASSERT_EQ(Outcome(Start({kA})), "OK");
  EXPECT_FALSE(Apply({narrow}));
  EXPECT_THAT(loads, ElementsAre("a"));
  EXPECT_THAT(Listed(), ElementsAre("a1"));

  EXPECT_FALSE(Apply({narrow}));
  EXPECT_THAT(
      Outcome(reconciler->Enable({.models = {narrow}}, "a")),
      testing::AllOf(HasSubstr("a: version 1 is not replaced"), HasSubstr("must be 1..8"),
                     HasSubstr("new `version`"), HasSubstr("allow_signature_change: true")));
  EXPECT_TRUE(Apply({kA}));
  EXPECT_THAT(loads, ElementsAre());
}

TEST_F(ReconcilerTest, ChangesASignatureInANewVersionOrWhereThatIsAllowed) {
  ASSERT_EQ(Outcome(Start({kA, kB})), "OK");
  EXPECT_TRUE(
      Apply({{.name = "a", .version = 2, .kind = PackageConfig{"narrow"}},
             {.name = "b", .kind = PackageConfig{"narrow"}, .allow_signature_change = true}}));
  EXPECT_THAT(Listed(), ElementsAre("a2", "b1"));
}

}  // namespace
}  // namespace aotiserve
