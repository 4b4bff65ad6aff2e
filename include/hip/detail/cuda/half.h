// CUDA's half types, with what HIP's have more.
#pragma once

#if defined(__HIP_NO_HALF_OPERATORS__) && !defined(__CUDA_NO_HALF_OPERATORS__)
#define __CUDA_NO_HALF_OPERATORS__
#define __CUDA_NO_HALF2_OPERATORS__
#endif
#if defined(__HIP_NO_HALF_CONVERSIONS__) && !defined(__CUDA_NO_HALF_CONVERSIONS__)
#define __CUDA_NO_HALF_CONVERSIONS__
#endif

#include <initializer_list>
#include <type_traits>

// HIP makes a __half2 of one number. CUDA's class takes no new constructor, but it has one from its plain form, so
// that is ours. CUDA's header first mentions the name to define it, and the macro gives that definition another.
#ifndef __CUDA_FP16_H__
struct alignas(4) __half2_raw {
  unsigned short x, y;
  __half2_raw() = default;
  __host__ __device__ constexpr __half2_raw(std::initializer_list<unsigned short> bits)
      : x(bits.size() > 0 ? bits.begin()[0] : 0), y(bits.size() > 1 ? bits.begin()[1] : 0) {}
  template <class T, class = typename std::enable_if<std::is_arithmetic<T>::value>::type>
  __host__ __device__ __half2_raw(T both);
};
#ifdef __CUDACC_RTC__
// NVRTC has no pop_macro, so it is given a copy in which the definition has that name.
#include <cuda_fp16.h>
#else
#pragma push_macro("__half2_raw")
#define __half2_raw __cuda_half2_raw _Pragma("pop_macro(\"__half2_raw\")")
#include "ported_hide.h"
#include <cuda_fp16.h>
#include "ported_show.h"
#endif

template <class T, class>
__host__ __device__ __half2_raw::__half2_raw(T both) {
  x = y = __half_raw(sizeof(T) > 4 ? __double2half(double(both)) : __float2half(float(both))).x;
}

#ifndef __CUDA_NO_HALF2_OPERATORS__
#define HIPSHARE_WITH_NUMBER_(op)                                                          \
  template <class T, class = typename std::enable_if<std::is_arithmetic<T>::value>::type>  \
  __host__ __device__ inline __half2 operator op(const __half2& a, T b) {                  \
    return a op __half2(b);                                                                \
  }                                                                                        \
  template <class T, class = typename std::enable_if<std::is_arithmetic<T>::value>::type>  \
  __host__ __device__ inline __half2 operator op(T a, const __half2& b) {                  \
    return __half2(a) op b;                                                                \
  }                                                                                        \
  template <class T, class = typename std::enable_if<std::is_arithmetic<T>::value>::type>  \
  __host__ __device__ inline __half2& operator op##=(__half2& a, T b) {                    \
    return a = a op b;                                                                     \
  }
HIPSHARE_WITH_NUMBER_(+)
HIPSHARE_WITH_NUMBER_(-)
HIPSHARE_WITH_NUMBER_(*)
HIPSHARE_WITH_NUMBER_(/)
#undef HIPSHARE_WITH_NUMBER_
#endif
#endif

__device__ inline __half unsafeAtomicAdd(__half* address, __half value) { return atomicAdd(address, value); }
__device__ inline __half2 unsafeAtomicAdd(__half2* address, __half2 value) { return atomicAdd(address, value); }
__device__ inline __half2 __hisinf2(__half2 a) { return __floats2half2_rn(__hisinf(a.x) != 0, __hisinf(a.y) != 0); }
