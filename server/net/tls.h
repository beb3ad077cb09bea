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
  // Null if `files` names none.
  static absl::StatusOr<std::shared_ptr<Tls>> Load(const TlsConfig& files);

  // For a connection that is to speak HTTP/2 on `fd`. Null if there is no memory for it.
  TlsSession Accept(int fd);

 private:
  Tls(TlsConfig files, std::shared_ptr<SSL_CTX> context);

  const TlsConfig files_;
  Mutex mutex_;
  std::shared_ptr<SSL_CTX> context_ ABSL_GUARDED_BY(mutex_);
  absl::Time read_at_ ABSL_GUARDED_BY(mutex_);
};

// The reason for this thread's last OpenSSL error, which it clears.
std::string TakeTlsError();

}  // namespace aotiserve
