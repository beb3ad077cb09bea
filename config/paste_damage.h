// Finds what copying from a web page, a chat or an editor leaves in a manifest: no-break spaces,
// tabs and Markdown fences. They are hard to see, and YAML's errors point elsewhere.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace aotiserve {

// `problems` are those of the manifest `text`. Gives them with the first line of each kind of
// damage in place of those that it causes. Damage that does no harm, as in a comment, is not
// mentioned.
std::vector<std::string> BlamePasteDamage(const std::string& text,
                                          const std::filesystem::path& file,
                                          const std::vector<std::string>& problems);

}  // namespace aotiserve
