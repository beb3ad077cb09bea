// The bodies of OpenAI's /v1/audio/transcriptions, whose request is a form with a file.
#pragma once

#include <string>

#include "server/http/routes/own_body.h"

namespace aotiserve {

// It passes the file alone to the model, which replies {"text": ...}.
class TranscriptionBody {
 public:
  static constexpr const char* kRoute = "/v1/audio/transcriptions";

  absl::StatusOr<std::string> Read(HttpRequest& request, const Limits& limits);
  absl::Status Fill(const Signature& signature, InferCall& call) {
    return file_.Fill(signature, call);
  }
  absl::StatusOr<HttpResponse> Encode(std::string_view model, const InferReply& reply) const;

 private:
  OwnBody file_{kRoute};
  bool wants_plain_text_ = false;
};

}  // namespace aotiserve
