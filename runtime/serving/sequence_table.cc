#include "runtime/serving/sequence_table.h"

#include <algorithm>
#include <ranges>

#include <absl/strings/str_cat.h>
#include <prometheus/counter.h>
#include <prometheus/gauge.h>

#include "config/text.h"

namespace aotiserve {
namespace {

constexpr size_t kMostFatesKept = 1024;

int64_t SizeOf(const State& state) {
  int64_t bytes = 0;
  for (const Tensor& tensor : state) bytes += std::ssize(tensor.bytes);
  return bytes;
}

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

void SequenceTable::Hold(const std::string& id) {
  const auto found = sequences_.find(id);
  if (found == sequences_.end()) return;
  if (const auto place = std::exchange(found->second.among_idle, std::nullopt)) idle_.erase(*place);
}

void SequenceTable::Release(const std::string& id, absl::Time now) {
  const auto found = sequences_.find(id);
  if (found != sequences_.end()) found->second.among_idle = idle_.insert(idle_.end(), {id, now});
}

void SequenceTable::Expire(absl::Time now) {
  while (!idle_.empty() && now - idle_.front().since > limits_.max_idle) {
    Bury(idle_.front().id, SequenceFate::kExpired);
  }
}

std::optional<SequenceTable::Entry> SequenceTable::Find(const std::string& id) const {
  const auto found = sequences_.find(id);
  return found != sequences_.end() ? std::optional(found->second.entry) : std::nullopt;
}

absl::Status SequenceTable::ExplainAbsence(const std::string& id) const {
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
  return absl::InvalidArgumentError(
      absl::StrCat("sequence ", Quote(id), " ", what, "; start it with sequence_start"));
}

absl::Status SequenceTable::Store(const std::string& id, Entry entry, absl::Time now) {
  const auto old = sequences_.find(id);
  const bool is_new = old == sequences_.end();
  const int64_t growth = SizeOf(*entry.state) - (is_new ? 0 : SizeOf(*old->second.entry.state));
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

void SequenceTable::End(const std::string& id) { Bury(id, SequenceFate::kEnded); }

void SequenceTable::Restore(const std::string& id, std::optional<Entry> before) {
  before ? Put(id, *std::move(before)) : Remove(id);
}

void SequenceTable::Put(const std::string& id, Entry entry) {
  Count(entry, 1);
  Entry& kept = sequences_[id].entry;
  if (kept.state != nullptr) Count(kept, -1);
  kept = std::move(entry);
}

void SequenceTable::Remove(const std::string& id) {
  Hold(id);
  if (const auto removed = sequences_.extract(id)) Count(removed.mapped().entry, -1);
}

void SequenceTable::Bury(std::string id, SequenceFate fate) {
  Remove(id);
  metrics_.fates[static_cast<size_t>(fate)]->Increment();
  if (fates_.size() == kMostFatesKept) fates_.pop_front();
  fates_.emplace_back(std::move(id), fate);
}

void SequenceTable::Count(const Entry& entry, int sign) {
  const int64_t bytes = sign * SizeOf(*entry.state);
  Usage& own = by_owner_[entry.owner];
  for (Usage* usage : {&total_, &own}) {
    usage->count += sign;
    usage->bytes += bytes;
  }
  if (own.count == 0) by_owner_.erase(entry.owner);
  metrics_.count.Increment(sign);
  metrics_.bytes.Increment(static_cast<double>(bytes));
}

// A caller keeps its only sequence, and any that is in use: a client that opens a connection for
// each request would always seem to have the least.
bool SequenceTable::MakeRoom(CallerId asker, int64_t Usage::* kind, int64_t more, int64_t limit,
                             absl::Time now) {
  while (total_.*kind + more > limit) {
    const auto own = by_owner_.find(asker);
    int64_t most = more + (own != by_owner_.end() ? own->second.*kind : 0);
    std::optional<CallerId> largest;
    for (const auto& [owner, usage] : by_owner_) {
      if (usage.count < 2 || usage.*kind <= most) continue;
      most = usage.*kind;
      largest = owner;
    }
    if (!largest) return false;
    const auto idlest = std::ranges::find(
        idle_, *largest, [&](const Idle& idle) { return sequences_.at(idle.id).entry.owner; });
    if (idlest == idle_.end() || now - idlest->since < limits_.max_idle / 4) return false;
    Bury(idlest->id, SequenceFate::kEvicted);
  }
  return true;
}

}  // namespace aotiserve
