// The server's certificate, and its check of clients. The files are read again as they change.
#pragma once

#include <memory>

#include <absl/status/statusor.h>
#include <openssl/types.h>

#include "config/manifest.h"
#include "runtime/base/mutex.h"

namespace aotiserve {

using TlsSession = std::shared_ptr<SSL>;

// Thread-safe.
class Tls {
 public:
  enum class Protocol : uint8_t { kHttp1, kHttp2 };

  // Null if `files` names none. A client that offers only other protocols is refused.
  static absl::StatusOr<std::shared_ptr<Tls>> Load(const TlsConfig& files, Protocol protocol);

  // For the connection on `fd`. Null if there is no memory for it.
  TlsSession Accept(int fd);

 private:
  Tls(TlsConfig files, Protocol protocol, std::shared_ptr<SSL_CTX> context);

  const TlsConfig files_;
  const Protocol protocol_;
  Mutex mutex_;
  std::shared_ptr<SSL_CTX> context_ ABSL_GUARDED_BY(mutex_);
  absl::Time read_at_ ABSL_GUARDED_BY(mutex_);
};

// The subject and the other names in the client's certificate, which a renewal keeps. Empty if it
// was asked for none.
std::string NamesOfClient(const SSL& session);

// The reason for this thread's last OpenSSL error, which it clears.
std::string TakeTlsError();

}  // namespace aotiserve
