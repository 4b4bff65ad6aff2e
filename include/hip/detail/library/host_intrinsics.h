// Integer intrinsics, reinterpreting casts, cached loads, min and max, for the cpu and amd back ends.
#pragma once

#include "bits.h"

HIPSHARE_BEGIN_DEVICE_

inline unsigned __popc(unsigned x) { return static_cast<unsigned>(__builtin_popcount(x)); }
inline unsigned __popcll(unsigned long long x) { return static_cast<unsigned>(__builtin_popcountll(x)); }
inline int __clz(unsigned x) { return x ? __builtin_clz(x) : 32; }
inline int __clzll(unsigned long long x) { return x ? __builtin_clzll(x) : 64; }
inline unsigned __ffsll(unsigned long long x) {
  return x ? static_cast<unsigned>(__builtin_ctzll(x)) + 1 : 0;
}
inline unsigned __ffs(unsigned x) { return __ffsll(x); }

inline unsigned long long __brevll(unsigned long long x) {
  x = (x & 0x5555555555555555) << 1 | (x >> 1 & 0x5555555555555555);
  x = (x & 0x3333333333333333) << 2 | (x >> 2 & 0x3333333333333333);
  x = (x & 0x0f0f0f0f0f0f0f0f) << 4 | (x >> 4 & 0x0f0f0f0f0f0f0f0f);
  return __builtin_bswap64(x);
}
inline unsigned __brev(unsigned x) { return static_cast<unsigned>(__brevll(x) >> 32); }

namespace __hipshare {
inline unsigned long long joined(unsigned low, unsigned high) {
  return static_cast<unsigned long long>(high) << 32 | low;
}
inline long long low_24_bits(int x) { return ((x & 0xffffff) ^ 0x800000) - 0x800000; }
}  // namespace __hipshare

inline unsigned __byte_perm(unsigned x, unsigned y, unsigned selector) {
  unsigned result = 0;
  for (unsigned i = 0; i < 4; ++i) {
    const unsigned chosen = selector >> 4 * i & 7;
    result |= static_cast<unsigned>(__hipshare::joined(x, y) >> 8 * chosen & 0xff) << 8 * i;
  }
  return result;
}

// The shift wraps at 32, or with a final c is clamped to it.
inline unsigned __funnelshift_lc(unsigned low, unsigned high, unsigned shift) {
  return static_cast<unsigned>(__hipshare::joined(low, high) << (shift < 32 ? shift : 32) >> 32);
}
inline unsigned __funnelshift_rc(unsigned low, unsigned high, unsigned shift) {
  return static_cast<unsigned>(__hipshare::joined(low, high) >> (shift < 32 ? shift : 32));
}
inline unsigned __funnelshift_l(unsigned low, unsigned high, unsigned shift) {
  return __funnelshift_lc(low, high, shift & 31);
}
inline unsigned __funnelshift_r(unsigned low, unsigned high, unsigned shift) {
  return __funnelshift_rc(low, high, shift & 31);
}

inline int __mul24(int x, int y) {
  return static_cast<int>(__hipshare::low_24_bits(x) * __hipshare::low_24_bits(y));
}
inline unsigned __umul24(unsigned x, unsigned y) { return (x & 0xffffff) * (y & 0xffffff); }
inline int __mulhi(int x, int y) { return static_cast<int>(static_cast<long long>(x) * y >> 32); }
inline unsigned __umulhi(unsigned x, unsigned y) {
  return static_cast<unsigned>(static_cast<unsigned long long>(x) * y >> 32);
}
inline long long __mul64hi(long long x, long long y) {
  return static_cast<long long>(static_cast<__int128_t>(x) * y >> 64);
}
inline unsigned long long __umul64hi(unsigned long long x, unsigned long long y) {
  return static_cast<unsigned long long>(static_cast<__uint128_t>(x) * y >> 64);
}

// Averages that cannot overflow, rounded down, or with an r up.
inline int __hadd(int x, int y) { return (x & y) + ((x ^ y) >> 1); }
inline int __rhadd(int x, int y) { return (x | y) - ((x ^ y) >> 1); }
inline unsigned __uhadd(unsigned x, unsigned y) { return (x & y) + ((x ^ y) >> 1); }
inline unsigned __urhadd(unsigned x, unsigned y) { return (x | y) - ((x ^ y) >> 1); }

inline unsigned __usad(unsigned x, unsigned y, unsigned z) { return (x > y ? x - y : y - x) + z; }
inline unsigned __sad(int x, int y, unsigned z) {
  return __usad(static_cast<unsigned>(x) ^ 0x80000000, static_cast<unsigned>(y) ^ 0x80000000, z);
}

inline int __float_as_int(float x) { return __hipshare::same_bits<int>(x); }
inline unsigned __float_as_uint(float x) { return __hipshare::same_bits<unsigned>(x); }
inline float __int_as_float(int x) { return __hipshare::same_bits<float>(x); }
inline float __uint_as_float(unsigned x) { return __hipshare::same_bits<float>(x); }
inline long long __double_as_longlong(double x) { return __hipshare::same_bits<long long>(x); }
inline double __longlong_as_double(long long x) { return __hipshare::same_bits<double>(x); }
inline int __double2hiint(double x) { return static_cast<int>(__double_as_longlong(x) >> 32); }
inline int __double2loint(double x) { return static_cast<int>(__double_as_longlong(x)); }
inline double __hiloint2double(int high, int low) {
  return __hipshare::same_bits<double>(
      __hipshare::joined(static_cast<unsigned>(low), static_cast<unsigned>(high)));
}

template <class T>
inline T __ldg(const T* address) {
  return *address;
}

HIPSHARE_END_DEVICE_

// These are no templates, so that they win over std::min and std::max where a program has both in scope.
// The brackets keep a program's macros of these names away.
#define HIPSHARE_MIN_MAX_(Result, X, Y)                                              \
  constexpr Result(min)(X x, Y y) {                                                  \
    return static_cast<Result>(y) < static_cast<Result>(x) ? static_cast<Result>(y)  \
                                                           : static_cast<Result>(x); \
  }                                                                                  \
  constexpr Result(max)(X x, Y y) {                                                  \
    return static_cast<Result>(x) < static_cast<Result>(y) ? static_cast<Result>(y)  \
                                                           : static_cast<Result>(x); \
  }
#define HIPSHARE_INTEGERS_(T)                           \
  HIPSHARE_MIN_MAX_(T, T, T)                            \
  HIPSHARE_MIN_MAX_(unsigned T, unsigned T, unsigned T) \
  HIPSHARE_MIN_MAX_(unsigned T, T, unsigned T)          \
  HIPSHARE_MIN_MAX_(unsigned T, unsigned T, T)
HIPSHARE_INTEGERS_(int)
HIPSHARE_INTEGERS_(long)
HIPSHARE_INTEGERS_(long long)
#undef HIPSHARE_INTEGERS_
#undef HIPSHARE_MIN_MAX_

// As fmin and fmax, these take the number when the other is a NaN. Unlike them they are no library call.
#define HIPSHARE_FLOATING_(Result, X, Y)                              \
  constexpr Result(min)(X x, Y y) { return y < x || x != x ? y : x; } \
  constexpr Result(max)(X x, Y y) { return x < y || x != x ? y : x; }
HIPSHARE_FLOATING_(float, float, float)
HIPSHARE_FLOATING_(double, double, double)
HIPSHARE_FLOATING_(double, float, double)
HIPSHARE_FLOATING_(double, double, float)
#undef HIPSHARE_FLOATING_

#define HIPSHARE_NAMED_(prefix, T)    \
  template <class = void>             \
  constexpr T prefix##min(T x, T y) { \
    return (min)(x, y);               \
  }                                   \
  template <class = void>             \
  constexpr T prefix##max(T x, T y) { \
    return (max)(x, y);               \
  }
HIPSHARE_NAMED_(u, unsigned)
HIPSHARE_NAMED_(ll, long long)
HIPSHARE_NAMED_(ull, unsigned long long)
#undef HIPSHARE_NAMED_
