// Reads from a package's source whether a value that is computed from the whole batch can reach a
// row. A probe sees that only if its inputs trigger it, as `(x == -999).any()` seldom is.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>

namespace aotiserve {

struct RowsInSource {
  std::map<std::string, size_t> axes;  // Of each input that has rows, by its name: "arg0_1".
  int64_t static_size = 0;             // Their number, if that is compiled in.
};

// True if a tensor without the rows is computed from one with them, and then decides a branch or
// goes into a tensor with the rows. `kernels` is the source of the CPU's kernels.
bool WholeBatchFlowsIntoRows(std::string_view wrapper, std::string_view kernels,
                             const RowsInSource& rows);

}  // namespace aotiserve
