// <complex> for NVRTC.
#pragma once

#include "c_library.h"

#define HIPSHARE_WANTED_ "cuda/std/complex"
#include "libcudacxx.h"

// The functions of real numbers that `std` has itself would hide these.
namespace std {
#define HIPSHARE_OF_COMPLEX_(name) \
  template <class Number>               \
  auto name(const complex<Number>& z) { \
    return ::cuda::std::name(z);   \
  }
#define HIPSHARE_OF_ANGLE_(name) \
  HIPSHARE_OF_COMPLEX_(name) HIPSHARE_OF_COMPLEX_(name##h) HIPSHARE_OF_COMPLEX_(a##name) HIPSHARE_OF_COMPLEX_(a##name##h)
HIPSHARE_OF_ANGLE_(cos)
HIPSHARE_OF_ANGLE_(sin)
HIPSHARE_OF_ANGLE_(tan)
HIPSHARE_OF_COMPLEX_(abs)
HIPSHARE_OF_COMPLEX_(exp)
HIPSHARE_OF_COMPLEX_(log)
HIPSHARE_OF_COMPLEX_(log10)
HIPSHARE_OF_COMPLEX_(sqrt)
#undef HIPSHARE_OF_ANGLE_
#undef HIPSHARE_OF_COMPLEX_

template <class X, class Y, class = enable_if_t<is_class<X>::value || is_class<Y>::value>>
auto pow(const X& x, const Y& y) -> decltype(::cuda::std::pow(x, y)) {
  return ::cuda::std::pow(x, y);
}
}  // namespace std
