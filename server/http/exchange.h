// Answers one HTTP request that has no body, and closes its connection. No thread waits meanwhile.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>

#include "server/net/socket.h"

namespace aotiserve {

struct Page {
  int status = 200;
  std::string content_type;
  std::string body;
};

// `make` takes the request's path. A connection that is still open after `time_limit` is closed.
void ServeOnePage(EventLoop& loop, std::shared_ptr<Socket> socket, absl::Duration time_limit,
                  std::function<Page(std::string_view)> make);

}  // namespace aotiserve
