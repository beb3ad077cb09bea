// The log, on stderr.
#pragma once

namespace aotiserve {

// Libraries' lines are throttled: gRPC writes one for each failed handshake. Call it once.
void StartLog();

}  // namespace aotiserve
