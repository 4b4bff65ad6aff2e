// <cmath>'s overloads for integers and for arguments of two types, which compute in double. NVRTC has none.
#pragma once

namespace __hipshare {
template <class X, class Y, bool promotes>
using promoted = typename __hip_internal::enable_if<
    __hip_internal::is_arithmetic<X>::value && __hip_internal::is_arithmetic<Y>::value && promotes, double>::type;
}

// Calls `X(name)` for each standard function of one number, and of two.
#define HIPSHARE_OF_ONE_(X)                                                                                         \
  X(acos) X(acosh) X(asin) X(asinh) X(atan) X(atanh) X(cbrt) X(ceil) X(cos) X(cosh) X(erf) X(erfc) X(exp) X(exp2)   \
  X(expm1) X(fabs) X(floor) X(ilogb) X(lgamma) X(llrint) X(llround) X(log) X(log10) X(log1p) X(log2) X(logb)        \
  X(lrint) X(lround) X(nearbyint) X(rint) X(round) X(sin) X(sinh) X(sqrt) X(tan) X(tanh) X(tgamma) X(trunc)
#define HIPSHARE_OF_TWO_(X) X(atan2) X(copysign) X(fdim) X(fmax) X(fmin) X(fmod) X(hypot) X(nextafter) X(pow) X(remainder)

// With their empty pack they yield to a program's own templates.
#define HIPSHARE_PROMOTE_ONE_(name)                                                                                  \
  template <class X, class... None, class Real = __hipshare::promoted<X, X, __hip_internal::is_integral<X>::value && sizeof...(None) == 0>> \
  inline decltype((name)(0.0))(name)(X x, None...) {                                                                 \
    return (name)(Real(x));                                                                                          \
  }
#define HIPSHARE_PROMOTE_TWO_(name)                                                                                  \
  template <class X, class Y, class... None, class Real = __hipshare::promoted<X, Y, sizeof...(None) == 0>>          \
  inline double(name)(X x, Y y, None...) {                                                                           \
    return (name)(Real(x), Real(y));                                                                                 \
  }
HIPSHARE_OF_ONE_(HIPSHARE_PROMOTE_ONE_)
HIPSHARE_OF_TWO_(HIPSHARE_PROMOTE_TWO_)
HIPSHARE_PROMOTE_ONE_(isfinite)
HIPSHARE_PROMOTE_ONE_(isinf)
HIPSHARE_PROMOTE_ONE_(isnan)
HIPSHARE_PROMOTE_ONE_(signbit)
#undef HIPSHARE_PROMOTE_ONE_
#undef HIPSHARE_PROMOTE_TWO_
