// Arithmetic and conversions with a named rounding mode, for the cpu back end: _rn to the nearest,
// _rz toward zero, _ru up and _rd down.
#pragma once

#include <fenv.h>
#include <math.h>

#include "bits.h"

#ifdef __HIPSHARE_VECTOR__
extern "C" __device__ int fegetround(), fesetround(int);
#endif

// Calls `X(suffix, mode, ...)` for each rounding mode.
#define HIPSHARE_ROUNDINGS_(X, ...)  \
  X(_rn, FE_TONEAREST, __VA_ARGS__)  \
  X(_rz, FE_TOWARDZERO, __VA_ARGS__) \
  X(_ru, FE_UPWARD, __VA_ARGS__)     \
  X(_rd, FE_DOWNWARD, __VA_ARGS__)

HIPSHARE_BEGIN_ANYWHERE_

namespace __hipshare {

// Sets the processor's rounding mode while it lives. Operands and results go through `pin`, or the
// compiler would fold the operation, or move it out of that time.
template <int mode>
class rounding {
 public:
  rounding() : before(fegetround()) { fesetround(mode); }
  ~rounding() { fesetround(before); }
  template <class T>
  T pin(T value) const {
    volatile T pinned = value;
    return pinned;
  }

 private:
  int before;
};

// The nearest is the mode already. All that is left is to keep a product and a sum from being fused.
template <>
class rounding<FE_TONEAREST> {
 public:
  template <class T>
  T pin(T value) const {
#if defined(__FMA__) || defined(__FP_FAST_FMA) || defined(__HIPSHARE_VECTOR__)
    volatile
#endif
        T pinned = value;
    return pinned;
  }
};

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

#define HIPSHARE_ROUNDED_(suffix, mode, T, name, parameters, formula) \
  inline T name##suffix parameters {                                  \
    const __hipshare::rounding<mode> r{};                             \
    return r.pin(formula);                                            \
  }
#define HIPSHARE_ARITHMETIC_(T, prefix, fused)                                            \
  HIPSHARE_ROUNDINGS_(HIPSHARE_ROUNDED_, T, prefix##add, (T x, T y), r.pin(x) + r.pin(y)) \
  HIPSHARE_ROUNDINGS_(HIPSHARE_ROUNDED_, T, prefix##sub, (T x, T y), r.pin(x) - r.pin(y)) \
  HIPSHARE_ROUNDINGS_(HIPSHARE_ROUNDED_, T, prefix##mul, (T x, T y), r.pin(x) * y)        \
  HIPSHARE_ROUNDINGS_(HIPSHARE_ROUNDED_, T, prefix##div, (T x, T y), r.pin(x) / y)        \
  HIPSHARE_ROUNDINGS_(HIPSHARE_ROUNDED_, T, prefix##rcp, (T x), 1 / r.pin(x))             \
  HIPSHARE_ROUNDINGS_(HIPSHARE_ROUNDED_, T, prefix##sqrt, (T x), sqrt(r.pin(x)))          \
  HIPSHARE_ROUNDINGS_(HIPSHARE_ROUNDED_, T, fused, (T x, T y, T z), fma(r.pin(x), y, z))
HIPSHARE_ARITHMETIC_(float, __f, __fmaf)
HIPSHARE_ARITHMETIC_(double, __d, __fma)
#undef HIPSHARE_ARITHMETIC_

// `Exact` holds every value of `From`, and converts in one step, which with g++ unsigned long long may not.
#ifdef __HIPSHARE_VECTOR__
#define HIPSHARE_EXACT_ unsigned long long
#else
#define HIPSHARE_EXACT_ long double
#endif
#define HIPSHARE_TO_FLOATING_(name, From, Exact, To) \
  HIPSHARE_ROUNDINGS_(HIPSHARE_ROUNDED_, To, name, (From x), static_cast<To>(r.pin<Exact>(x)))
HIPSHARE_TO_FLOATING_(__double2float, double, double, float)
HIPSHARE_TO_FLOATING_(__int2float, int, int, float)
HIPSHARE_TO_FLOATING_(__uint2float, unsigned, long long, float)
HIPSHARE_TO_FLOATING_(__ll2float, long long, long long, float)
HIPSHARE_TO_FLOATING_(__ull2float, unsigned long long, HIPSHARE_EXACT_, float)
HIPSHARE_TO_FLOATING_(__ll2double, long long, long long, double)
HIPSHARE_TO_FLOATING_(__ull2double, unsigned long long, HIPSHARE_EXACT_, double)
#undef HIPSHARE_TO_FLOATING_
#undef HIPSHARE_EXACT_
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
