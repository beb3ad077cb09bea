#include "runtime/lifecycle/registry.h"

#include "tests/unit/fake_servable.h"

namespace aotiserve {
namespace {

using testing::HasSubstr;

TEST(Registry, PicksTheHighestReadyVersion) {
  Registry registry;
  registry.Mark("m", 3, ModelState::kLoading);
  EXPECT_THAT(Outcome(registry.Lookup("m")->CheckReady()), HasSubstr("still loading"));
  InstallFake(registry, {.name = "m", .version = 1});
  InstallFake(registry, {.name = "m", .version = 2});
  EXPECT_EQ(registry.Lookup("m")->version, 2);
  EXPECT_EQ(registry.Lookup("m", 1)->version, 1);
  EXPECT_THAT(Outcome(registry.Lookup("m", 4)), HasSubstr("no version 4; the highest is 3"));
  EXPECT_THAT(Outcome(registry.Lookup("n")), HasSubstr(R"(choose from "m")"));
}

TEST(Registry, KeepsADisplacedModelUntilItsLastHandleAndDestroysItOnTheLoadersThread) {
  Backstage old;
  Registry registry;
  InstallFake(registry, {.name = "m", .kind = PackageConfig{"old"}}, &old);
  ServableHandle held = registry.Lookup("m")->handle;

  std::jthread loader([&] { InstallFake(registry, {.name = "m", .kind = PackageConfig{"new"}}); });
  const std::thread::id loader_id = loader.get_id();
  old.AwaitDrain();
  EXPECT_EQ(registry.Lookup("m")->handle->config.package().model, "new");
  EXPECT_EQ(old.destroyed_on.load(), std::thread::id());
  old.health = Health::kLost;
  EXPECT_EQ(registry.CheckHealth(), Health::kLost);

  held.reset();
  loader.join();
  EXPECT_EQ(old.destroyed_on.load(), loader_id);
  EXPECT_EQ(registry.CheckHealth(), Health::kServing);
}

TEST(Registry, AlwaysHasAModelReadyWhileItIsReplaced) {
  Registry registry;
  InstallFake(registry, {.name = "m"});
  const auto read = [&](const std::stop_token& stop) {
    while (!stop.stop_requested()) {
      const Registry::Listing found = registry.Lookup("m").value();
      ASSERT_EQ(Outcome(found.CheckReady()), "OK");
      ASSERT_EQ(found.handle->servable->signature().inputs.size(), 1);
      ASSERT_EQ(registry.CheckHealth(), Health::kServing);
    }
  };
  const std::jthread first(read);
  const std::jthread second(read);
  for (int i = 0; i < 100; ++i) InstallFake(registry, {.name = "m"});
}

TEST(Registry, FollowsAModelsHealthBothWays) {
  Backstage model;
  Registry registry;
  InstallFake(registry, {.name = "m"}, &model);
  model.health = Health::kDown;
  EXPECT_EQ(registry.CheckHealth(), Health::kDown);
  EXPECT_EQ(registry.Lookup("m")->state, ModelState::kDown);
  model.health = Health::kServing;
  EXPECT_EQ(registry.CheckHealth(), Health::kServing);
  EXPECT_EQ(registry.Lookup("m")->state, ModelState::kReady);
}

TEST(Registry, DrainsEveryModelBeforeItWaitsForAny) {
  Backstage first;
  Backstage second;
  Registry registry;
  InstallFake(registry, {.name = "a"}, &first);
  InstallFake(registry, {.name = "b"}, &second);
  ServableHandle held = registry.Lookup("a")->handle;
  std::atomic<bool> released = false;
  const std::jthread stopper([&] {
    registry.Drain();
    EXPECT_TRUE(released);
    // Or a worker's restart could hold up the exit, past drain_timeout.
    EXPECT_EQ(first.destroyed_on.load(), std::this_thread::get_id());
  });
  second.AwaitDrain();
  EXPECT_THAT(Outcome(registry.Lookup("b")->CheckReady()), HasSubstr("shutting down"));
  released = true;
  held.reset();
}

}  // namespace
}  // namespace aotiserve
