// TLS for the gRPC port.
#pragma once

#include <memory>

#include <absl/status/statusor.h>
#include <grpcpp/security/server_credentials.h>

#include "config/manifest.h"

namespace aotiserve {

// Plain text if `tls` names no file. The files are read again as they change.
absl::StatusOr<std::shared_ptr<grpc::ServerCredentials>> MakeCredentials(const TlsConfig& tls);

}  // namespace aotiserve
