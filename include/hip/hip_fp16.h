// Half precision: __half, the pair __half2, and their functions.
#pragma once

#include "hip_vector_types.h"

#ifdef __CUDACC__

#include <cuda_fp16.h>

__device__ inline __half unsafeAtomicAdd(__half* address, __half value) { return atomicAdd(address, value); }
__device__ inline __half2 unsafeAtomicAdd(__half2* address, __half2 value) {
  return atomicAdd(address, value);
}
__device__ inline __half2 __hisinf2(__half2 a) {
  return __floats2half2_rn(__hisinf(a.x) != 0, __hisinf(a.y) != 0);
}

#elif defined(__cplusplus)

#include "detail/library/narrow_rounding.h"

#define HIPSHARE_ONE_ __half
#define HIPSHARE_PAIR_ __half2
#define HIPSHARE_RAW_ __half_raw
#define HIPSHARE_RAW_PAIR_ __half2_raw
#define HIPSHARE_NAME_(before, after) before##half##after
#define HIPSHARE_FORMAT_ __hipshare::narrow<10>
#include "detail/library/narrow_float.h"

typedef __half half;
typedef __half2 half2;

HIPSHARE_ANYWHERE_ __half2 __half2half2(__half x) { return {x, x}; }

#endif

#define HIPRT_INF_FP16 __ushort_as_half(0x7c00)
#define HIPRT_NAN_FP16 __ushort_as_half(0x7fff)
#define HIPRT_MAX_NORMAL_FP16 __ushort_as_half(0x7bff)
#define HIPRT_MIN_DENORM_FP16 __ushort_as_half(0x0001)
#define HIPRT_NEG_ZERO_FP16 __ushort_as_half(0x8000)
#define HIPRT_ZERO_FP16 __ushort_as_half(0x0000)
#define HIPRT_ONE_FP16 __ushort_as_half(0x3c00)
