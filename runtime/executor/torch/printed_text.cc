#include "runtime/executor/torch/printed_text.h"

#include <cstdio>
#include <iostream>
#include <utility>

#include <absl/log/log.h>
#include <absl/strings/ascii.h>

namespace aotiserve {
namespace {

thread_local std::string* collected = nullptr;

class Router final : public std::streambuf {
 protected:
  std::streamsize xsputn(const char* text, std::streamsize size) override {
    if (collected == nullptr) return static_cast<std::streamsize>(fwrite(text, 1, size, stderr));
    collected->append(text, size);
    return size;
  }

  int_type overflow(int_type c) override {
    const char byte = traits_type::to_char_type(c);
    if (c != traits_type::eof()) xsputn(&byte, 1);
    return traits_type::not_eof(c);
  }
};

}  // namespace

PrintedText::PrintedText() {
  // Never destroyed, since std::cerr is not either.
  [[maybe_unused]] static const std::streambuf* const kReplaced = std::cerr.rdbuf(new Router);
  collected = &text_;
}

PrintedText::~PrintedText() {
  collected = nullptr;
  // Through the log, which never waits for its reader.
  LOG_IF(WARNING, !text_.empty()) << absl::StripTrailingAsciiWhitespace(text_);
}

std::string PrintedText::Take() { return std::exchange(text_, {}); }

}  // namespace aotiserve
