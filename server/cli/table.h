// Prints rows of text in columns.
#pragma once

#include <string>
#include <vector>

namespace aotiserve {

using Table = std::vector<std::vector<std::string>>;

// The first row is the heading. Nothing if there is no other.
std::string Align(const Table& table);

}  // namespace aotiserve
