// The part of the C library that device code may call. Each function stands beside the host's of the same name.
// On the vector route most end up calling that, and crates/vector/src/c_library.rs lists those that may.
#pragma once

// Each defines `name##f`, which is built into the compiler for every device, or else is in ocml for AMD's GPUs.
#define HIPSHARE_BUILTIN_(name, f) __builtin_##name##f
#define HIPSHARE_ONE_(name, f, T, Result, where) \
  __device__ inline Result name##f(T x) { return HIPSHARE_##where##_(name, f)(x); }
#define HIPSHARE_TWO_(name, f, T, Second, where) \
  __device__ inline T name##f(T x, Second y) { return HIPSHARE_##where##_(name, f)(x, y); }
#define HIPSHARE_THREE_(name, f, T, Third) \
  __device__ inline T name##f(T x, T y, Third z) { return __builtin_##name##f(x, y, z); }

// clang-format off
#ifdef __HIPSHARE_AMD__
#include "../amd/c_library.h"
#else
#define HIPSHARE_OCML_ HIPSHARE_BUILTIN_
#define HIPSHARE_OWN_MATHS_(T, f) \
  HIPSHARE_ONE_(nan, f, const char*, T, BUILTIN) HIPSHARE_TWO_(modf, f, T, T*, BUILTIN) \
  HIPSHARE_TWO_(scalbn, f, T, int, BUILTIN) HIPSHARE_TWO_(scalbln, f, T, long, BUILTIN) \
  HIPSHARE_THREE_(remquo, f, T, int*) \
  __device__ inline void sincos##f(T x, T* sine, T* cosine) { *sine = sin##f(x), *cosine = cos##f(x); } \
  extern "C" { __device__ T j0##f(T), j1##f(T), jn##f(int, T), y0##f(T), y1##f(T), yn##f(int, T); }

extern "C" {
__device__ void* malloc(__SIZE_TYPE__ bytes);
__device__ void free(void* block);
}

// In nanoseconds of CLOCK_MONOTONIC.
extern "C" __device__ int __hipshare_read_clock(int clock, long* time) __asm__("clock_gettime");
__device__ inline long clock() {
  long time[2];
  __hipshare_pause();
  __hipshare_read_clock(1, time);
  return time[0] * 1000000000 + time[1];
}
#endif

#define HIPSHARE_MATHS_(T, f) \
  HIPSHARE_ONE_(ceil, f, T, T, BUILTIN) HIPSHARE_ONE_(fabs, f, T, T, BUILTIN) HIPSHARE_ONE_(floor, f, T, T, BUILTIN) \
  HIPSHARE_ONE_(nearbyint, f, T, T, BUILTIN) HIPSHARE_ONE_(rint, f, T, T, BUILTIN) \
  HIPSHARE_ONE_(round, f, T, T, BUILTIN) HIPSHARE_ONE_(sqrt, f, T, T, BUILTIN) \
  HIPSHARE_ONE_(trunc, f, T, T, BUILTIN) HIPSHARE_TWO_(copysign, f, T, T, BUILTIN) \
  HIPSHARE_TWO_(fmax, f, T, T, BUILTIN) HIPSHARE_TWO_(fmin, f, T, T, BUILTIN) \
  HIPSHARE_TWO_(frexp, f, T, int*, BUILTIN) HIPSHARE_TWO_(ldexp, f, T, int, BUILTIN) HIPSHARE_THREE_(fma, f, T, T) \
  HIPSHARE_ONE_(acos, f, T, T, OCML) HIPSHARE_ONE_(acosh, f, T, T, OCML) HIPSHARE_ONE_(asin, f, T, T, OCML) \
  HIPSHARE_ONE_(asinh, f, T, T, OCML) HIPSHARE_ONE_(atan, f, T, T, OCML) HIPSHARE_ONE_(atanh, f, T, T, OCML) \
  HIPSHARE_ONE_(cbrt, f, T, T, OCML) HIPSHARE_ONE_(cos, f, T, T, OCML) HIPSHARE_ONE_(cosh, f, T, T, OCML) \
  HIPSHARE_ONE_(erf, f, T, T, OCML) HIPSHARE_ONE_(erfc, f, T, T, OCML) HIPSHARE_ONE_(exp, f, T, T, OCML) \
  HIPSHARE_ONE_(exp10, f, T, T, OCML) HIPSHARE_ONE_(exp2, f, T, T, OCML) HIPSHARE_ONE_(expm1, f, T, T, OCML) \
  HIPSHARE_ONE_(lgamma, f, T, T, OCML) HIPSHARE_ONE_(log, f, T, T, OCML) HIPSHARE_ONE_(log10, f, T, T, OCML) \
  HIPSHARE_ONE_(log1p, f, T, T, OCML) HIPSHARE_ONE_(log2, f, T, T, OCML) HIPSHARE_ONE_(logb, f, T, T, OCML) \
  HIPSHARE_ONE_(sin, f, T, T, OCML) HIPSHARE_ONE_(sinh, f, T, T, OCML) HIPSHARE_ONE_(tan, f, T, T, OCML) \
  HIPSHARE_ONE_(tanh, f, T, T, OCML) HIPSHARE_ONE_(tgamma, f, T, T, OCML) HIPSHARE_ONE_(ilogb, f, T, int, OCML) \
  HIPSHARE_TWO_(atan2, f, T, T, OCML) HIPSHARE_TWO_(fdim, f, T, T, OCML) HIPSHARE_TWO_(fmod, f, T, T, OCML) \
  HIPSHARE_TWO_(hypot, f, T, T, OCML) HIPSHARE_TWO_(nextafter, f, T, T, OCML) HIPSHARE_TWO_(pow, f, T, T, OCML) \
  HIPSHARE_TWO_(remainder, f, T, T, OCML) HIPSHARE_OWN_MATHS_(T, f) \
  __device__ inline long lrint##f(T x) { return static_cast<long>(rint##f(x)); } \
  __device__ inline long lround##f(T x) { return static_cast<long>(round##f(x)); } \
  __device__ inline long long llrint##f(T x) { return lrint##f(x); } \
  __device__ inline long long llround##f(T x) { return lround##f(x); } \
  __device__ inline int __isnan##f(T x) { return __builtin_isnan(x); } \
  __device__ inline int __isinf##f(T x) { return __builtin_isinf(x); } \
  __device__ inline int __finite##f(T x) { return __builtin_isfinite(x); } \
  __device__ inline int __signbit##f(T x) { return __builtin_signbit(x); }
// clang-format on
HIPSHARE_MATHS_(double, )
HIPSHARE_MATHS_(float, f)
#undef HIPSHARE_MATHS_
#undef HIPSHARE_OWN_MATHS_
#undef HIPSHARE_ONE_
#undef HIPSHARE_TWO_
#undef HIPSHARE_THREE_

#ifdef __HIPSHARE_AMD__
#include "../amd/overloads.h"
#endif

// The C++ library's other overloads are constexpr, and so serve device code as they are.
__device__ inline float frexp(float x, int* exponent) { return frexpf(x, exponent); }
__device__ inline float modf(float x, float* whole) { return modff(x, whole); }
__device__ inline float remquo(float x, float y, int* quotient) { return remquof(x, y, quotient); }
__device__ inline long labs(long x) { return static_cast<long>(x < 0 ? -static_cast<unsigned long>(x) : x); }
__device__ inline long long llabs(long long x) { return labs(x); }
__device__ inline int abs(int x) { return static_cast<int>(x < 0 ? -static_cast<unsigned>(x) : x); }
__device__ inline long abs(long x) { return labs(x); }
__device__ inline long long abs(long long x) { return labs(x); }

extern "C" {
__device__ int printf(const char* format, ...);
// What `printf` stands for under _FORTIFY_SOURCE.
__device__ int __printf_chk(int level, const char* format, ...);
// What the table of an abstract class points at.
__device__ inline void __cxa_pure_virtual() { __builtin_trap(); }
__device__ inline void __cxa_deleted_virtual() { __builtin_trap(); }
}

__device__ inline void* memcpy(void* target, const void* source, __SIZE_TYPE__ bytes) {
  return __builtin_memcpy(target, source, bytes);
}
__device__ inline void* memset(void* target, int byte, __SIZE_TYPE__ bytes) {
  return __builtin_memset(target, byte, bytes);
}

[[noreturn]] __device__ inline void __assert_fail(const char* expression, const char* file, unsigned line, const char*) {
  __hipshare_assert(file, line, expression);
}
[[noreturn]] __device__ inline __attribute__((always_inline, nodebug)) void abort() { __builtin_trap(); }

// clang calls these for products and quotients of _Complex numbers. A divisor is scaled so that its square fits.
#define HIPSHARE_COMPLEX_(T, letter)                                                    \
  extern "C" __device__ inline _Complex T __mul##letter##c3(T a, T b, T c, T d) {       \
    return __builtin_complex(a * c - b * d, a * d + b * c);                             \
  }                                                                                     \
  extern "C" __device__ inline _Complex T __div##letter##c3(T a, T b, T c, T d) {       \
    const T scale = static_cast<T>(fmax(fabs(c), fabs(d))), x = c / scale, y = d / scale; \
    const T below = c * x + d * y;                                                      \
    return scale == 0 ? __builtin_complex(a / c, b / c)                                 \
                      : __builtin_complex((a * x + b * y) / below, (b * x - a * y) / below); \
  }
HIPSHARE_COMPLEX_(float, s)
HIPSHARE_COMPLEX_(double, d)
#undef HIPSHARE_COMPLEX_
