// Floating-point types of 8 bits, alone and packed in twos and fours. They convert, and have no arithmetic.
#pragma once

#ifdef __cplusplus

#include <limits>
#include <type_traits>

#include "detail/library/fp8_rounding.h"
#include "hip_bf16.h"
#include "hip_fp16.h"

#define HIP_FP8_TYPE_OCP 1
#define HIP_FP8_TYPE_FNUZ 1

// `one` converts a number, and `two` a pair, whose first element goes in the lower byte.
#define HIPSHARE_TO_FP8_(one, One, widened, two, Two, low, high)                                                \
  HIPSHARE_ANYWHERE_ __hip_fp8_storage_t one(One x, __hip_saturation_t saturation, __hip_fp8_interpretation_t kind) { \
    return __hipshare::fp8_format(kind).narrow(widened, saturation);                                            \
  }                                                                                                             \
  HIPSHARE_ANYWHERE_ __hip_fp8x2_storage_t two(Two x, __hip_saturation_t saturation, __hip_fp8_interpretation_t kind) { \
    return static_cast<__hip_fp8x2_storage_t>(one(low, saturation, kind) | one(high, saturation, kind) << 8);   \
  }
HIPSHARE_TO_FP8_(__hip_cvt_float_to_fp8, float, x, __hip_cvt_float2_to_fp8x2, float2, x.x, x.y)
HIPSHARE_TO_FP8_(__hip_cvt_double_to_fp8, double, x, __hip_cvt_double2_to_fp8x2, double2, x.x, x.y)
HIPSHARE_TO_FP8_(__hip_cvt_halfraw_to_fp8, __half_raw, __half2float(x), __hip_cvt_halfraw2_to_fp8x2, __half2_raw,
                 __half2(x).x, __half2(x).y)
HIPSHARE_TO_FP8_(__hip_cvt_bfloat16raw_to_fp8, __hip_bfloat16_raw, __bfloat162float(x), __hip_cvt_bfloat16raw2_to_fp8x2,
                 __hip_bfloat162_raw, __hip_bfloat162(x).x, __hip_bfloat162(x).y)
#undef HIPSHARE_TO_FP8_

HIPSHARE_ANYWHERE_ __half_raw __hip_cvt_fp8_to_halfraw(__hip_fp8_storage_t x, __hip_fp8_interpretation_t kind) {
  return __float2half(__hipshare::fp8_format(kind).widen(x));
}
HIPSHARE_ANYWHERE_ __half2_raw __hip_cvt_fp8x2_to_halfraw2(__hip_fp8x2_storage_t x, __hip_fp8_interpretation_t kind) {
  const __hipshare::fp8_format format(kind);
  return __floats2half2_rn(format.widen(x), format.widen(x >> 8u));
}

namespace __hipshare {

// Each type saturates, as HIP's do.
template <__hip_fp8_interpretation_t kind, class Storage>
struct fp8_storage {
  Storage __x;
  static constexpr __hip_saturation_t __default_saturation = __HIP_SATFINITE;
  static constexpr __hip_fp8_interpretation_t __default_interpret = kind;

 protected:
  template <class... Elements>
  HIPSHARE_ANYWHERE_ void __pack(Elements... elements) {
    const __hip_fp8_storage_t bytes[] = {fp8_format(kind).narrow(elements, __HIP_SATFINITE)...};
    __x = 0;
    for (unsigned i = 0; i < sizeof bytes; ++i) __x = static_cast<Storage>(__x | unsigned{bytes[i]} << 8 * i);
  }
  HIPSHARE_ANYWHERE_ float __element(unsigned index) const { return fp8_format(kind).widen(unsigned{__x} >> 8 * index); }
};

template <__hip_fp8_interpretation_t kind>
struct fp8 : fp8_storage<kind, __hip_fp8_storage_t> {
  fp8() = default;
  HIPSHARE_ANYWHERE_ fp8(float x) { this->__pack(x); }
  HIPSHARE_ANYWHERE_ fp8(double x) { this->__pack(x); }
  HIPSHARE_ANYWHERE_ fp8(__half x) { this->__pack(__half2float(x)); }
  HIPSHARE_ANYWHERE_ fp8(__hip_bfloat16 x) { this->__pack(__bfloat162float(x)); }
  template <class Number, typename std::enable_if<std::is_integral<Number>::value, int>::type = 0>
  HIPSHARE_ANYWHERE_ fp8(Number x) {
    this->__pack(static_cast<float>(x));
  }

  HIPSHARE_ANYWHERE_ operator float() const { return this->__element(0); }
  HIPSHARE_ANYWHERE_ operator __half() const { return __float2half(*this); }
  HIPSHARE_ANYWHERE_ operator __hip_bfloat16() const { return __float2bfloat16(*this); }
  // What is out of range gives the nearest limit, and a NaN gives zero.
  template <class Number, typename std::enable_if<std::is_integral<Number>::value && !std::is_same<Number, bool>::value, int>::type = 0>
  HIPSHARE_ANYWHERE_ operator Number() const {
    constexpr Number lowest = std::numeric_limits<Number>::lowest(), highest = (std::numeric_limits<Number>::max)();
    const float x = *this;
    return x >= static_cast<float>(highest) ? highest : x <= static_cast<float>(lowest) ? lowest : x == x ? static_cast<Number>(x) : Number();
  }
};

template <__hip_fp8_interpretation_t kind>
struct fp8x2 : fp8_storage<kind, __hip_fp8x2_storage_t> {
  fp8x2() = default;
  HIPSHARE_ANYWHERE_ fp8x2(float2 x) { this->__pack(x.x, x.y); }
  HIPSHARE_ANYWHERE_ fp8x2(double2 x) { this->__pack(x.x, x.y); }
  HIPSHARE_ANYWHERE_ fp8x2(__half2 x) { this->__pack(__low2float(x), __high2float(x)); }
  HIPSHARE_ANYWHERE_ fp8x2(__hip_bfloat162 x) { this->__pack(__low2float(x), __high2float(x)); }

  HIPSHARE_ANYWHERE_ operator float2() const { return {this->__element(0), this->__element(1)}; }
  HIPSHARE_ANYWHERE_ operator __half2() const { return __floats2half2_rn(this->__element(0), this->__element(1)); }
};

template <__hip_fp8_interpretation_t kind>
struct fp8x4 : fp8_storage<kind, __hip_fp8x4_storage_t> {
  fp8x4() = default;
  HIPSHARE_ANYWHERE_ fp8x4(float4 x) { this->__pack(x.x, x.y, x.z, x.w); }
  HIPSHARE_ANYWHERE_ fp8x4(double4 x) { this->__pack(x.x, x.y, x.z, x.w); }
  // AMD's put the pair that they call high in the lower bytes, and CUDA's do not.
  HIPSHARE_ANYWHERE_ fp8x4(__half2 low, __half2 high) {
    this->__pack(__low2float(high), __high2float(high), __low2float(low), __high2float(low));
  }
  HIPSHARE_ANYWHERE_ fp8x4(__hip_bfloat162 low, __hip_bfloat162 high) {
    this->__pack(__low2float(high), __high2float(high), __low2float(low), __high2float(low));
  }

  HIPSHARE_ANYWHERE_ operator float4() const {
    return {this->__element(0), this->__element(1), this->__element(2), this->__element(3)};
  }
};

}  // namespace __hipshare

#define HIPSHARE_FP8_(shape, name, kind)                \
  struct __hip_##shape##_##name : __hipshare::shape<kind> { \
    using __hipshare::shape<kind>::shape;               \
  };
#define HIPSHARE_FORMAT_(name, kind) \
  HIPSHARE_FP8_(fp8, name, kind) HIPSHARE_FP8_(fp8x2, name, kind) HIPSHARE_FP8_(fp8x4, name, kind)
HIPSHARE_FORMAT_(e4m3, __HIP_E4M3)
HIPSHARE_FORMAT_(e5m2, __HIP_E5M2)
HIPSHARE_FORMAT_(e4m3_fnuz, __HIP_E4M3_FNUZ)
HIPSHARE_FORMAT_(e5m2_fnuz, __HIP_E5M2_FNUZ)
#undef HIPSHARE_FORMAT_
#undef HIPSHARE_FP8_

#endif
