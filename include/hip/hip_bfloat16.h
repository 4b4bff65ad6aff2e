/* hip_bfloat16, HIP's older bfloat16 type: the upper half of a float. The newer one is in hip_bf16.h. */
#pragma once

#include <stdint.h>

#ifndef __cplusplus

typedef struct hip_bfloat16 {
  uint16_t data;
} hip_bfloat16;

#else

#include <cmath>
#include <ostream>

#include "detail/library/bits.h"

struct hip_bfloat16 {
  uint16_t data;

  enum truncate_t { truncate };

  hip_bfloat16() = default;
  // Rounds to the nearest, and a tie to the even one.
  HIPSHARE_ANYWHERE_ explicit hip_bfloat16(float x) : data(upper_half(x, true)) {}
  HIPSHARE_ANYWHERE_ explicit hip_bfloat16(float x, truncate_t) : data(upper_half(x, false)) {}
  HIPSHARE_ANYWHERE_ hip_bfloat16& operator=(float x) { return *this = hip_bfloat16(x); }
  HIPSHARE_ANYWHERE_ operator float() const {
    return __hipshare::same_bits<float>(static_cast<uint32_t>(data) << 16);
  }

  static HIPSHARE_ANYWHERE_ hip_bfloat16 round_to_bfloat16(float x) { return hip_bfloat16(x); }
  static HIPSHARE_ANYWHERE_ hip_bfloat16 round_to_bfloat16(float x, truncate_t) {
    return hip_bfloat16(x, truncate);
  }

 private:
  static HIPSHARE_ANYWHERE_ uint16_t upper_half(float x, bool nearest) {
    const uint32_t bits = __hipshare::same_bits<uint32_t>(x);
    // A NaN must stay one even if all of its payload is in the lower half.
    if ((bits & 0x7fffffff) > 0x7f800000) return static_cast<uint16_t>(bits >> 16 | ((bits & 0xffff) != 0));
    return static_cast<uint16_t>((nearest ? bits + 0x7fff + (bits >> 16 & 1) : bits) >> 16);
  }
};

#define HIPSHARE_ARITHMETIC_(op)                                                \
  HIPSHARE_ANYWHERE_ hip_bfloat16 operator op(hip_bfloat16 a, hip_bfloat16 b) { \
    return hip_bfloat16(float(a) op float(b));                                  \
  }                                                                             \
  HIPSHARE_ANYWHERE_ hip_bfloat16& operator op##=(hip_bfloat16& a, hip_bfloat16 b) { return a = a op b; }
HIPSHARE_ARITHMETIC_(+)
HIPSHARE_ARITHMETIC_(-)
HIPSHARE_ARITHMETIC_(*)
HIPSHARE_ARITHMETIC_(/)
#undef HIPSHARE_ARITHMETIC_

#define HIPSHARE_STEP_(op, change)                                                                  \
  HIPSHARE_ANYWHERE_ hip_bfloat16& operator op(hip_bfloat16& a) { return a = float(a) + (change); } \
  HIPSHARE_ANYWHERE_ hip_bfloat16 operator op(hip_bfloat16& a, int) {                               \
    const hip_bfloat16 old = a;                                                                     \
    op a;                                                                                           \
    return old;                                                                                     \
  }
HIPSHARE_STEP_(++, 1)
HIPSHARE_STEP_(--, -1)
#undef HIPSHARE_STEP_

#define HIPSHARE_COMPARISON_(op) \
  HIPSHARE_ANYWHERE_ bool operator op(hip_bfloat16 a, hip_bfloat16 b) { return float(a) op float(b); }
HIPSHARE_COMPARISON_(==)
HIPSHARE_COMPARISON_(!=)
HIPSHARE_COMPARISON_(<)
HIPSHARE_COMPARISON_(<=)
HIPSHARE_COMPARISON_(>)
HIPSHARE_COMPARISON_(>=)
#undef HIPSHARE_COMPARISON_

HIPSHARE_ANYWHERE_ hip_bfloat16 operator+(hip_bfloat16 a) { return a; }
HIPSHARE_ANYWHERE_ hip_bfloat16 operator-(hip_bfloat16 a) {
  a.data ^= 0x8000;
  return a;
}

#ifndef __CUDACC_RTC__
inline std::ostream& operator<<(std::ostream& stream, const hip_bfloat16& a) { return stream << float(a); }
#endif

namespace std {
HIPSHARE_ANYWHERE_ constexpr bool isinf(hip_bfloat16 a) { return (a.data & 0x7fff) == 0x7f80; }
HIPSHARE_ANYWHERE_ constexpr bool isnan(hip_bfloat16 a) { return (a.data & 0x7fff) > 0x7f80; }
HIPSHARE_ANYWHERE_ constexpr bool iszero(hip_bfloat16 a) { return (a.data & 0x7fff) == 0; }
}  // namespace std

#endif
