// Conversions for floating-point formats of 16 bits, in software. `digits` is the number of stored
// significand bits: 10 for half and 7 for bfloat16. Every result is rounded once. An AMD GPU converts half by
// itself, and the compiler then finds its instructions for arithmetic too.
#pragma once

#include "host_rounding.h"

HIPSHARE_BEGIN_ANYWHERE_

namespace __hipshare {

template <int digits>
struct narrow {
  enum : int { bias = (1 << (14 - digits)) - 1, infinity = 0x7fff >> digits << digits, nan = 0x7fff, sign = 0x8000 };
  static constexpr bool is_half = digits == 10;

  // Rounds magnitude * 2^exponent.
  static unsigned short round(bool negative, unsigned long long magnitude, int exponent, int mode) {
    const int signed_zero = negative ? sign : 0;
    if (magnitude == 0) return static_cast<unsigned short>(signed_zero);
    const int zeros = __builtin_clzll(magnitude);
    magnitude <<= zeros;
    const int leading = exponent + 63 - zeros + bias;  // The exponent field, were it unbounded.
    const int field = leading < 1 ? 1 : leading;
    const int dropped = 63 - digits + field - leading;
    const int kept = dropped < 64 ? static_cast<int>(magnitude >> dropped) : 0;
    const unsigned long long rest = dropped <= 64 ? magnitude << (64 - dropped) : 1, half_way = 1ull << 63;
    const bool nearest = mode == FE_TONEAREST, away = mode == (negative ? FE_DOWNWARD : FE_UPWARD);
    const bool up = nearest ? rest > half_way || (rest == half_way && (kept & 1)) : away && rest != 0;
    const int bits = ((field - 1) << digits) + kept + up;  // A carry runs on into the exponent.
    const int largest = nearest || away ? infinity : infinity - 1;
    return static_cast<unsigned short>(signed_zero | (bits < largest ? bits : largest));
  }

  static unsigned short from(double x, int mode = FE_TONEAREST) {
    const unsigned long long bits = same_bits<unsigned long long>(x), one = 1ull << 52, fraction = bits % one;
    const bool negative = bits >> 63;
    const int field = static_cast<int>(bits >> 52 & 0x7ff);
    if (field == 0x7ff) return static_cast<unsigned short>(fraction ? nan : (negative ? sign : 0) | infinity);
    return field ? round(negative, one | fraction, field - 1075, mode)
                 : round(negative, fraction, -1074, mode);
  }
  // The usual case, in a few steps on 32 bits.
  static unsigned short from(float x) {
#ifdef HIPSHARE_AMD_GPU_
    if (is_half) return same_bits<unsigned short>(static_cast<_Float16>(x));
#endif
    const unsigned bits = same_bits<unsigned>(x), magnitude = bits & 0x7fffffff, dropped = 23 - digits;
    const unsigned rebiased = magnitude - ((127u - bias) << 23);
    const unsigned normal = (rebiased + (1u << (dropped - 1)) - 1 + (rebiased >> dropped & 1)) >> dropped;
    // Adding this leaves a subnormal's digits in the low bits, rounded.
    const unsigned aligner = (127u - bias + dropped + 1) << 23;
    const unsigned subnormal = same_bits<unsigned>(same_bits<float>(magnitude) + same_bits<float>(aligner)) - aligner;
    const unsigned rounded = magnitude < (128u - bias) << 23 ? subnormal : normal < infinity ? normal : unsigned{infinity};
    return static_cast<unsigned short>(magnitude > 0x7f800000 ? unsigned{nan} : (bits >> 16 & sign) | rounded);
  }
  static unsigned short from(float x, int mode) { return mode == FE_TONEAREST ? from(x) : from(double{x}, mode); }
  static unsigned short from(unsigned long long x, int mode = FE_TONEAREST) {
    return round(false, x, 0, mode);
  }
  static unsigned short from(long long x, int mode = FE_TONEAREST) {
    const unsigned long long bits = static_cast<unsigned long long>(x);
    return round(x < 0, x < 0 ? -bits : bits, 0, mode);
  }

  static float widen(unsigned short bits) {
#ifdef HIPSHARE_AMD_GPU_
    if (is_half) return same_bits<_Float16>(bits);
#endif
    const unsigned magnitude = bits & 0x7fffu, moved = magnitude << (23 - digits);
    float result;
    if (magnitude >= infinity) {
      result = same_bits<float>(moved | 0x7f800000u);
    } else if (magnitude >> digits || bias == 127) {
      result = same_bits<float>(moved + ((127u - bias) << 23));
    } else {
      result = static_cast<float>(magnitude) * same_bits<float>((128u - bias - digits) << 23);
    }
    return bits & sign ? -result : result;
  }
};

// x * y + z, where the product is exact. An inexact sum is made odd, so that rounding it again to a
// narrower format gives what rounding the exact sum would.
inline double fused_for_narrowing(double x, double y, double z) {
  const double product = x * y, sum = product + z, part = sum - product;
  const double error = (product - (sum - part)) + (z - part);
  if (!(fabs(error) > 0) || same_bits<unsigned long long>(sum) & 1) return sum;
  return same_bits<double>(same_bits<long long>(sum) + ((error > 0) == (sum > 0) ? 1 : -1));
}

}  // namespace __hipshare

HIPSHARE_END_ANYWHERE_
