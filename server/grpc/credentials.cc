// TLS for the gRPC port.
#include <cerrno>
#include <fstream>

#include <absl/status/status_macros.h>
#include <absl/strings/str_cat.h>
#include <grpcpp/security/server_credentials.h>
#include <grpcpp/security/tls_certificate_provider.h>
#include <grpcpp/security/tls_credentials_options.h>
#include <openssl/ssl.h>

#include "config/text.h"
#include "server/grpc/ports.h"

namespace aotiserve {
namespace {

// gRPC would start with such a pair, and then fail every handshake.
absl::Status CheckPair(const TlsConfig& tls) {
  const std::unique_ptr<SSL_CTX, decltype(&SSL_CTX_free)> check(SSL_CTX_new(TLS_server_method()),
                                                                SSL_CTX_free);
  const bool match =
      SSL_CTX_use_certificate_chain_file(check.get(), tls.certificate.c_str()) == 1 &&
      SSL_CTX_use_PrivateKey_file(check.get(), tls.key.c_str(), SSL_FILETYPE_PEM) == 1 &&
      SSL_CTX_check_private_key(check.get()) == 1;
  return match ? absl::OkStatus() : absl::InvalidArgumentError("the key is not the certificate's");
}

}  // namespace

absl::StatusOr<std::shared_ptr<grpc::ServerCredentials>> MakeCredentials(const TlsConfig& tls) {
  namespace api = grpc::experimental;
  constexpr unsigned kRefreshSeconds = 5;
  if (tls.certificate.empty() && tls.key.empty() && tls.client_ca.empty()) {
    return grpc::InsecureServerCredentials();
  }
  if (tls.certificate.empty() || tls.key.empty()) {
    return absl::InvalidArgumentError("TLS needs both --tls-certificate and --tls-key");
  }
  for (const std::filesystem::path& file : {tls.certificate, tls.key, tls.client_ca}) {
    if (!file.empty() && !std::ifstream(file)) return absl::ErrnoToStatus(errno, file.string());
  }

  const auto files = std::make_shared<api::FileWatcherCertificateProvider>(
      tls.key, tls.certificate, tls.client_ca, kRefreshSeconds);
  const absl::Status valid = files->ValidateCredentials();
  RETURN_IF_ERROR(WithContext(
      absl::StrCat("cannot serve TLS with ", tls.certificate.string(), " and ", tls.key.string()),
      valid.ok() ? CheckPair(tls) : valid));
  ASSIGN_OR_RETURN(auto options, api::TlsServerCredentialsOptions::Create(files));
  if (!tls.client_ca.empty()) {
    options.set_root_certificate_provider(files);
    options.set_cert_request_type(GRPC_SSL_REQUEST_AND_REQUIRE_CLIENT_CERTIFICATE_AND_VERIFY);
  }
  return api::TlsServerCredentials(options);
}

}  // namespace aotiserve
