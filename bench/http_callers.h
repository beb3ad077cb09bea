// HTTP/1.1 callers in a closed loop. Each has a connection of its own, and all share one thread.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>

namespace aotiserve {

struct HttpReply {
  int status = 0;  // 0 if the connection failed.
  std::string_view json;
  std::string_view binary;  // What follows Inference-Header-Content-Length.
};

struct HttpCall {
  std::string_view request;  // With its header. It must outlast the call.
  std::function<void(const HttpReply&)> done;
};

// The bytes of a POST. If there is binary data, the header says where the JSON ends.
std::string HttpPost(const std::string& target, const std::string& json, const std::string& binary);

// Each caller makes the calls that `next` gives, until there is none or its connection fails.
// Returns when all have stopped. Throws if it cannot connect to `address`, which is HOST:PORT.
void RunHttpCallers(const std::string& address, int callers,
                    const std::function<std::optional<HttpCall>()>& next);

}  // namespace aotiserve
