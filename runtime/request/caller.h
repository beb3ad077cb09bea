// Who is calling, and which caller gives way when a limit is reached.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace aotiserve {

using CallerId = uint64_t;

// It holds only hashes, so no key or name can reach a log from here.
struct Caller {
  // For a new connection: the certificate if there is one, and else the address.
  static Caller OfPeer(std::string_view address, std::string_view certificate);
  // With what a request adds. Either may be empty, and the `name` from a proxy counts most.
  Caller With(std::string_view api_key, std::string_view name) const;

  CallerId id = 0;          // Whose share it uses.
  uint64_t credential = 0;  // Its key and certificate, or 0. Only those are proof of anything.
  uint64_t connection = 0;  // A caller may be a proxy, so its connections share by the same rule.
};

// The caller who holds the most of a limit, if that is more than `asker` would hold with `more`.
// `holders` maps each caller to something that `amount` measures.
std::optional<CallerId> WhoGivesWay(const auto& holders, auto amount, CallerId asker,
                                    int64_t more) {
  const auto own = holders.find(asker);
  int64_t most = more + (own != holders.end() ? amount(own->second) : 0);
  std::optional<CallerId> largest;
  for (const auto& [caller, held] : holders) {
    if (amount(held) <= most) continue;
    most = amount(held);
    largest = caller;
  }
  return largest;
}

// The connections of a caller are compared by that many of its newest calls, to bound the time.
inline constexpr int kCallsCompared = 256;

}  // namespace aotiserve
