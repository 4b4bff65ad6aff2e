// `min` and `max` of any ordered type. With their empty pack they yield to the overloads for numbers, to the standard
// library's templates and to a program's own. The brackets keep a program's macros of these names away.
#pragma once

#include <type_traits>

#include "function_kinds.h"

// nvcc would warn of a type that only the device can compare.
#ifdef HIPSHARE_NVCC_
#define HIPSHARE_EITHER_SIDE_ _Pragma("nv_exec_check_disable")
#else
#define HIPSHARE_EITHER_SIDE_
#endif

HIPSHARE_EITHER_SIDE_
template <class T, class... None, class = typename std::enable_if<sizeof...(None) == 0>::type>
HIPSHARE_ANYWHERE_ T(min)(T a, T b, None...) {
  return a < b ? a : b;
}

HIPSHARE_EITHER_SIDE_
template <class T, class... None, class = typename std::enable_if<sizeof...(None) == 0>::type>
HIPSHARE_ANYWHERE_ T(max)(T a, T b, None...) {
  return a > b ? a : b;
}

#undef HIPSHARE_EITHER_SIDE_

namespace __hipshare {

// `Whole` for two integers of different types, and `double` if either is floating. Those that HIP has an overload
// for never get here.
template <class X, class Y, class Whole, unsigned others>
using mixed = typename std::enable_if<
    others == 0 && std::is_arithmetic<X>::value && std::is_arithmetic<Y>::value &&
        !std::is_same<decltype(+X()), decltype(+Y())>::value,
    typename std::conditional<std::is_integral<X>::value && std::is_integral<Y>::value, Whole, double>::type>::type;

}  // namespace __hipshare

#define HIPSHARE_MIXED_(side, name, op, Whole)                                                \
  template <class X, class Y, class... None, class Result = __hipshare::mixed<X, Y, Whole, sizeof...(None)>> \
  side Result(name)(X x, Y y, None...) {                                                      \
    return double(y) op double(x) || x != x ? Result(y) : Result(x);                          \
  }
// AMD's device code makes a double even of two integers. Its host code does not, and that goes where one function
// serves both.
#ifdef HIPSHARE_CLANG_
HIPSHARE_MIXED_(__device__, min, <, double)
HIPSHARE_MIXED_(__device__, max, >, double)
HIPSHARE_MIXED_(__host__, min, <, long long)
HIPSHARE_MIXED_(__host__, max, >, long long)
#else
HIPSHARE_MIXED_(HIPSHARE_ANYWHERE_, min, <, long long)
HIPSHARE_MIXED_(HIPSHARE_ANYWHERE_, max, >, long long)
#endif
#undef HIPSHARE_MIXED_
