#include "runtime/executor/torch/backend.h"

namespace aotiserve {

#ifdef AOTISERVE_CUDA
extern "C" const Backend kAotiserveBackend = {LoadOnCpu, LoadOnCuda};
#else
extern "C" const Backend kAotiserveBackend = {LoadOnCpu};
#endif

}  // namespace aotiserve
