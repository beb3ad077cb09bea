#include "runtime/request/caller.h"

#include <atomic>

#include <absl/hash/hash.h>

namespace aotiserve {
namespace {

// A name that spells another caller's address must not share with that caller.
enum class Source : uint8_t { kAddress, kCertificate, kKey, kName };

}  // namespace

Caller Caller::OfPeer(std::string_view address, std::string_view certificate) {
  static std::atomic<uint64_t> connections = 0;
  if (certificate.empty()) return {absl::HashOf(Source::kAddress, address), 0, ++connections};
  const CallerId id = absl::HashOf(Source::kCertificate, certificate);
  return {id, /*credential=*/id, ++connections};
}

Caller Caller::With(std::string_view api_key, std::string_view name) const {
  Caller caller = *this;
  if (!api_key.empty()) {
    caller.id = absl::HashOf(Source::kKey, api_key);
    caller.credential = absl::HashOf(credential, api_key);
  }
  if (!name.empty()) caller.id = absl::HashOf(Source::kName, name);
  return caller;
}

}  // namespace aotiserve
