// Each family of clients reads errors in a form of its own.
#pragma once

#include <string_view>

#include "server/http/message.h"

namespace aotiserve {

enum class ErrorForm : uint8_t {
  kPlain,   // {"error": "..."}
  kOpenAi,  // {"error": {"message": "...", ...}}
  kTei,     // {"error": "...", "error_type": "..."}, as Text Embeddings Inference has it.
};

// `route` is a path without any /models/NAME before it.
ErrorForm ErrorFormAt(std::string_view route);

HttpResponse ErrorResponse(ErrorForm form, int status, std::string_view message);
HttpResponse ErrorResponse(ErrorForm form, const absl::Status& why);

}  // namespace aotiserve
