#include "runtime/serving/sequence/sequence_table.h"

#include <algorithm>
#include <ranges>

#include <absl/strings/str_cat.h>
#include <prometheus/counter.h>
#include <prometheus/gauge.h>

#include "config/text.h"

namespace aotiserve {
namespace {

constexpr size_t kMostFatesKept = 1024;

}  // namespace

SequenceTable::SequenceTable(const SequenceConfig& limits, SequenceMetrics metrics)
    : limits_(limits), metrics_(std::move(metrics)) {}

// The model that replaces this one has the same series.
SequenceTable::~SequenceTable() {
  const auto count = static_cast<double>(total_.count);
  metrics_.fates[static_cast<size_t>(SequenceFate::kUnloaded)]->Increment(count);
  metrics_.count.Decrement(count);
  metrics_.bytes.Decrement(static_cast<double>(total_.bytes));
}

void SequenceTable::SetLimits(const SequenceConfig& limits) {
  limits_.max_count = limits.max_count;
  limits_.max_bytes = limits.max_bytes;
  limits_.max_idle = limits.max_idle;
}

void SequenceTable::Hold(const SequenceKey& id) {
  const auto found = sequences_.find(id);
  if (found == sequences_.end()) return;
  if (const auto place = std::exchange(found->second.among_idle, std::nullopt)) idle_.erase(*place);
}

void SequenceTable::Release(const SequenceKey& id, absl::Time now) {
  const auto found = sequences_.find(id);
  if (found != sequences_.end()) found->second.among_idle = idle_.insert(idle_.end(), {id, now});
}

void SequenceTable::Expire(absl::Time now) {
  while (!idle_.empty() && now - idle_.front().since > limits_.max_idle) {
    RememberEnded(idle_.front().id, SequenceFate::kExpired);
  }
}

std::optional<SequenceTable::Entry> SequenceTable::Find(const SequenceKey& id) const {
  const auto found = sequences_.find(id);
  return found != sequences_.end() ? std::optional(found->second.entry) : std::nullopt;
}

absl::Status SequenceTable::ExplainAbsence(const SequenceKey& id) const {
  std::string what =
      "is not here: it never started, is long over, was lost in a reload or a restart, or is on "
      "another server";
  const auto newest_first = fates_ | std::views::reverse;
  const auto known = std::ranges::find(newest_first, id, &decltype(fates_)::value_type::first);
  if (known != newest_first.end()) {
    what = known->second == SequenceFate::kEnded ? "has ended"
                                                 : "was dropped to make room for other callers'";
    if (known->second == SequenceFate::kExpired) {
      what =
          absl::StrCat("has expired, after max_idle of ", absl::FormatDuration(limits_.max_idle));
    }
  }
  return Invalid("sequence ", Quote(id.second), " ", what, "; start it with sequence_start");
}

absl::Status SequenceTable::Store(const SequenceKey& id, Entry entry, absl::Time now) {
  const auto old = sequences_.find(id);
  const bool is_new = old == sequences_.end();
  const int64_t growth = BytesOf(*entry.state) - (is_new ? 0 : BytesOf(*old->second.entry.state));
  if (is_new && !MakeRoom(entry.owner, &Usage::count, 1, limits_.max_count, now)) {
    return absl::ResourceExhaustedError(absl::StrCat("it has its max_count of ", limits_.max_count,
                                                     " sequences; end one, or retry later"));
  }
  if (growth > 0 && !MakeRoom(entry.owner, &Usage::bytes, growth, limits_.max_bytes, now)) {
    return absl::ResourceExhaustedError(
        absl::StrCat("its sequences would be over their max_bytes of ", limits_.max_bytes,
                     "; end one, or retry later"));
  }
  Put(id, std::move(entry));
  return absl::OkStatus();
}

void SequenceTable::End(const SequenceKey& id) { RememberEnded(id, SequenceFate::kEnded); }

void SequenceTable::Restore(const SequenceKey& id, std::optional<Entry> before) {
  before ? Put(id, *std::move(before)) : Remove(id);
}

void SequenceTable::Put(const SequenceKey& id, Entry entry) {
  Count(entry, 1);
  Entry& kept = sequences_[id].entry;
  if (kept.state != nullptr) Count(kept, -1);
  kept = std::move(entry);
}

void SequenceTable::Remove(const SequenceKey& id) {
  Hold(id);
  if (const auto removed = sequences_.extract(id)) Count(removed.mapped().entry, -1);
}

void SequenceTable::RememberEnded(SequenceKey id, SequenceFate fate) {
  Remove(id);
  metrics_.fates[static_cast<size_t>(fate)]->Increment();
  if (fates_.size() == kMostFatesKept) fates_.pop_front();
  fates_.emplace_back(std::move(id), fate);
}

void SequenceTable::Count(const Entry& entry, int sign) {
  const int64_t bytes = sign * BytesOf(*entry.state);
  Usage& own = by_owner_[entry.owner];
  for (Usage* usage : {&total_, &own}) {
    usage->count += sign;
    usage->bytes += bytes;
  }
  if (own.count == 0) by_owner_.erase(entry.owner);
  metrics_.count.Increment(sign);
  metrics_.bytes.Increment(static_cast<double>(bytes));
}

// A caller keeps its only sequence, and any that is in use, since a state cannot be sent again.
bool SequenceTable::MakeRoom(CallerId asker, int64_t Usage::* kind, int64_t more, int64_t limit,
                             absl::Time now) {
  while (total_.*kind + more > limit) {
    const std::optional<CallerId> largest =
        WhoGivesWay(by_owner_, [&](const Usage& usage) { return usage.*kind; }, asker, more);
    if (!largest || by_owner_.at(*largest).count < 2) return false;
    const auto idlest = std::ranges::find(
        idle_, *largest, [&](const Idle& idle) { return sequences_.at(idle.id).entry.owner; });
    if (idlest == idle_.end() || now - idlest->since < limits_.max_idle / 4) return false;
    RememberEnded(idlest->id, SequenceFate::kEvicted);
  }
  return true;
}

}  // namespace aotiserve
