#include "runtime/batching/turn_order.h"

#include <algorithm>
#include <vector>

#include <gmock/gmock.h>

namespace aotiserve {
namespace {

using absl::Milliseconds;
using Share = TurnOrder::Share;
using testing::VariantWith;

constexpr absl::Time kStart = absl::UnixEpoch();

// A model that always has work, and whose turns all take as long.
struct Busy {
  absl::Duration turn;
  int instances = 1;
  Share share = {.last_turn = turn};
  absl::Duration ran;
};

// Gives the most turns that ran at once.
size_t Replay(int cores, std::vector<Busy>& models, absl::Duration length) {
  TurnOrder order(cores);
  std::map<TurnOrder::Id, Busy*> owners;
  std::multimap<absl::Time, TurnOrder::Id> ends;
  for (Busy& model : models) {
    for (int i = 0; i < model.instances; ++i) owners[order.Add(model.share)] = &model;
  }
  size_t most = 0;
  for (absl::Time now = kStart; now < kStart + length;) {
    const auto next = order.Next(now);
    if (const auto* id = std::get_if<TurnOrder::Id>(&next)) {
      ends.emplace(now + owners[*id]->turn, *id);
      most = std::max(most, ends.size());
      continue;
    }
    now = std::min(std::get<absl::Time>(next), ends.begin()->first);
    if (now < ends.begin()->first) continue;
    const TurnOrder::Id ended = ends.extract(ends.begin()).mapped();
    order.End(ended, now);
    Busy* model = owners[ended];
    model->ran += model->turn;
    owners[order.Add(model->share)] = model;
  }
  return most;
}

TEST(TurnOrder, RunsNoMoreLikeModelsThanThereAreCores) {
  std::vector<Busy> models(50, {Milliseconds(10)});
  EXPECT_EQ(Replay(4, models, absl::Seconds(10)), 4);
  for (const Busy& model : models) EXPECT_NEAR(absl::ToDoubleSeconds(model.ran), 0.8, 0.02);
}

TEST(TurnOrder, SharesTimeAndNotTurns) {
  std::vector<Busy> models = {{Milliseconds(10)}, {Milliseconds(30)}};
  EXPECT_EQ(Replay(1, models, absl::Seconds(10)), 1);
  EXPECT_NEAR(absl::FDivDuration(models[0].ran, models[1].ran), 1, 0.02);
}

TEST(TurnOrder, GivesAModelThatUsesEveryCoreThemAll) {
  std::vector<Busy> models(3, {Milliseconds(10)});
  for (Busy& model : models) model.share.cores = 8;
  EXPECT_EQ(Replay(8, models, absl::Seconds(1)), 1);
}

TEST(TurnOrder, RunsAllTheInstancesOfALoneModel) {
  std::vector<Busy> models = {{Milliseconds(10), 3}};
  EXPECT_EQ(Replay(1, models, absl::Seconds(1)), 3);
}

TEST(TurnOrder, StarvesNoModelWhateverTheMixOfSpeeds) {
  std::vector<Busy> models = {
      {Milliseconds(0.3), 2}, {Milliseconds(7), 2}, {Milliseconds(110)}, {Milliseconds(130)}};
  Replay(1, models, absl::Seconds(20));
  for (const Busy& model : models) EXPECT_GT(model.ran, absl::Seconds(3));
}

TEST(TurnOrder, LetsAQuickModelPassASlowOnesTurn) {
  TurnOrder order(1);
  Share slow = {.last_turn = absl::Seconds(1)};
  Share quick = {.last_turn = Milliseconds(2)};
  order.Add(slow);
  order.Next(kStart);
  const TurnOrder::Id turn = order.Add(quick);
  EXPECT_THAT(order.Next(kStart), VariantWith<absl::Time>(kStart + Milliseconds(8)));
  EXPECT_THAT(order.Next(kStart + Milliseconds(8)), VariantWith<TurnOrder::Id>(turn));
}

TEST(TurnOrder, ChargesALongTurnForASecondAtMost) {
  TurnOrder order(1);
  Share share;
  const TurnOrder::Id turn = order.Add(share);
  order.Next(kStart);
  order.End(turn, kStart + absl::Seconds(30));
  EXPECT_EQ(share.used, absl::Seconds(1));
}

TEST(TurnOrder, NeverHoldsUpAModelThatUsesNoCore) {
  TurnOrder order(1);
  Share cpu;
  Share gpu = {.cores = 0};
  order.Add(cpu);
  order.Next(kStart);
  const TurnOrder::Id turn = order.Add(gpu);
  EXPECT_THAT(order.Next(kStart), VariantWith<TurnOrder::Id>(turn));
}

TEST(TurnOrder, CountsNoTurnWithoutABatch) {
  TurnOrder order(1);
  Share share = {.last_turn = Milliseconds(5)};
  const TurnOrder::Id restart = order.Add(share);
  order.Next(kStart);
  order.End(restart, kStart + absl::Seconds(3), /*ran_batch=*/false);
  EXPECT_EQ(share.used, absl::ZeroDuration());
  EXPECT_EQ(share.last_turn, Milliseconds(5));
}

TEST(TurnOrder, LetsNoIdleModelSaveUpTime) {
  TurnOrder order(1);
  Share busy = {.used = absl::Hours(1)};
  Share idle;
  order.Add(busy);
  order.Next(kStart);
  order.Add(idle);
  EXPECT_EQ(idle.used, absl::Hours(1));
}

}  // namespace
}  // namespace aotiserve
