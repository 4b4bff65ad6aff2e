// Arithmetic and conversions with a named rounding mode, for the cpu and amd back ends: _rn to the nearest,
// _rz toward zero, _ru up and _rd down.
#pragma once

#include <fenv.h>
#include <math.h>

#include "bits.h"

// Calls `X(suffix, mode, ...)` for each rounding mode.
#define HIPSHARE_ROUNDINGS_(X, ...)  \
  X(_rn, FE_TONEAREST, __VA_ARGS__)  \
  X(_rz, FE_TOWARDZERO, __VA_ARGS__) \
  X(_ru, FE_UPWARD, __VA_ARGS__)     \
  X(_rd, FE_DOWNWARD, __VA_ARGS__)

namespace __hipshare {

enum class operation { add, sub, mul, div, sqrt, fma, from_double, from_signed, from_unsigned };

// A double holds any float as it is.
struct operands {
  double x, y, z;
  long long whole;
};

}  // namespace __hipshare

HIPSHARE_BEGIN_ANYWHERE_

namespace __hipshare {

// Keeps the compiler from folding or moving the operation that takes or gives the value.
template <class T>
inline T pin(T value) {
#ifdef HIPSHARE_AMD_GPU_
  __asm__("" : "+v"(value));
  return value;
#else
  volatile T pinned = value;
  return pinned;
#endif
}

// Keeps a product and a sum from being fused, where they could be.
template <class T>
inline T apart(T value) {
#if defined(__FMA__) || defined(__FP_FAST_FMA) || defined(HIPSHARE_CLANG_)
  value = pin(value);
#endif
  return value;
}

template <class T>
inline T operate(operation what, operands given) {
#if defined(HIPSHARE_CLANG_) && defined(__HIP_DEVICE_COMPILE__)
  using exact = unsigned long long;
#else
  using exact = long double;  // The host converts unsigned long long in two steps.
#endif
  const T x = static_cast<T>(given.x), y = static_cast<T>(given.y), z = static_cast<T>(given.z);
  switch (what) {
    case operation::add: return apart(x) + apart(y);
    case operation::sub: return apart(x) - apart(y);
    case operation::mul: return x * y;
    case operation::div: return x / y;
    case operation::sqrt: return sqrt(x);
    case operation::fma: return fma(x, y, z);
    case operation::from_double: return x;
    case operation::from_signed: return static_cast<T>(given.whole);
    default: return static_cast<T>(pin<exact>(static_cast<unsigned long long>(given.whole)));
  }
}

}  // namespace __hipshare

HIPSHARE_END_ANYWHERE_

// The rounding mode belongs to the host's thread, which the lanes of a warp share. So on the vector route kernels
// call the host's copy of this, in which no other lane gets a turn.
#ifdef HIPSHARE_AMD_GPU_
#include "../amd/rounding.h"
#elif defined(__HIPSHARE_VECTOR__) && defined(__HIP_DEVICE_COMPILE__)
extern "C" __host__ __device__ double __hipshare_directed(int, bool, __hipshare::operation, double, double, double, long long);
#else
#ifdef __HIPSHARE_VECTOR__
#define HIPSHARE_FOR_KERNELS_ __host__ __device__ __attribute__((used))
#else
#define HIPSHARE_FOR_KERNELS_
#endif
extern "C" HIPSHARE_FOR_KERNELS_ inline double __hipshare_directed(int mode, bool is_float, __hipshare::operation what,
                                                                   double x, double y, double z, long long whole) {
  using namespace __hipshare;
  const int before = fegetround();
  fesetround(mode);
  const operands given{pin(x), pin(y), pin(z), pin(whole)};
  const double result = is_float ? pin(operate<float>(what, given)) : pin(operate<double>(what, given));
  fesetround(before);
  return result;
}
#undef HIPSHARE_FOR_KERNELS_
#endif

HIPSHARE_BEGIN_ANYWHERE_

namespace __hipshare {

template <class T, int mode, operation what>
inline T rounded(double x, double y = 0, double z = 0, long long whole = 0) {
  if (mode == FE_TONEAREST) return apart(operate<T>(what, {x, y, z, whole}));
#ifdef HIPSHARE_AMD_GPU_
  return directed<T, mode, what>({x, y, z, whole});
#else
  return static_cast<T>(__hipshare_directed(mode, sizeof(T) == sizeof(float), what, x, y, z, whole));
#endif
}

// Rounds to an integer as a GPU does: what is out of range gives the nearest limit, and a NaN gives 0.
template <class Integer, int mode, class T>
inline Integer to_integer(T x) {
  constexpr bool is_signed = Integer(-1) < 1;
  constexpr Integer largest = static_cast<Integer>(~0ull >> (64 - 8 * sizeof(Integer) + is_signed));
  constexpr Integer smallest = static_cast<Integer>(~largest);
  const T whole = mode == FE_TONEAREST  ? rint(x)
                  : mode == FE_UPWARD   ? ceil(x)
                  : mode == FE_DOWNWARD ? floor(x)
                                        : x;
  if (whole >= static_cast<T>(largest)) return largest;
  if (whole <= static_cast<T>(smallest)) return smallest;
  return whole == whole ? static_cast<Integer>(whole) : 0;
}

}  // namespace __hipshare

// HIP has most of these only on request, so as templates they yield to a program's own.
#define HIPSHARE_ROUNDED_(suffix, mode, T, name, parameters, what, ...) \
  template <class = void>                                                \
  inline T name##suffix parameters { return __hipshare::rounded<T, mode, __hipshare::operation::what>(__VA_ARGS__); }
#define HIPSHARE_ARITHMETIC_(T, prefix, fused)                                  \
  HIPSHARE_ROUNDINGS_(HIPSHARE_ROUNDED_, T, prefix##add, (T x, T y), add, x, y) \
  HIPSHARE_ROUNDINGS_(HIPSHARE_ROUNDED_, T, prefix##sub, (T x, T y), sub, x, y) \
  HIPSHARE_ROUNDINGS_(HIPSHARE_ROUNDED_, T, prefix##mul, (T x, T y), mul, x, y) \
  HIPSHARE_ROUNDINGS_(HIPSHARE_ROUNDED_, T, prefix##div, (T x, T y), div, x, y) \
  HIPSHARE_ROUNDINGS_(HIPSHARE_ROUNDED_, T, prefix##rcp, (T x), div, 1, x)      \
  HIPSHARE_ROUNDINGS_(HIPSHARE_ROUNDED_, T, prefix##sqrt, (T x), sqrt, x)       \
  HIPSHARE_ROUNDINGS_(HIPSHARE_ROUNDED_, T, fused, (T x, T y, T z), fma, x, y, z)
HIPSHARE_ARITHMETIC_(float, __f, __fmaf)
HIPSHARE_ARITHMETIC_(double, __d, __fma)
#undef HIPSHARE_ARITHMETIC_

HIPSHARE_ROUNDINGS_(HIPSHARE_ROUNDED_, float, __double2float, (double x), from_double, x)
#define HIPSHARE_TO_FLOATING_(name, From, what, To) \
  HIPSHARE_ROUNDINGS_(HIPSHARE_ROUNDED_, To, name, (From x), what, 0, 0, 0, static_cast<long long>(x))
HIPSHARE_TO_FLOATING_(__int2float, int, from_signed, float)
HIPSHARE_TO_FLOATING_(__uint2float, unsigned, from_signed, float)
HIPSHARE_TO_FLOATING_(__ll2float, long long, from_signed, float)
HIPSHARE_TO_FLOATING_(__ull2float, unsigned long long, from_unsigned, float)
HIPSHARE_TO_FLOATING_(__ll2double, long long, from_signed, double)
HIPSHARE_TO_FLOATING_(__ull2double, unsigned long long, from_unsigned, double)
#undef HIPSHARE_TO_FLOATING_
#undef HIPSHARE_ROUNDED_

inline double __int2double_rn(int x) { return x; }
inline double __uint2double_rn(unsigned x) { return x; }

#define HIPSHARE_TO_INTEGER_(suffix, mode, From)                                                        \
  inline int __##From##2int##suffix(From x) { return __hipshare::to_integer<int, mode>(x); }            \
  inline unsigned __##From##2uint##suffix(From x) { return __hipshare::to_integer<unsigned, mode>(x); } \
  inline long long __##From##2ll##suffix(From x) { return __hipshare::to_integer<long long, mode>(x); } \
  inline unsigned long long __##From##2ull##suffix(From x) {                                            \
    return __hipshare::to_integer<unsigned long long, mode>(x);                                         \
  }
HIPSHARE_ROUNDINGS_(HIPSHARE_TO_INTEGER_, float)
HIPSHARE_ROUNDINGS_(HIPSHARE_TO_INTEGER_, double)
#undef HIPSHARE_TO_INTEGER_

HIPSHARE_END_ANYWHERE_
