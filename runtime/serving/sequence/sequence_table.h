// The state of each of a model's sequences, within the limits on their number, bytes and idle time.
#pragma once

#include <deque>
#include <list>
#include <memory>
#include <optional>
#include <string>

#include <absl/container/flat_hash_map.h>

#include "runtime/serving/sequence/state_wiring.h"
#include "runtime/telemetry/metrics.h"

namespace aotiserve {

// The credential that a sequence was started with, and its id. No other credential can reach it.
using SequenceKey = std::pair<uint64_t, std::string>;

// It reads no clock. Not thread-safe.
class SequenceTable {
 public:
  struct Entry {
    std::shared_ptr<const State> state;
    CallerId owner = 0;  // Who sent its last step.
  };

  SequenceTable(const SequenceConfig& limits, SequenceMetrics metrics);
  ~SequenceTable();

  // Sequences that are over the new limits stay, and no more are admitted.
  void SetLimits(const SequenceConfig& limits);

  // A sequence is held while it has steps that wait or run. It is neither expired nor evicted then.
  void Hold(const SequenceKey& id);
  void Release(const SequenceKey& id, absl::Time now);
  void Expire(absl::Time now);

  bool empty() const { return total_.count == 0; }
  std::optional<Entry> Find(const SequenceKey& id) const;
  // INVALID_ARGUMENT, with what became of the sequence if that is still known.
  absl::Status ExplainAbsence(const SequenceKey& id) const;

  // These three are for a sequence that is held.
  // At a limit this evicts quiet sequences of whoever has more than the owner would, and else gives
  // RESOURCE_EXHAUSTED and leaves the sequence as it was.
  absl::Status Store(const SequenceKey& id, Entry entry, absl::Time now);
  void End(const SequenceKey& id);
  // Undoes one of those two, given what Find said before. It may pass the limits by that one state.
  void Restore(const SequenceKey& id, std::optional<Entry> before);

 private:
  struct Usage {
    int64_t count = 0;
    int64_t bytes = 0;
  };
  struct Idle {
    SequenceKey id;
    absl::Time since;
  };
  struct Sequence {
    Entry entry;
    std::optional<std::list<Idle>::iterator> among_idle;
  };

  void Put(const SequenceKey& id, Entry entry);
  void Remove(const SequenceKey& id);
  void RememberEnded(SequenceKey id, SequenceFate fate);
  void Count(const Entry& entry, int sign);
  bool MakeRoom(CallerId asker, int64_t Usage::* kind, int64_t more, int64_t limit, absl::Time now);

  SequenceConfig limits_;
  const SequenceMetrics metrics_;
  absl::flat_hash_map<SequenceKey, Sequence> sequences_;
  std::list<Idle> idle_;  // Longest first.
  Usage total_;
  absl::flat_hash_map<CallerId, Usage> by_owner_;
  std::deque<std::pair<SequenceKey, SequenceFate>> fates_;  // Of the last ones that are over.
};

}  // namespace aotiserve
