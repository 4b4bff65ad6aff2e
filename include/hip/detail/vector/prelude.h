// What clang reads before every source file on the vector route and for the amd back end, in both of its passes.
// Like hipcc's, it has the qualifiers and the C library. The rest waits for the source's own #include.
#pragma once

#define __host__ __attribute__((host))
#define __device__ __attribute__((device))
#define __global__ __attribute__((global))
#define __shared__ __attribute__((shared))
#define __constant__ __attribute__((constant))
#define __managed__ __attribute__((managed))
#define __forceinline__ inline __attribute__((always_inline))
#define __align__(bytes) __attribute__((aligned(bytes)))
#ifdef __HIPSHARE_AMD__
// As in HIP, the second bound is the least number of wavefronts for each execution unit.
#define __launch_bounds__(...) HIPSHARE_BOUNDS_(__VA_ARGS__, 0, )
#define HIPSHARE_BOUNDS_(threads, waves, ...) \
  __attribute__((amdgpu_flat_work_group_size(1, threads), amdgpu_waves_per_eu(waves)))
#else
#define __launch_bounds__(...) HIPSHARE_BOUNDS_(__VA_ARGS__, )
#define HIPSHARE_BOUNDS_(threads, ...) __attribute__((amdgpu_flat_work_group_size(1, threads)))
#endif

// rocThrust undefines the qualifiers unless it sees the guard of the header in which AMD has them.
#define HIP_INCLUDE_HIP_AMD_DETAIL_HOST_DEFINES_H

#ifdef __HIPSHARE_AMD__
#include "../amd/primitives.h"
#else
#include "primitives.h"
#endif

// Before the standard headers, so that their `using` declarations take these in too.
#include "c_library.h"

#include <stdint.h>
#include <stdlib.h>

#include <cmath>
#include <new>

// The host pass is given what records the back end in its object.
#if defined(__HIPSHARE_RECORD__) && !defined(__HIP_DEVICE_COMPILE__)
__HIPSHARE_RECORD__
#endif
