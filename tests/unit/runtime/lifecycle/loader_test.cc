#include "runtime/lifecycle/loader.h"

#include <latch>

#include "tests/unit/fake_servable.h"

namespace aotiserve {
namespace {

using testing::HasSubstr;

const Manifest kManifest = {.models = {{.name = "m"}}};

std::future<absl::Status> Command(Loader& loader, auto method) {
  std::promise<absl::Status> done;
  std::future<absl::Status> status = done.get_future();
  (loader.*method)(
      "m", [done = std::move(done)](const auto& result) mutable { done.set_value(result); });
  return status;
}

TEST(Loader, CarriesOutCommandsFromManyThreads) {
  Registry registry;
  Loader loader({[] { return kManifest; }, MakeFake}, kManifest, registry);
  loader.Start();
  std::vector<std::jthread> clients(4);
  for (std::jthread& client : clients) {
    client = std::jthread([&] {
      for (int i = 0; i < 10; ++i) {
        EXPECT_EQ(Outcome(Command(loader, &Loader::Disable).get()), "OK");
        loader.Reload();
        EXPECT_EQ(Outcome(Command(loader, &Loader::Enable).get()), "OK");
      }
    });
  }
  clients.clear();
  EXPECT_EQ(loader.started(), absl::OkStatus());
  EXPECT_EQ(registry.Lookup("m")->state, ModelState::kReady);
  EXPECT_GE(loader.reloads().succeeded, 10);
}

TEST(Loader, MakesOneReloadOfThoseThatWaitTogetherAndCountsItsFailure) {
  Registry registry;
  const auto read = [] {
    return Manifest{.models = {{.name = "m", .kind = PackageConfig{"broken"}}}};
  };
  Loader loader({read, MakeFake}, kManifest, registry);
  for (int i = 0; i < 3; ++i) loader.Reload();
  loader.Start();
  EXPECT_THAT(Outcome(Command(loader, &Loader::Enable).get()), HasSubstr("it is broken"));
  EXPECT_EQ(loader.reloads().failed, 1);
  EXPECT_FALSE(loader.reloads().last_succeeded);
  EXPECT_EQ(registry.Lookup("m")->state, ModelState::kReady);
}

TEST(Loader, GivesUpALoadAndAnswersEveryWaitingCommandWhenItStops) {
  std::latch loading(1);
  const auto endless = [&](const ModelConfig&, const auto& /*metrics*/, std::stop_token stop) {
    std::latch stopped(1);
    const std::stop_callback wake(stop, [&] { stopped.count_down(); });
    loading.count_down();
    stopped.wait();
    return ShuttingDown();
  };
  Registry registry;
  Loader loader({[] { return kManifest; }, endless}, kManifest, registry);
  loader.Start();
  loading.wait();
  std::vector<std::future<absl::Status>> waiting(256);
  for (auto& status : waiting) status = Command(loader, &Loader::Enable);
  EXPECT_THAT(Outcome(Command(loader, &Loader::Enable).get()), HasSubstr("RESOURCE_EXHAUSTED"));
  EXPECT_EQ(loader.started(), std::nullopt);

  loader.Join();
  for (auto& status : waiting) EXPECT_EQ(status.get(), ShuttingDown());
  EXPECT_EQ(Command(loader, &Loader::Disable).get(), ShuttingDown());
}

}  // namespace
}  // namespace aotiserve
