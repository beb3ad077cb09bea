// Each takes any bytes through some of our parsers, and aborts if what comes out breaks a promise.
// `make fuzz` searches for such bytes, and a unit test replays corpus/.
#pragma once

#include <string_view>

namespace aotiserve::fuzz {

// Each says whether its input got through to the end.

// A request of either inference RPC.
bool Request(std::string_view bytes);
// What a client sends over HTTP/2, after its preface.
bool Frames(std::string_view bytes);
// An HTTP request, or only its body.
bool Http(std::string_view bytes);
// A wrapper's source, a helper's metadata, an exported program and a manifest, between "\n---\n".
bool Package(std::string_view text);
// A manifest, whose models have two inputs.
bool Manifest(std::string_view text);

}  // namespace aotiserve::fuzz
