// What some probes have shown, in words for the model's owner.
#pragma once

#include <string>

namespace aotiserve {

struct Finding {
  bool passed = false;
  std::string reason;  // What was tried, or what is wrong.
  std::string remedy;  // Sentences, with any lines to paste. Empty if there is none.
};

}  // namespace aotiserve
