#include "runtime/base/hash.h"

#include <array>
#include <cerrno>
#include <fstream>
#include <memory>

#include <absl/strings/escaping.h>
#include <absl/strings/str_cat.h>
#include <openssl/evp.h>
#include <openssl/sha.h>

namespace aotiserve {
namespace {

namespace fs = std::filesystem;

absl::StatusOr<std::string> Hash(const fs::path& file, const EVP_MD* algorithm) {
  // A pipe or a device might never end.
  if (std::error_code error; !fs::is_regular_file(file, error)) {
    return absl::NotFoundError(error ? error.message() : "this is not a file");
  }
  std::ifstream stream(file, std::ios::binary);
  if (!stream) return absl::ErrnoToStatus(errno, "cannot read it");
  const std::unique_ptr<EVP_MD_CTX, void (*)(EVP_MD_CTX*)> context(EVP_MD_CTX_new(),
                                                                   EVP_MD_CTX_free);
  bool hashed = context != nullptr && EVP_DigestInit_ex(context.get(), algorithm, nullptr) == 1;
  std::string block(1 << 16, '\0');
  while (hashed && stream.read(block.data(), std::ssize(block)).gcount() > 0) {
    hashed = EVP_DigestUpdate(context.get(), block.data(), stream.gcount()) == 1;
  }
  if (stream.bad()) return absl::DataLossError("cannot read it to its end");
  std::array<unsigned char, EVP_MAX_MD_SIZE> digest{};
  unsigned size = 0;
  if (!hashed || EVP_DigestFinal_ex(context.get(), digest.data(), &size) != 1) {
    return absl::FailedPreconditionError(
        absl::StrCat("OpenSSL refuses to compute ", EVP_MD_get0_name(algorithm)));
  }
  return absl::BytesToHexString({reinterpret_cast<const char*>(digest.data()), size});
}

}  // namespace

absl::StatusOr<std::string> Sha256OfFile(const fs::path& file) { return Hash(file, EVP_sha256()); }

absl::StatusOr<std::string> Md5OfFile(const fs::path& file) { return Hash(file, EVP_md5()); }

std::string Sha256Of(std::string_view bytes) {
  std::array<unsigned char, SHA256_DIGEST_LENGTH> digest{};
  SHA256(reinterpret_cast<const unsigned char*>(bytes.data()), bytes.size(), digest.data());
  return absl::BytesToHexString({reinterpret_cast<const char*>(digest.data()), digest.size()});
}

}  // namespace aotiserve
