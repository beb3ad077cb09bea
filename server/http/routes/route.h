// A row of the table of routes, from which both the router and /openapi.json are made.
#pragma once

#include <string>
#include <string_view>

#include <nlohmann/json_fwd.hpp>

#include "server/api/api.h"
#include "server/http/routes/errors.h"

namespace aotiserve {

// A request that has found its route.
struct RoutedRequest {
  Api& api;
  HttpRequest http;
  std::string model;    // Both are empty unless the path has them.
  std::string version;  // As it was written.
  std::string route;    // The path, without any /models/NAME before it.
  ErrorForm errors = ErrorFormAt(route);
  Lot lot;
  absl::Duration waited_for_load;

  // A question about a model is about its base version.
  const Lot* LotOfAnInference() const {
    return http.method == HttpRequest::Method::kPost ? &lot : nullptr;
  }
};

// Answers with `why`, unless that is only that a model is idle. Then it is loaded, and `again` gets
// the request and `respond`.
template <typename Again>
PendingCall LoadOrRefuse(const absl::Status& why, RoutedRequest request, Respond respond,
                         Again again) {
  if (!IdleModelIn(why)) {
    respond(ErrorResponse(request.errors, why)).IgnoreError();
    return {};
  }
  Api& api = request.api;
  return api.AfterLoading(
      why, absl::InfiniteFuture(),
      [since = MonotonicNow(), request = std::move(request), respond = std::move(respond),
       again = std::move(again)](const absl::Status& loaded) mutable {
        request.waited_for_load += MonotonicNow() - since;
        if (loaded.ok()) return again(std::move(request), std::move(respond));
        respond(ErrorResponse(request.errors, loaded)).IgnoreError();
        return PendingCall();
      });
}

using Answer = absl::StatusOr<HttpResponse>;

struct Route {
  // In a path. It may be followed by /versions/N.
  static constexpr std::string_view kModel = "{model}";
  // Any route without that also works after this prefix and a model's name.
  static constexpr std::string_view kScope = "/models/";

  HttpRequest::Method method;
  std::string_view path;
  PendingCall (*handle)(RoutedRequest, Respond);
  std::string_view summary;
  // Adds the schemas to the route's OpenAPI operation. The signature is empty if no model is named.
  void (*describe)(const Signature&, nlohmann::ordered_json&) = nullptr;
  bool needs_key = true;
};

}  // namespace aotiserve
