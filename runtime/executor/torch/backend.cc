#include "runtime/executor/torch/backend.h"

namespace aotiserve {

#ifdef AOTISERVE_CUDA
const Backend kAotiserveBackend = {LoadOnCpu, LoadOnCuda};
#else
const Backend kAotiserveBackend = {LoadOnCpu};
#endif

}  // namespace aotiserve
