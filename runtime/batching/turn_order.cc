#include "runtime/batching/turn_order.h"

#include <algorithm>

namespace aotiserve {
namespace {

// A shorter run hardly gains from several threads, whatever it is given.
constexpr absl::Duration kShortTurn = absl::Milliseconds(1);
// After that long, other models run beside a turn, so it costs them no more.
constexpr absl::Duration kLongTurn = absl::Seconds(1);

// How long a model waits for one turn of another.
absl::Duration PatienceOf(const TurnOrder::Share& share) {
  return std::clamp(4 * share.last_turn, kShortTurn, kLongTurn);
}

}  // namespace

TurnOrder::Id TurnOrder::Add(Share& share) {
  share.used = std::max(share.used, level_);
  waiting_[{share.used, next_id_}] = &share;
  return next_id_++;
}

std::variant<TurnOrder::Id, absl::Time> TurnOrder::Next(absl::Time now) {
  absl::Time again = absl::InfiniteFuture();
  for (auto turn = waiting_.begin(); turn != waiting_.end(); ++turn) {
    const auto [used, id] = turn->first;
    Share& share = *turn->second;
    const bool is_first = turn == waiting_.begin();
    if (is_first && std::exchange(first_, id) != id) first_since_ = now;
    again = std::min(again, NextChance(share, is_first, now));
    if (again > now) continue;
    if (is_first) level_ = std::max(level_, used);
    const int cores = share.last_turn < kShortTurn ? std::min(share.cores, 1) : share.cores;
    running_[id] = {&share, cores, now};
    waiting_.erase(turn);
    return id;
  }
  return again;
}

void TurnOrder::End(Id turn, absl::Time now, bool ran_batch) {
  const auto [share, cores, start] = running_.extract(turn).mapped();
  if (!ran_batch) return;
  share->last_turn = now - start;
  share->used += std::min(share->last_turn, kLongTurn) * cores;
}

absl::Time TurnOrder::NextChance(const Share& share, bool is_first, absl::Time now) const {
  if (share.cores == 0) return now;
  const absl::Duration patience = PatienceOf(share);
  // Quicker models could otherwise keep passing the first in line.
  absl::Time chance = is_first ? first_since_ + patience : absl::InfiniteFuture();
  int busy = 0;
  for (const auto& [id, turn] : running_) {
    if (turn.start + patience <= now || (is_first && turn.share == &share)) continue;
    busy += turn.cores;
    chance = std::min(chance, turn.start + patience);
  }
  return busy < cores_ ? now : std::max(chance, now);
}

}  // namespace aotiserve
