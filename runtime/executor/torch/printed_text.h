// A compiled model reports each failure on std::cerr, in many lines, so that a client could flood
// the log. Before torch 2.13, only those lines give the cause.
#pragma once

#include <string>

namespace aotiserve {

// Collects what this thread writes to std::cerr during its life. What nobody takes is then printed.
class PrintedText {
 public:
  PrintedText();
  PrintedText(const PrintedText&) = delete;
  PrintedText& operator=(const PrintedText&) = delete;
  ~PrintedText();

  std::string Take();

 private:
  std::string text_;
};

}  // namespace aotiserve
