// The whole of HIP: the host API and, under `hipshare cc`, the kernel language.
#pragma once

#include <assert.h>
#include <stdio.h>
#include <string.h>

#include "hip_runtime_api.h"
#include "library_types.h"

// AMD's headers bring these in, and programs count on them.
#ifdef __cplusplus
#include <algorithm>
#include <array>
#include <climits>
#include <cmath>
#include <cstdint>
#include <cstdlib>
#include <functional>
#include <iosfwd>
#include <limits>
#include <memory>
#include <thread>
#include <tuple>
#include <type_traits>
#include <utility>
#ifdef __HIPCC__
#include <complex>
#endif
#endif

#if defined(__HIPSHARE_CUDA__) && defined(HIPSHARE_NVCC_)
#include "detail/cuda/prelude.h"
#elif defined(HIPSHARE_CLANG_)
#include "detail/vector/prelude.h"
#elif defined(__HIPSHARE_CPU__) && defined(__HIPCC__)
#include "detail/cpu/kernel.h"
#elif !defined(HIPSHARE_NVCC_)
#include "detail/host_qualifiers.h"
#endif

#ifdef __cplusplus
#include "detail/device_library.h"
#endif

#define __hip_assert(condition) assert(condition)
#define HIP_KERNEL_NAME(...) __VA_ARGS__
#define HIP_SYMBOL(variable) variable
#define HIP_DYNAMIC_SHARED(type, variable) extern __shared__ type variable[];
#define HIP_DYNAMIC_SHARED_ATTRIBUTE

// In two steps, so that one macro may stand for several arguments.
#define hipLaunchKernelGGL(kernel, ...) hipLaunchKernelGGLInternal((kernel), __VA_ARGS__)
#define hipLaunchKernelGGLInternal(kernel, grid, block, shared_bytes, stream, ...) \
  do {                                                                             \
    kernel<<<(grid), (block), (shared_bytes), (stream)>>>(__VA_ARGS__);            \
  } while (0)

#define hipThreadIdx_x (::threadIdx.x)
#define hipThreadIdx_y (::threadIdx.y)
#define hipThreadIdx_z (::threadIdx.z)
#define hipBlockIdx_x (::blockIdx.x)
#define hipBlockIdx_y (::blockIdx.y)
#define hipBlockIdx_z (::blockIdx.z)
#define hipBlockDim_x (::blockDim.x)
#define hipBlockDim_y (::blockDim.y)
#define hipBlockDim_z (::blockDim.z)
#define hipGridDim_x (::gridDim.x)
#define hipGridDim_y (::gridDim.y)
#define hipGridDim_z (::gridDim.z)
