// What every route that runs a model does once it has decoded its request.
#pragma once

#include <memory>
#include <string>

#include "server/http/routes/route.h"

namespace aotiserve {

// A float of 4 bytes takes about 12 as text, and both exist while it is encoded.
inline constexpr int kJsonBytesPerByte = 4;

// What a call borrows until its reply.
template <typename Body>
struct Borrowed {
  std::string model;
  std::string id;
  std::string traceparent;
  Body body;
};

// Responds with the reply as the body encodes it, or with what `refuse` makes of an error.
template <typename Body>
PendingCall InferAndRespond(const RoutedRequest& request, InferCall call,
                            std::unique_ptr<Borrowed<Body>> kept,
                            HttpResponse (*refuse)(const absl::Status&), Respond respond) {
  call.budget = request.http.budget;
  call.slow_threads = request.http.slow_threads;
  return request.api.Infer(
      std::move(call), [kept = std::move(kept), refuse,
                        respond = std::move(respond)](absl::StatusOr<InferReply> reply) mutable {
        absl::StatusOr<HttpResponse> response =
            reply.ok() ? kept->body.Encode(kept->model, *reply) : reply.status();
        if (!response.ok()) {
          respond(refuse(response.status())).IgnoreError();
          return response.status();
        }
        response->room.emplace(std::move(reply->room));
        return respond(*std::move(response));
      });
}

}  // namespace aotiserve
