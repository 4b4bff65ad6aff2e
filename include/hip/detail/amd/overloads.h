// The maths functions for floats and integers under their plain names. A part of vector/c_library.h.
//
// The C++ library's own would call the host's C library, or take a GPU's rough instructions. clang keeps those to the
// host once it has seen these.
#pragma once

namespace __hipshare {
template <bool>
struct if_integer {};
template <>
struct if_integer<true> {
  typedef int type;
};
}  // namespace __hipshare

#define HIPSHARE_ONE_(Result, name)                                                 \
  __device__ inline Result name(float x) { return name##f(x); }                     \
  template <class T, typename __hipshare::if_integer<__is_integral(T)>::type = 0>   \
  __device__ inline auto name(T x) -> decltype(name(0.0)) {                         \
    return name(static_cast<double>(x));                                            \
  }
#define HIPSHARE_TWO_(name, Second) \
  __device__ inline float name(float x, Second y) { return name##f(x, y); }

// clang-format off
HIPSHARE_ONE_(float, acos) HIPSHARE_ONE_(float, acosh) HIPSHARE_ONE_(float, asin) HIPSHARE_ONE_(float, asinh)
HIPSHARE_ONE_(float, atan) HIPSHARE_ONE_(float, atanh) HIPSHARE_ONE_(float, cbrt) HIPSHARE_ONE_(float, cos)
HIPSHARE_ONE_(float, cosh) HIPSHARE_ONE_(float, erf) HIPSHARE_ONE_(float, erfc) HIPSHARE_ONE_(float, exp)
HIPSHARE_ONE_(float, exp2) HIPSHARE_ONE_(float, expm1) HIPSHARE_ONE_(float, lgamma) HIPSHARE_ONE_(float, log)
HIPSHARE_ONE_(float, log10) HIPSHARE_ONE_(float, log1p) HIPSHARE_ONE_(float, log2) HIPSHARE_ONE_(float, logb)
HIPSHARE_ONE_(float, sin) HIPSHARE_ONE_(float, sinh) HIPSHARE_ONE_(float, tan) HIPSHARE_ONE_(float, tanh)
HIPSHARE_ONE_(float, tgamma) HIPSHARE_ONE_(int, ilogb) HIPSHARE_ONE_(long, lrint) HIPSHARE_ONE_(long, lround)
HIPSHARE_ONE_(long long, llrint) HIPSHARE_ONE_(long long, llround)
HIPSHARE_TWO_(atan2, float) HIPSHARE_TWO_(fdim, float) HIPSHARE_TWO_(fmod, float) HIPSHARE_TWO_(hypot, float)
HIPSHARE_TWO_(nextafter, float) HIPSHARE_TWO_(pow, float) HIPSHARE_TWO_(remainder, float)
HIPSHARE_TWO_(scalbn, int) HIPSHARE_TWO_(scalbln, long)
// clang-format on
#undef HIPSHARE_ONE_
#undef HIPSHARE_TWO_
