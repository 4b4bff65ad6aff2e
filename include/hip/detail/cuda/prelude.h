// What nvcc reads before every source file, just after its own cuda_runtime.h.
#pragma once

#include "hooks.h"

// nvcc also passes this file on when it compiles plain C or C++.
#ifdef __CUDACC__
#include "faults.h"
#include "registers.h"
#include "warp.h"
#endif
