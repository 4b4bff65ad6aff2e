// Arithmetic that rounds up, down or toward zero, on an AMD GPU. A part of library/host_rounding.h.
//
// ocml has sums and products. The rest is rounded to the nearest, and then moved if it lies on the wrong side.
#pragma once

namespace __hipshare {

// `error` has the sign of the exact result less `nearest`.
template <int mode, class T>
__device__ inline T moved(T nearest, double error) {
  const bool is_up = mode == FE_UPWARD || (mode == FE_TOWARDZERO && __builtin_signbit(nearest));
  if (!(is_up ? error > 0 : error < 0)) return nearest;
  return nextafter(nearest, T(is_up ? INFINITY : -INFINITY));
}

// Operands are scaled to near 1, so that a remainder cannot underflow.
template <class T>
__device__ inline double error_of_quotient(T x, T y, T quotient) {
  if (!__builtin_isfinite(x) || !__builtin_isfinite(y) || y == 0) return 0;
  int above, below;
  const double top = frexp(double(x), &above), bottom = frexp(double(y), &below);
  return fma(-ldexp(double(quotient), below - above), bottom, top) * bottom;
}

template <class T>
__device__ inline double error_of_root(T x, T root) {
  int exponent;
  frexp(double(x), &exponent);
  const double scaled = ldexp(double(root), -(exponent / 2));
  return fma(-scaled, scaled, ldexp(double(x), -(exponent / 2 * 2)));
}

// Rounding may carry a number past its type's limit.
template <class Integer, class T>
__device__ inline double error_of_conversion(Integer exact, T nearest) {
  if (nearest >= T(Integer(-1) < 1 ? 0x1p63 : 0x1p64)) return -1;
  return (exact > Integer(nearest)) - (exact < Integer(nearest));
}

#define HIPSHARE_DIRECTED_(name, f, ...)                                  \
  (mode == FE_UPWARD     ? HIPSHARE_OCML_(name##_rtp, f)(__VA_ARGS__)     \
   : mode == FE_DOWNWARD ? HIPSHARE_OCML_(name##_rtn, f)(__VA_ARGS__)     \
                         : HIPSHARE_OCML_(name##_rtz, f)(__VA_ARGS__))
#define HIPSHARE_IN_OCML_(name, ...)                                                           \
  if constexpr (what == operation::name && sizeof(T) == 4) return HIPSHARE_DIRECTED_(name, f, __VA_ARGS__); \
  if constexpr (what == operation::name && sizeof(T) == 8) return HIPSHARE_DIRECTED_(name, , __VA_ARGS__);

template <class T, int mode, operation what>
__device__ inline T directed(operands given) {
  const T x = static_cast<T>(given.x), y = static_cast<T>(given.y), z = static_cast<T>(given.z);
  HIPSHARE_IN_OCML_(add, x, y)
  HIPSHARE_IN_OCML_(sub, x, y)
  HIPSHARE_IN_OCML_(mul, x, y)
  HIPSHARE_IN_OCML_(fma, x, y, z)
  const T nearest = operate<T>(what, given);
  switch (what) {
    case operation::div: return moved<mode>(nearest, error_of_quotient(x, y, nearest));
    case operation::sqrt: return moved<mode>(nearest, error_of_root(x, nearest));
    case operation::from_double: return moved<mode>(nearest, given.x - nearest);
    case operation::from_signed: return moved<mode>(nearest, error_of_conversion(given.whole, nearest));
    default: return moved<mode>(nearest, error_of_conversion(static_cast<unsigned long long>(given.whole), nearest));
  }
}

#undef HIPSHARE_DIRECTED_
#undef HIPSHARE_IN_OCML_

}  // namespace __hipshare
