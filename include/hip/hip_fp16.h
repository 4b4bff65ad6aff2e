// Half precision: __half, the pair __half2, and their functions.
#pragma once

#include "hip_vector_types.h"

#ifdef HIPSHARE_NVCC_

#include "detail/cuda/half.h"

#elif defined(__cplusplus)

#include "detail/library/narrow_rounding.h"

#define HIPSHARE_ONE_ __half
#define HIPSHARE_PAIR_ __half2
#define HIPSHARE_RAW_ __half_raw
#define HIPSHARE_RAW_PAIR_ __half2_raw
#define HIPSHARE_NAME_(before, after) before##half##after
#define HIPSHARE_FORMAT_ __hipshare::narrow<10>
#define HIPSHARE_NATIVE_ _Float16
#define HIPSHARE_NATIVE_PAIR_ _Float16_2
#ifdef __HIP_NO_HALF_CONVERSIONS__
#define HIPSHARE_CONVERTS_ explicit
#else
#define HIPSHARE_CONVERTS_
#endif
#ifdef __HIP_NO_HALF_OPERATORS__
#define HIPSHARE_HAS_OPERATORS_ 0
#else
#define HIPSHARE_HAS_OPERATORS_ 1
#endif
#define HIPSHARE_IF_EXTRA_
#define HIPSHARE_MORE_OF_PAIR_
#include "detail/library/narrow_float.h"

typedef __half half;
typedef __half2 half2;

HIPSHARE_ANYWHERE_ __half2 __half2half2(__half x) { return {x, x}; }

// One instruction each. They win over the templates, which go element by element.
#ifdef HIPSHARE_AMD_GPU_
HIPSHARE_ANYWHERE_ __half2 __hadd2(__half2 a, __half2 b) { return a.data + b.data; }
HIPSHARE_ANYWHERE_ __half2 __hsub2(__half2 a, __half2 b) { return a.data - b.data; }
HIPSHARE_ANYWHERE_ __half2 __hmul2(__half2 a, __half2 b) { return a.data * b.data; }
HIPSHARE_ANYWHERE_ __half2 __hfma2(__half2 a, __half2 b, __half2 c) {
  return __builtin_elementwise_fma(a.data, b.data, c.data);
}
#endif

// Loads with advice for a GPU's caches. The brackets keep a program's macros of these names away.
#define HIPSHARE_LOAD_(name)                                                 \
  HIPSHARE_DEVICE_ __half(name)(const __half* address) { return *address; }  \
  HIPSHARE_DEVICE_ __half2(name)(const __half2* address) { return *address; }
HIPSHARE_LOAD_(__ldca)
HIPSHARE_LOAD_(__ldcg)
HIPSHARE_LOAD_(__ldcs)
#undef HIPSHARE_LOAD_

#endif

#ifdef __cplusplus
HIPSHARE_DEVICE_ float amd_mixed_dot(__half2 a, __half2 b, float sum, bool clamps) {
  const float all = __low2float(a) * __low2float(b) + __high2float(a) * __high2float(b) + sum;
  return !clamps ? all : all > 1 ? 1 : all > 0 ? all : 0;
}
// Unlike the saturating functions, it lets a NaN through.
HIPSHARE_DEVICE_ __half __clamp_01(__half x) {
  return __half2float(x) < 0 ? __float2half(0) : __half2float(x) > 1 ? __float2half(1) : x;
}
// What __builtin_amdgcn_fdot2 stands for, on the other back ends.
HIPSHARE_DEVICE_ float __hipshare_fdot2(__half2 a, __half2 b, float sum, bool clamps) {
  return amd_mixed_dot(a, b, sum, clamps);
}
#endif

#define HIPRT_INF_FP16 __ushort_as_half(0x7c00)
#define HIPRT_NAN_FP16 __ushort_as_half(0x7fff)
#define HIPRT_MAX_NORMAL_FP16 __ushort_as_half(0x7bff)
#define HIPRT_MIN_DENORM_FP16 __ushort_as_half(0x0001)
#define HIPRT_NEG_ZERO_FP16 __ushort_as_half(0x8000)
#define HIPRT_ZERO_FP16 __ushort_as_half(0x0000)
#define HIPRT_ONE_FP16 __ushort_as_half(0x3c00)
