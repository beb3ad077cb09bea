#include "server/net/tls.h"

#include <cerrno>
#include <fstream>

#include <absl/log/log.h>
#include <absl/status/status_macros.h>
#include <openssl/err.h>
#include <openssl/ssl.h>

#include "config/text.h"
#include "runtime/base/clock.h"
#include "runtime/telemetry/log.h"

namespace aotiserve {
namespace {

constexpr absl::Duration kRefreshInterval = absl::Seconds(5);

template <Tls::Protocol kProtocol>
int Choose(SSL* /*session*/, const unsigned char** chosen, unsigned char* length,
           const unsigned char* offered, unsigned offered_length, void* /*argument*/) {
  constexpr std::string_view kOurs = kProtocol == Tls::Protocol::kHttp2 ? "\2h2" : "\10http/1.1";
  const int found =
      SSL_select_next_proto(const_cast<unsigned char**>(chosen), length, offered, offered_length,
                            reinterpret_cast<const unsigned char*>(kOurs.data()), kOurs.size());
  return found == OPENSSL_NPN_NEGOTIATED ? SSL_TLSEXT_ERR_OK : SSL_TLSEXT_ERR_ALERT_FATAL;
}

// Any certificate in the file is trusted, be it a root or not.
bool DemandCertificate(SSL_CTX* context, const std::filesystem::path& client_ca) {
  SSL_CTX_set_verify(context, SSL_VERIFY_PEER | SSL_VERIFY_FAIL_IF_NO_PEER_CERT, nullptr);
  X509_VERIFY_PARAM_set_flags(SSL_CTX_get0_param(context), X509_V_FLAG_PARTIAL_CHAIN);
  return SSL_CTX_load_verify_file(context, client_ca.c_str()) == 1;
}

absl::StatusOr<std::shared_ptr<SSL_CTX>> ReadFiles(const TlsConfig& files, Tls::Protocol protocol) {
  for (const std::filesystem::path& file : {files.certificate, files.key, files.client_ca}) {
    if (!file.empty() && !std::ifstream(file)) return absl::ErrnoToStatus(errno, file.string());
  }
  std::shared_ptr<SSL_CTX> owned(SSL_CTX_new(TLS_server_method()), SSL_CTX_free);
  SSL_CTX* const context = owned.get();
  if (context == nullptr) return absl::InternalError(TakeTlsError());
  // Or OpenSSL would ask for an encrypted key's password on the terminal.
  SSL_CTX_set_default_passwd_cb(context, [](char*, int, int, void*) { return 0; });
  SSL_CTX_set_min_proto_version(context, TLS1_2_VERSION);
  SSL_CTX_set_cipher_list(context, "ECDHE+AESGCM:ECDHE+CHACHA20");  // What HTTP/2 allows in 1.2.
  using enum Tls::Protocol;
  SSL_CTX_set_alpn_select_cb(context, protocol == kHttp2 ? Choose<kHttp2> : Choose<kHttp1>,
                             nullptr);
  // No session is resumed, so every connection is checked against the files as they are now.
  SSL_CTX_set_options(context, SSL_OP_NO_RENEGOTIATION | SSL_OP_NO_TICKET);
  SSL_CTX_set_session_cache_mode(context, SSL_SESS_CACHE_OFF);
  SSL_CTX_set_num_tickets(context, 0);
  SSL_CTX_set_mode(context, SSL_MODE_RELEASE_BUFFERS);
  SSL_CTX_set_read_ahead(context, 1);

  if (SSL_CTX_use_certificate_chain_file(context, files.certificate.c_str()) != 1 ||
      SSL_CTX_use_PrivateKey_file(context, files.key.c_str(), SSL_FILETYPE_PEM) != 1 ||
      SSL_CTX_check_private_key(context) != 1) {
    return Invalid("cannot serve TLS with ", files.certificate.string(), " and ",
                   files.key.string(), " (", TakeTlsError(),
                   "); give a PEM certificate and its own key, without a password");
  }
  if (files.client_ca.empty() || DemandCertificate(context, files.client_ca)) return owned;
  return Invalid("cannot check TLS clients with ", files.client_ca.string(), " (", TakeTlsError(),
                 "); give a file of PEM certificates");
}

}  // namespace

Tls::Tls(TlsConfig files, Protocol protocol, std::shared_ptr<SSL_CTX> context)
    : files_(std::move(files)),
      protocol_(protocol),
      context_(std::move(context)),
      read_at_(MonotonicNow()) {}

absl::StatusOr<std::shared_ptr<Tls>> Tls::Load(const TlsConfig& files, Protocol protocol) {
  if (files == TlsConfig()) return nullptr;
  if (files.certificate.empty() || files.key.empty()) {
    return absl::InvalidArgumentError("TLS needs both --tls-certificate and --tls-key");
  }
  // A handshake may still be under way as the process exits.
  OPENSSL_init_ssl(OPENSSL_INIT_NO_ATEXIT, nullptr);
  ASSIGN_OR_RETURN(auto context, ReadFiles(files, protocol));
  return std::shared_ptr<Tls>(new Tls(files, protocol, std::move(context)));
}

TlsSession Tls::Accept(int fd) {
  const MutexLock lock(mutex_);
  if (MonotonicNow() - read_at_ >= kRefreshInterval) {
    read_at_ = MonotonicNow();
    if (auto renewed = ReadFiles(files_, protocol_); renewed.ok()) {
      context_ = *std::move(renewed);
    } else if (const std::optional<std::string> note = AdmitLine("TLS files")) {
      LOG(WARNING) << "the last TLS files stay in use: " << renewed.status().message() << *note;
    }
  }
  const TlsSession session(SSL_new(context_.get()), SSL_free);
  return session != nullptr && SSL_set_fd(session.get(), fd) == 1 ? session : nullptr;
}

std::string NamesOfClient(const SSL& session) {
  const X509* certificate = SSL_get0_peer_certificate(&session);
  if (certificate == nullptr) return "";
  const unsigned char* subject = nullptr;
  size_t size = 0;
  X509_NAME_get0_der(X509_get_subject_name(certificate), &subject, &size);
  std::string names(subject, subject + size);
  // A service mesh leaves the subject empty, and names each workload here.
  if (const int at = X509_get_ext_by_NID(certificate, NID_subject_alt_name, -1); at >= 0) {
    const ASN1_OCTET_STRING* others = X509_EXTENSION_get_data(X509_get_ext(certificate, at));
    const unsigned char* bytes = ASN1_STRING_get0_data(others);
    names.append(bytes, bytes + ASN1_STRING_length(others));
  }
  return names;
}

std::string TakeTlsError() {
  const char* reason = ERR_reason_error_string(ERR_peek_error());
  ERR_clear_error();
  return reason != nullptr ? reason : "the connection has ended";
}

}  // namespace aotiserve
