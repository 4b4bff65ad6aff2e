#include "support/harness.hh"
#include "support/in_kernel.hh"

#include <hip/hip_bf16.h>
#include <hip/hip_bfloat16.h>
#include <hip/hip_fp16.h>
#include <hip/hip_fp8.h>

// The value of a positive encoding, from the definition of the format. The first infinity gives the next
// power of two.
__device__ double decoded(unsigned bits, int fraction_bits, int bias) {
  const int field = bits >> fraction_bits, fraction = bits % (1 << fraction_bits);
  return ldexp(double(field ? fraction + (1 << fraction_bits) : fraction),
               (field ? field : 1) - bias - fraction_bits);
}

// One thread for each finite encoding looks at the gap up to the next.
#define EXPECT_ROUNDING(word, fraction_bits, bias)                                                      \
  const unsigned bits = blockIdx.x * blockDim.x + threadIdx.x;                                          \
  const double low = decoded(bits, fraction_bits, bias), high = decoded(bits + 1, fraction_bits, bias); \
  const float middle = float((low + high) / 2);                                                         \
  const auto code = [](auto value) { return __##word##_as_ushort(value); };                             \
  EXPECT(__##word##2float(__ushort_as_##word(bits)) == low);                                            \
  EXPECT(code(__float2##word(float(-low))) == (bits | 0x8000));                                         \
  EXPECT(code(__float2##word##_rn(middle)) == bits + bits % 2);                                         \
  EXPECT(code(__double2##word(middle * (1 + 0x1p-40))) == bits + 1);                                    \
  EXPECT(code(__double2##word(middle * (1 - 0x1p-40))) == bits);                                        \
  EXPECT(code(__float2##word##_rz(middle)) == bits &&                                                   \
         code(__float2##word##_rz(-middle)) == (bits | 0x8000));                                        \
  EXPECT(code(__float2##word##_ru(middle)) == bits + 1 &&                                               \
         code(__float2##word##_ru(-middle)) == (bits | 0x8000));                                        \
  EXPECT(code(__float2##word##_rd(middle)) == bits &&                                                   \
         code(__float2##word##_rd(-middle)) == (bits | 0x8000) + 1)

CASE(every_half_converts_exactly_and_every_gap_rounds_rightly) IN_KERNEL(0x7c00 / 128, 128) {
  EXPECT_ROUNDING(half, 10, 15);
}

CASE(every_bfloat16_converts_exactly_and_every_gap_rounds_rightly) IN_KERNEL(0x7f80 / 128, 128) {
  EXPECT_ROUNDING(bfloat16, 7, 127);
  EXPECT(hip_bfloat16(middle).data == bits + bits % 2 &&
         hip_bfloat16(middle, hip_bfloat16::truncate).data == bits);
}

CASE(half_arithmetic_rounds_once) IN_KERNEL(1, 1) {
  const half one = opaque(1.0f), three = opaque(3.0f), big = opaque(2048.0f);
  EXPECT(float(big + one) == 2048 && float(__hadd(big, three)) == 2052 && float(three * three - one) == 8);
  EXPECT(__half_as_ushort(one / three) == 0x3555 && __hisinf(-big * big) == -1 &&
         float(__hsub_sat(one, three)) == 0);
  EXPECT(float(__clamp_01(three)) == 1 && float(__clamp_01(__hneg(three))) == 0 && float(__clamp_01(__float2half(0.5f))) == 0.5f);
  // The product, 2049, is a tie, which the tiny addend breaks. Rounding to a float on the way would lose it.
  EXPECT(float(__hfma(three, half(683.0f), half(0x1p-24f))) == 2050);
  EXPECT(float(hsqrt(three * three)) == 3 && float(hrint(half(2.5f))) == 2 && float(hexp2(three)) == 8);
  EXPECT(__half2int_rd(-one / three) == -1 && __half2short_rz(big * half(20.0f)) == 32767 &&
         float(__int2half_ru(opaque(2049))) == 2050);
}

CASE(half_comparisons_tell_ordered_from_unordered) IN_KERNEL(1, 1) {
  const half one = opaque(1.0f), two = opaque(2.0f), nan = __ushort_as_half(opaque(0x7e00));
  EXPECT(one < two && __hle(one, one) && __hne(one, two) && !__hgeu(one, two) && __hisnan(nan) &&
         !__hisnan(one));
  EXPECT(!__heq(nan, nan) && !__hne(nan, one) && __hneu(nan, one) && __hequ(nan, one) && __hltu(nan, one) &&
         !__hlt(nan, one));
  EXPECT(one == HIPRT_ONE_FP16 && float(HIPRT_MAX_NORMAL_FP16) == 65504 && float(HIPRT_ONE_BF16) == 1);
  EXPECT(__hmax(nan, one) == one && __hmin(two, one) == one && __hisnan(__hmin_nan(one, nan)));
}

CASE(pairs_work_on_both_elements) IN_KERNEL(1, 1) {
  const half2 a = __floats2half2_rn(opaque(1.0f), 4), b = __float2half2_rn(2);
  EXPECT(__half22float2(a * b + a) == make_float2(3, 12) &&
         __half22float2(__hfma2(a, a, b)) == make_float2(3, 18));
  EXPECT(__half22float2(__hlt2(a, b)) == make_float2(1, 0) && !__hblt2(a, b) && __hbne2(a, b));
  EXPECT(__low2float(__lowhigh2highlow(a)) == 4 && __high2float(__lows2half2(b, a)) == 1 &&
         __high2float(h2sqrt(a)) == 2);
  const __hip_bfloat162 c = __floats2bfloat162_rn(opaque(256.0f), 3);
  EXPECT(__bfloat1622float2(__hfma2(c, c, c)) == make_float2(65536, 12));
  EXPECT(__bfloat1622float2(__hadd2(c, __bfloat162bfloat162(__float2bfloat16(1)))) == make_float2(256, 4));
}

CASE(one_number_fills_a_pair_of_halves) IN_KERNEL(1, 1) {
  half2 a(opaque(1.5f));
  const half2 b = half2(2) * a + 1.0;
  a *= 4;
  EXPECT(__half22float2(a) == make_float2(6, 6) && __half22float2(b) == make_float2(4, 4));
  EXPECT(amd_mixed_dot(a, b, 0.5f, false) == 48.5f && __half2_raw(a).y == 0x4600);
}

// One thread for each finite encoding looks at the gap up to the next.
template <class Fp8>
__device__ bool converts_rightly(unsigned bits, unsigned largest, int fraction_bits, int bias) {
  if (bits >= largest) return Fp8(3e9f).__x == largest && Fp8(-3e9).__x == (largest | 0x80);
  const double low = decoded(bits, fraction_bits, bias), middle = (low + decoded(bits + 1, fraction_bits, bias)) / 2;
  const Fp8 exact = low;
  const __half widened = exact;
  return exact.__x == bits && float(exact) == low && __half2float(widened) == low &&
         Fp8(float(middle)).__x == bits + bits % 2 && Fp8(middle * (1 - 0x1p-40)).__x == bits &&
         Fp8(-middle * (1 + 0x1p-40)).__x == (bits | 0x80) + 1;
}

CASE(every_fp8_converts_exactly_and_every_gap_rounds_rightly) IN_KERNEL(1, 128) {
  EXPECT(converts_rightly<__hip_fp8_e4m3>(threadIdx.x, 0x7e, 3, 7));
  EXPECT(converts_rightly<__hip_fp8_e5m2>(threadIdx.x, 0x7b, 2, 15));
  EXPECT(converts_rightly<__hip_fp8_e4m3_fnuz>(threadIdx.x, 0x7f, 3, 8));
  EXPECT(converts_rightly<__hip_fp8_e5m2_fnuz>(threadIdx.x, 0x7f, 2, 16));
}

CASE(each_fp8_has_its_own_zeros_infinities_and_nans) IN_KERNEL(1, 1) {
  const float nan = __int_as_float(opaque(0x7fc00000)), large = opaque(1e9f);
  EXPECT(__hip_fp8_e4m3(-0.0f).__x == 0x80 && __hip_fp8_e4m3_fnuz(-1e-9f).__x == 0);
  EXPECT(__hip_fp8_e4m3(nan).__x == 0x7f && __hip_fp8_e5m2_fnuz(nan).__x == 0x80 && isnan(float(__hip_fp8_e5m2(nan))));
  EXPECT(__hip_cvt_float_to_fp8(large, __HIP_NOSAT, __HIP_E5M2) == 0x7c &&
         __hip_cvt_float_to_fp8(large, __HIP_NOSAT, __HIP_E4M3) == 0x7f &&
         __hip_cvt_float_to_fp8(large, __HIP_NOSAT, __HIP_E4M3_FNUZ) == 0x80);
  EXPECT(static_cast<signed char>(__hip_fp8_e4m3(large)) == 127 && int(__hip_fp8_e5m2(-6)) == -6);
}

CASE(fp8s_pack_in_twos_and_fours) IN_KERNEL(1, 1) {
  const float4 four = make_float4(opaque(1.0f), 2, -3, 0.5f);
  EXPECT(__hip_fp8x4_e4m3(four).__x == 0x30c44038 && float4(__hip_fp8x4_e5m2_fnuz(four)) == four);
  const __hip_fp8x2_e5m2 two(__floats2half2_rn(four.x, four.z));
  EXPECT(two.__x == 0xc23c && __half22float2(static_cast<__half2>(two)) == make_float2(1, -3));
  EXPECT(__half2float(static_cast<__half>(__hip_fp8_e4m3(four.z))) == -3);
}

CASE(narrow_floats_add_atomically_and_shuffle) IN_KERNEL(1, 64) {
  atomicAdd(ZEROS(half) + 1, half(1.0f));
  unsafeAtomicAdd(ZEROS(half2) + 1, __floats2half2_rn(2, -1));
  atomicAdd(ZEROS(__hip_bfloat16) + 4, __float2bfloat16(2));
  __syncthreads();
  EXPECT(__half22float2(ZEROS(half2)[0]) == make_float2(0, 64) &&
         __half22float2(ZEROS(half2)[1]) == make_float2(128, -64));
  EXPECT(__bfloat162float(ZEROS(__hip_bfloat16)[4]) == 128);
  EXPECT(float(__shfl_xor(half(float(threadIdx.x)), 1)) == float(threadIdx.x ^ 1));
  EXPECT(__high2float(__shfl_xor(__floats2half2_rn(0, float(threadIdx.x)), 2)) == float(threadIdx.x ^ 2));
}

CASE(the_older_bfloat16_computes_and_keeps_a_nan) IN_KERNEL(1, 1) {
  hip_bfloat16 a(opaque(1.5f));
  a *= hip_bfloat16(-4.0f);
  EXPECT(operator<(a, -a) && operator==(a, a) && !operator>=(a, -a) && a < 0.5f);
  EXPECT(float(++a) == -5 && a < -a && (-a).data == 0x40a0);
  EXPECT(std::isnan(hip_bfloat16(__int_as_float(opaque(0x7f800001)))) &&
         std::isinf(hip_bfloat16(opaque(3.4e38f))));
}
