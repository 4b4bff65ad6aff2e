// HIP's maths functions that the C library lacks, for the cpu and amd back ends.
//
// Those with ordinary names are templates, so that the program's own function of that name, or a newer
// C library's, takes precedence. Each is worked out in a wider type and rounded once, unless an AMD GPU has it in ocml.
#pragma once

#include <math.h>
#include <stdlib.h>

#include "function_kinds.h"

HIPSHARE_BEGIN_ANYWHERE_

namespace __hipshare {

constexpr long double pi = 3.14159265358979323846264338327950288L;
constexpr long double root_of_two = 1.41421356237309504880168872420969808L;
constexpr long double root_of_pi = 1.77245385090551602729816748334114518L;

template <class T>
struct wider {
  typedef long double type;
};
template <>
struct wider<float> {
  typedef double type;
};

// The argument is reduced exactly, to a quarter turn at most, so that whole numbers give exact zeros.
template <class T>
inline T sin_pi(T x) {
  const T turn = remainder(x, T(2));
  const T near = fabs(turn) > T(0.5) ? copysign(T(1), turn) - turn : turn;
  return near == 0 ? copysign(T(0), x) : sin(near * T(pi));
}

template <class T>
inline T cos_pi(T x) {
  return sin((T(0.5) - fabs(remainder(x, T(2)))) * T(pi));
}

// Solves erf(x) = y, for |y| up to a half, by Newton's method.
template <class T>
inline T small_inverse_erf(T y) {
  T x = y * T(root_of_pi / 2);
  for (int step = 0; step < 5 && y != 0; ++step) x -= (erf(x) - y) * exp(x * x) * T(root_of_pi / 2);
  return x;
}

template <class T>
inline T inverse_erfc(T y) {
  if (!(y >= 0 && y <= 2)) return T(NAN);
  if (y > T(1.5)) return -inverse_erfc(2 - y);
  if (y >= T(0.5)) return small_inverse_erf(1 - y);
  if (y == 0) return T(INFINITY);
  // Newton's method on the logarithm, which is concave, from a start above the root.
  T x = sqrt(-log(y));
  for (int step = 0; step < 6; ++step) {
    const T tail = erfc(x);
    x += log(tail / y) * tail * exp(x * x) * T(root_of_pi / 2);
  }
  return x;
}

template <class T>
inline T inverse_erf(T y) {
  return fabs(y) <= T(0.5) ? small_inverse_erf(y) : copysign(inverse_erfc(1 - fabs(y)), y);
}

template <class T>
inline T scaled_erfc(T x) {
  // What rounding takes from the square would be magnified by the exponential.
  const T square = x * x, lost = fabs(x) < 30 ? fma(x, x, -square) : 0;
  if (!(x > 20)) return exp(square) * (1 + lost) * erfc(x);
  T sum = 1, term = 1;  // The asymptotic series.
  for (int k = 1; k < 14; ++k) sum += term *= T(1 - 2 * k) / (2 * x * x);
  return sum / (x * T(root_of_pi));
}

// Likewise for what rounding takes from x over the root of 2, which is put back along the slope.
template <class T>
inline T normal_cdf(T x) {
  const T high = T(0x1.6a09e667f3bcdp-1), low = T(-0x1.bdd3413b26456p-55), y = -x * high;
  const T lost = fabs(x) < 40 ? fma(-x, high, -y) - x * low : 0;
  return erfc(y) / 2 - lost * exp(-y * y) / T(root_of_pi);
}

// The modified Bessel function of the first kind, of order 0 or 1, by its power series.
template <class T>
inline T bessel_i(int order, T x) {
  T term = order ? x / 2 : 1, sum = term;
  if (x != x) return x;
  for (int k = 1; fabs(term) > fabs(sum) * T(1e-20); ++k) sum += term *= x * x / (T(4) * T(k) * T(k + order));
  return sum;
}

// An infinity counts for more than a NaN, as in hypot. In the vector route's device code no type is wider than
// double, so elements are scaled to keep their squares in range.
template <class T>
inline typename wider<T>::type length(int count, const T* elements) {
  typedef typename wider<T>::type Wide;
  Wide largest = 0, sum = 0;
  for (int i = 0; i < count; ++i) largest = fmax(largest, fabs(Wide(elements[i])));
  if (__builtin_isinf(largest)) return largest;
  const Wide scale = largest > Wide(0x1p500) ? 0x1p-600 : largest < Wide(0x1p-500) ? 0x1p600 : 1;
  for (int i = 0; i < count; ++i) sum += (elements[i] * scale) * (elements[i] * scale);
  return sqrt(sum) / scale;
}

template <class T>
inline typename wider<T>::type length(T a, T b, T c = 0, T d = 0) {
  const T elements[] = {a, b, c, d};
  return length(4, elements);
}

}  // namespace __hipshare

// `name` for double and `name##f` for float. In the parameters and the formula, T is that type.
#define HIPSHARE_FOR_BOTH_(name, parameters, formula) \
  template <class = void, class T = double>           \
  inline double name parameters(double) {             \
    return static_cast<double>(formula);              \
  }                                                   \
  template <class = void, class T = float>            \
  inline float name##f parameters(float) {            \
    return static_cast<float>(formula);               \
  }
// The same for one that ocml has under the name `theirs`.
#ifdef HIPSHARE_AMD_GPU_
#define HIPSHARE_OR_OCML_(name, parameters, formula, theirs, ...) \
  HIPSHARE_FOR_BOTH_(name, parameters,                            \
                     sizeof(T) == 4 ? __ocml_##theirs##_f32(__VA_ARGS__) : __ocml_##theirs##_f64(__VA_ARGS__))
#else
#define HIPSHARE_OR_OCML_(name, parameters, formula, ...) HIPSHARE_FOR_BOTH_(name, parameters, formula)
#endif
// A function of one argument also has a float overload, which integers are kept from.
#define HIPSHARE_UNARY_(name, theirs, formula)                         \
  HIPSHARE_OR_OCML_(name, HIPSHARE_ONE_, formula, theirs, x)           \
  template <class T, class = typename __hipshare::only_float<T>::type> \
  inline float name(T x) {                                             \
    return name##f(x);                                                 \
  }
#define HIPSHARE_ONE_(T) (T x)
#define HIPSHARE_TWO_(T) (T x, T y)
#define HIPSHARE_THREE_(T) (T x, T y, T z)
#define HIPSHARE_FOUR_(T) (T x, T y, T z, T w)
#define HIPSHARE_MANY_(T) (int count, const T* elements)
#define HIPSHARE_POWER_(T) (T x, int exponent)
#define HIPSHARE_WIDE_(value) static_cast<typename __hipshare::wider<T>::type>(value)

namespace __hipshare {
template <class T>
struct only_float {};
template <>
struct only_float<float> {
  typedef float type;
};
}  // namespace __hipshare

HIPSHARE_UNARY_(rsqrt, rsqrt, 1 / sqrt(static_cast<T>(x)))
HIPSHARE_UNARY_(rcbrt, rcbrt, 1 / cbrt(HIPSHARE_WIDE_(x)))
HIPSHARE_UNARY_(sinpi, sinpi, __hipshare::sin_pi(HIPSHARE_WIDE_(x)))
HIPSHARE_UNARY_(cospi, cospi, __hipshare::cos_pi(HIPSHARE_WIDE_(x)))
HIPSHARE_UNARY_(erfinv, erfinv, __hipshare::inverse_erf(HIPSHARE_WIDE_(x)))
HIPSHARE_UNARY_(erfcinv, erfcinv, __hipshare::inverse_erfc(HIPSHARE_WIDE_(x)))
HIPSHARE_UNARY_(erfcx, erfcx, __hipshare::scaled_erfc(HIPSHARE_WIDE_(x)))
HIPSHARE_UNARY_(normcdf, ncdf, __hipshare::normal_cdf(HIPSHARE_WIDE_(x)))
HIPSHARE_UNARY_(normcdfinv, ncdfinv, __hipshare::inverse_erfc(2 * HIPSHARE_WIDE_(x)) * -__hipshare::root_of_two + 0)
HIPSHARE_UNARY_(cyl_bessel_i0, i0, __hipshare::bessel_i(0, HIPSHARE_WIDE_(x)))
// ocml's is a NaN for a double below -8.
#define __ocml_i1_f64(x) copysign(__ocml_i1_f64(fabs(x)), x)
HIPSHARE_UNARY_(cyl_bessel_i1, i1, __hipshare::bessel_i(1, HIPSHARE_WIDE_(x)))
#undef __ocml_i1_f64
HIPSHARE_FOR_BOTH_(fdivide, HIPSHARE_TWO_, x / y)
HIPSHARE_OR_OCML_(powi, HIPSHARE_POWER_, pow(HIPSHARE_WIDE_(x), exponent), pown, x, exponent)
HIPSHARE_OR_OCML_(rhypot, HIPSHARE_TWO_, 1 / __hipshare::length<T>(x, y), rhypot, x, y)
HIPSHARE_OR_OCML_(norm3d, HIPSHARE_THREE_, __hipshare::length<T>(x, y, z), len3, x, y, z)
HIPSHARE_OR_OCML_(rnorm3d, HIPSHARE_THREE_, 1 / __hipshare::length<T>(x, y, z), rlen3, x, y, z)
HIPSHARE_OR_OCML_(norm4d, HIPSHARE_FOUR_, __hipshare::length<T>(x, y, z, w), len4, x, y, z, w)
HIPSHARE_OR_OCML_(rnorm4d, HIPSHARE_FOUR_, 1 / __hipshare::length<T>(x, y, z, w), rlen4, x, y, z, w)
HIPSHARE_FOR_BOTH_(norm, HIPSHARE_MANY_, __hipshare::length<T>(count, elements))
HIPSHARE_FOR_BOTH_(rnorm, HIPSHARE_MANY_, 1 / __hipshare::length<T>(count, elements))

#undef HIPSHARE_FOR_BOTH_
#undef HIPSHARE_OR_OCML_
#undef HIPSHARE_UNARY_
#undef HIPSHARE_ONE_
#undef HIPSHARE_TWO_
#undef HIPSHARE_THREE_
#undef HIPSHARE_FOUR_
#undef HIPSHARE_MANY_
#undef HIPSHARE_POWER_
#undef HIPSHARE_WIDE_

#define HIPSHARE_SINCOSPI_(name, T, suffix)   \
  template <class = void>                     \
  inline void name(T x, T* sine, T* cosine) { \
    *sine = sinpi##suffix(x);                 \
    *cosine = cospi##suffix(x);               \
  }
HIPSHARE_SINCOSPI_(sincospi, double, )
HIPSHARE_SINCOSPI_(sincospi, float, f)
HIPSHARE_SINCOSPI_(sincospif, float, f)
#undef HIPSHARE_SINCOSPI_

template <class = void>
inline void sincos(float x, float* sine, float* cosine) {
  sincosf(x, sine, cosine);
}

HIPSHARE_END_ANYWHERE_

HIPSHARE_BEGIN_DEVICE_

// A GPU's fast approximations, which are the accurate functions on the cpu back end. glibc declares these names
// without exporting them, so the definitions must match its declarations.
#ifdef HIPSHARE_AMD_
#define HIPSHARE_FAST_(fast, accurate) fast
#else
#define HIPSHARE_FAST_(fast, accurate) accurate
#endif
extern "C" {
inline float __cosf(float x) noexcept { return HIPSHARE_FAST_(__ocml_native_cos_f32, cosf)(x); }
inline float __sinf(float x) noexcept { return HIPSHARE_FAST_(__ocml_native_sin_f32, sinf)(x); }
inline float __tanf(float x) noexcept { return HIPSHARE_FAST_(__sinf(x) * __builtin_amdgcn_rcpf(__cosf(x)), tanf(x)); }
inline float __exp2f(float x) noexcept { return HIPSHARE_FAST_(__builtin_amdgcn_exp2f, exp2f)(x); }
inline float __expf(float x) noexcept { return HIPSHARE_FAST_(__exp2f(x * 1.44269504f), expf(x)); }
inline float __exp10f(float x) noexcept { return HIPSHARE_FAST_(__exp2f(x * 3.32192809f), exp10f(x)); }
inline float __log2f(float x) noexcept { return HIPSHARE_FAST_(__builtin_amdgcn_logf, log2f)(x); }
inline float __logf(float x) noexcept { return logf(x); }
inline float __log10f(float x) noexcept { return log10f(x); }
inline float __powf(float x, float y) noexcept { return powf(x, y); }
inline void __sincosf(float x, float* sine, float* cosine) noexcept {
  HIPSHARE_FAST_((*sine = __sinf(x), *cosine = __cosf(x)), sincosf(x, sine, cosine));
}
}
#undef HIPSHARE_FAST_

inline float __fdividef(float x, float y) { return x / y; }
inline float __frsqrt_rn(float x) { return static_cast<float>(1 / sqrt(static_cast<double>(x))); }
inline float __saturatef(float x) { return x > 1 ? 1 : x > 0 ? x : 0; }

HIPSHARE_END_DEVICE_
