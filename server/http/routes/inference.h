// What every route that runs a model does once it has decoded its request.
#pragma once

#include <memory>
#include <string>

#include "server/http/routes/choice.h"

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
  Receipt receipt;
};

// Responds with the reply as the body encodes it, or with the error.
template <typename Body>
PendingCall InferAndRespond(RoutedRequest& request, InferCall call,
                            std::unique_ptr<Borrowed<Body>> kept, Respond respond) {
  call.budget = request.http.budget;
  call.slow_threads = request.http.slow_threads;
  call.lot = std::move(request.lot);
  call.waited_for_load = request.waited_for_load;
  call.receipt = &kept->receipt;
  return request.api.Infer(
      std::move(call), [kept = std::move(kept), errors = request.errors,
                        respond = std::move(respond)](absl::StatusOr<InferReply> reply) mutable {
        absl::StatusOr<HttpResponse> response =
            reply.ok() ? kept->body.Encode(kept->model, *reply) : reply.status();
        if (!response.ok()) {
          HttpResponse refusal = ErrorResponse(errors, response.status());
          refusal.receipt = kept->receipt;
          respond(std::move(refusal)).IgnoreError();
          return response.status();
        }
        response->receipt = kept->receipt;
        response->room.emplace(std::move(reply->room));
        return respond(*std::move(response));
      });
}

// The part of ChooseAndInfer that follows Read, and that starts again once an idle model has
// loaded.
template <typename Body>
PendingCall InferOnceChosen(RoutedRequest request, std::unique_ptr<Borrowed<Body>> kept,
                            const absl::StatusOr<std::string>& name, const Need& need,
                            Respond respond) {
  const absl::StatusOr<ServableHandle> model =
      name.ok() ? ChooseModel(request, *name, need) : name.status();
  if (IdleModelIn(model.status())) {
    return LoadOrRefuse(model.status(), std::move(request), std::move(respond),
                        [kept = std::move(kept), name, need](RoutedRequest same,
                                                             Respond then) mutable -> PendingCall {
                          return InferOnceChosen(std::move(same), std::move(kept), name, need,
                                                 std::move(then));
                        });
  }
  InferCall call = {.trace = {kept->id, kept->traceparent},
                    .decoded = model.status(),
                    .reply_expansion = kJsonBytesPerByte,
                    .route = need.route};
  if (model.ok()) {
    call.model = kept->model = (*model)->config.name;
    if (!request.version.empty()) call.version = (*model)->config.version;
    absl::Status filled = kept->body.Fill((*model)->For(need.route).servable->signature(), call);
    if (!filled.ok()) call.inputs = std::move(filled);
  }
  return InferAndRespond(request, std::move(call), std::move(kept), std::move(respond));
}

// For a route that finds its model by ChooseModel. A Body has these methods, called in this order:
//
//   StatusOr<std::string> Read(HttpRequest&, const Limits&);  // Gives the model's name, if any.
//   Status Fill(const Signature&, InferCall&);
//   StatusOr<HttpResponse> Encode(std::string_view model, const InferReply&) const;
template <typename Body>
PendingCall ChooseAndInfer(RoutedRequest& request, Body body, const Need& need, Respond respond) {
  auto kept = std::make_unique<Borrowed<Body>>(
      "", std::move(request.http.id), std::move(request.http.traceparent), std::move(body));
  const absl::StatusOr<std::string> name = kept->body.Read(request.http, request.api.limits());
  return InferOnceChosen(std::move(request), std::move(kept), name, need, std::move(respond));
}

}  // namespace aotiserve
