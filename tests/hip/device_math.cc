#include "support/harness.hh"
#include "support/in_kernel.hh"
#include "support/results.hh"

#include <hip/hip_math_constants.h>

#include <algorithm>
#include <climits>
#include <cmath>

// The bounds are what NVIDIA's functions promise.
__device__ bool close(double got, double wanted) { return fabs(got - wanted) <= 4e-15 * fabs(wanted); }
__device__ bool close(float got, double wanted) { return fabs(got - wanted) <= 2e-6 * fabs(wanted); }

#define EXPECT_VALUE(name, x, wanted) \
  EXPECT(close(name(opaque<double>(x)), wanted) && close(name##f(opaque<float>(x)), wanted))

// The wanted values were worked out to 400 digits with mpmath.
CASE(special_functions_give_known_values) IN_KERNEL(1, 1) {
  EXPECT_VALUE(rsqrt, 2, 0.7071067811865476);
  EXPECT_VALUE(rcbrt, 5, 0.5848035476425733);
  EXPECT_VALUE(sinpi, 0.125, 0.3826834323650898);
  EXPECT_VALUE(sinpi, -1001.75, 0.7071067811865476);
  EXPECT_VALUE(cospi, 0.125, 0.9238795325112867);
  EXPECT_VALUE(cospi, 7.4375, -0.19509032201612828);
  EXPECT_VALUE(erfinv, 0.25, 0.2253120550121781);
  EXPECT_VALUE(erfinv, -0.9375, -1.3171503349861307);
  EXPECT_VALUE(erfcinv, 0x1p-100, 8.163048919217452);
  EXPECT_VALUE(erfcinv, 1.75, -0.8134198475976185);
  EXPECT_VALUE(erfcx, -1.5, 18.653886256262734);
  EXPECT_VALUE(erfcx, 8, 0.06998516620088092);
  EXPECT_VALUE(erfcx, 50, 0.011281536265323773);
  EXPECT_VALUE(normcdf, 1, 0.8413447460685429);
  EXPECT_VALUE(normcdf, -4, 3.1671241833119924e-05);
  EXPECT_VALUE(normcdfinv, 0.96875, 1.8627318674216515);
  EXPECT_VALUE(normcdfinv, 0x1p-30, -6.009353565530744);
  EXPECT_VALUE(cyl_bessel_i0, 2.5, 3.289839144050123);
  EXPECT_VALUE(cyl_bessel_i1, -12, -18141.348781638833);
}

CASE(special_functions_handle_the_ends_of_their_domains) IN_KERNEL(1, 1) {
  EXPECT(sinpi(opaque(1e15 + 1)) == 0 && cospi(opaque(2.5)) == 0 && cospif(opaque(3.0f)) == -1);
  EXPECT(erfinv(opaque(-1.0)) == -HIP_INF && isnan(erfinvf(opaque(1.5f))) && erfinv(opaque(0.0)) == 0);
  EXPECT(erfcinvf(opaque(0.0f)) == HIP_INF_F && normcdfinv(opaque(0.5)) == 0 && erfcx(opaque(HIP_INF)) == 0);
  EXPECT(rsqrtf(opaque(0.0f)) == HIP_INF_F && norm3d(opaque(HIP_INF), HIP_NAN, 0.0) == HIP_INF);
}

CASE(numbers_are_classed_under_the_c_librarys_own_names) IN_KERNEL(1, 1) {
  const float nan = opaque(HIP_NAN_F), low = opaque(-HIP_INF_F);
  EXPECT(__isnanf(nan) && !__isnan(double(low)) && __isinff(low) && !__finitef(low) && __finite(opaque(1.0)));
  EXPECT(__signbitf(low) && !__signbit(opaque(0.0)));
}

CASE(lengths_do_not_overflow_on_the_way) IN_KERNEL(1, 1) {
  const double elements[] = {opaque(1.0), 2, 4, 10};
  EXPECT(close(norm(4, elements), 11) && close(rnorm(2, elements + 1), 1 / sqrt(20.0)));
  EXPECT(close(norm3d(opaque(2e200), 3e200, 6e200), 7e200) && close(rhypotf(opaque(3e30f), 4e30f), 2e-31));
  EXPECT(close(norm4df(opaque(1.0f), 2, 4, 10), 11) && close(rnorm3df(opaque(2.0f), 3, 6), 1.0 / 7));
}

CASE(fast_functions_are_near_the_accurate_ones) IN_KERNEL(1, 1) {
  const float half = opaque(0.5f);
  EXPECT(close(__expf(half), 1.6487212707) && close(__exp10f(half), 3.1622776602) &&
         close(__powf(2, half), HIP_SQRT_TWO));
  EXPECT(close(__logf(half), -HIP_LN2) && close(__log2f(half), -1) && close(__log10f(half), -HIP_LG2));
  EXPECT(close(__sinf(half), 0.4794255386) && close(__cosf(half), 0.8775825619) &&
         close(__tanf(half), 0.5463024898));
  EXPECT(close(__fdividef(1, half), 2) && close(powif(half, -3), 8) && __frsqrt_rn(half * half) == 2);
  EXPECT(__saturatef(half) == half && __saturatef(-half) == 0 && __saturatef(3 * half) == 1 &&
         __saturatef(opaque(HIP_NAN_F)) == 0);
  EXPECT(std::sqrtf(half * half) == half && std::floorf(half) == 0);
  float sine, cosine;
  sincospif(half, &sine, &cosine);
  EXPECT(sine == 1 && cosine == 0);
  __sincosf(half, &sine, &cosine);
  EXPECT(close(sine / cosine, 0.5463024898));
}

CASE(arithmetic_rounds_as_its_name_says) IN_KERNEL(1, 1) {
  const float one = opaque(1.0f), tiny = 0x1p-30f, above = 1 + 0x1p-23f, below = 1 - 0x1p-24f;
  EXPECT(__fadd_rn(one, tiny) == 1 && __fadd_ru(one, tiny) == above && __fadd_rd(one, tiny) == 1);
  EXPECT(__fsub_rz(one, tiny) == below && __fsub_rz(tiny, one) == -below && __fsub_rd(tiny, one) == -1);
  EXPECT(__fmul_ru(above * one, above) == 1 + 0x3p-23f && __fmul_rz(above * one, above) == 1 + 0x2p-23f);
  EXPECT(__fdiv_rd(one, 3) == 0x1.555554p-2f && __frcp_ru(3 * one) == 0x1.555556p-2f);
  EXPECT(__fsqrt_rd(2 * one) == 0x1.6a09e6p0f && __fsqrt_ru(2 * one) == 0x1.6a09e8p0f);
  EXPECT(__fmaf_rn(above * one, above, -1 - 0x2p-23f) == 0x1p-46f && __fmaf_ru(one, one, tiny) == above);
  EXPECT(__fadd_rn(__fmul_rn(above * one, above), -1 - 0x2p-23f) == 0);
  EXPECT(__dadd_ru(one, 0x1p-80) == 1 + 0x1p-52 && __ddiv_ru(one, 3) == 0x1.5555555555556p-2 &&
         __fma_rd(one, 1, -0x1p-80) < 1);
  EXPECT(one + tiny == 1 && one - tiny == 1);  // The mode is the nearest again.
}

CASE(quotients_and_roots_round_as_named_at_the_ends_of_their_range) IN_KERNEL(1, 1) {
  const double least = opaque(0x1p-1074), most = opaque(0x1.fffffffffffffp1023);
  EXPECT(__ddiv_ru(least, 3) == least && __ddiv_rd(least, 3) == 0 && __ddiv_rd(-least, 3) == -least);
  EXPECT(__ddiv_rz(most, 0.5) == most && __ddiv_ru(most, -0.5) == -most && __ddiv_rd(most, 0) == HIP_INF);
  EXPECT(__ddiv_ru(6 * least, 3) == 2 * least && __dsqrt_ru(least) == 0x1p-537);
  EXPECT(__dsqrt_rd(2 * least) == 0x1.6a09e667f3bccp-537 && __dsqrt_ru(2 * least) == 0x1.6a09e667f3bcdp-537);
  EXPECT(__double2float_rz(most) == 0x1.fffffep127f && __double2float_ru(least) == 0x1p-149f);
  EXPECT(__ll2float_rd(opaque(LLONG_MAX)) == 0x1.fffffep62f && __ll2float_rz(opaque(LLONG_MIN)) == -0x1p63f);
}

CASE(the_c_plus_plus_librarys_names_take_floats_and_integers) IN_KERNEL(1, 1) {
  const float x = opaque(0.5f);
  EXPECT(close(std::sin(2000 * x), 0.8268795405) && close(std::tanh(x), 0.4621171573) && close(std::erf(x), 0.5204998778));
  EXPECT(close(std::pow(x, 1.5f), 0.3535533906) && close(std::atan2(x, 2.0f), 0.2449786631) && std::lround(5 * x) == 3);
  EXPECT(std::nextafter(x, 1.0f) == x + 0x1p-24f && std::scalbn(x, 3) == 4 && std::fmod(7 * x, 2.0f) == 1.5f);
  EXPECT(close(std::exp(opaque(1)), 2.718281828459045) && close(std::log(opaque(10u)), 2.302585092994046));
  EXPECT(close(std::pow(x, opaque(3)), 0.125) && close(std::sqrt(opaque(2)), 1.4142135623730951));
}

CASE(bessel_functions_have_every_order) IN_KERNEL(1, 1) {
  const double x = opaque(2.5);
  // NVIDIA's functions promise only a small absolute error.
  const auto near = [](double got, double wanted) { return fabs(got - wanted) < 1e-11; };
  EXPECT(near(jn(2, x), 0.446059058439617) && near(jn(9, x), 1.754195761768e-5));
#ifndef __HIPSHARE_CUDA__
  EXPECT(jn(4, 0 * x) == 0);  // NVIDIA's own gives a NaN.
#endif
  EXPECT(near(jn(3, -4 * x), -0.058379379305187) && near(yn(3, x), -0.756055496753671));
}

CASE(conversions_round_as_named_and_saturate) IN_KERNEL(1, 1) {
  const float x = opaque(-2.5f);
  EXPECT(__float2int_rn(x) == -2 && __float2int_rz(x) == -2 && __float2int_ru(x) == -2 &&
         __float2int_rd(x) == -3);
  EXPECT(__float2int_rn(1 - x) == 4 && __double2ll_ru(-x) == 3 && __float2uint_rz(x) == 0);
  EXPECT(__float2int_rn(x * 1e20f) == INT_MIN && __float2int_rz(x * -1e20f) == INT_MAX);
  EXPECT(__double2ull_rn(x * -1e30) == ULLONG_MAX && __float2int_rn(opaque(HIP_NAN_F)) == 0);
  EXPECT(__int2float_rn(opaque(16777217)) == 16777216 && __int2float_ru(opaque(16777217)) == 16777218);
  EXPECT(__ull2float_rz(opaque(ULLONG_MAX)) == 0x1.fffffep63f &&
         __ull2double_ru(opaque(ULLONG_MAX)) == 0x1p64);
  EXPECT(__double2float_rd(opaque(0.1)) == 0x1.999998p-4f && __double2float_ru(opaque(0.1)) == 0.1f);
  EXPECT(__float_as_uint(x) == 0xc0200000 && __int_as_float(opaque(0x3f800000)) == 1);
  EXPECT(__double_as_longlong(-x) == 0x4004000000000000 && __double2hiint(-x) == 0x40040000);
  EXPECT(__double2loint(__hiloint2double(opaque(0x3ff00000), -2)) == -2 &&
         __hiloint2double(opaque(0x3ff00000), 1) == 1 + 0x1p-52);
}

CASE(integer_intrinsics_give_known_values) IN_KERNEL(1, 1) {
  const unsigned x = opaque(0x12345678u), zero = opaque(0u);
  const unsigned long long wide = 1ull * x << 32;
  EXPECT(__popc(x) == 13 && __popcll(wide | x) == 26 && __clz(x) == 3 && __clz(zero) == 32 &&
         __clzll(zero) == 64);
  EXPECT(__ffs(x) == 4 && __ffs(zero) == 0 && __ffsll(wide) == 36 && __brev(x) == 0x1e6a2c48 &&
         __brevll(wide) == 0x1e6a2c48);
  EXPECT(__mul24(0x7fffffff + zero, 5) == -5 && __umul24(x, 2) == 0x68acf0 && __mulhi(x, -16) == -2 &&
         __umulhi(x, 256) == 0x12);
  EXPECT(__umul64hi(wide, 256) == 0x12 && __mul64hi(wide, -16) == -2 &&
         __byte_perm(x, 0x9abcdef0, 0x0743) == 0x789af012);
  EXPECT(__funnelshift_l(x, 0xa, 36) == 0xa1 && __funnelshift_lc(x, 0xa, 36) == x);
  EXPECT(__funnelshift_r(x, 0xa, 36) == 0xa1234567 && __funnelshift_rc(x, 0xa, 36) == 0xa);
  EXPECT(__hadd(opaque(INT_MAX), INT_MAX - 1) == INT_MAX - 1 && __rhadd(opaque(-3), 0) == -1 &&
         __hadd(opaque(-3), 0) == -2);
  EXPECT(__uhadd(~zero, 2) == 0x80000000 && __urhadd(~zero, 2) == 0x80000001);
  EXPECT(__sad(opaque(-3), 4, 10) == 17 && __usad(zero, 4, 1) == 5 && __ldg(ZEROS(float4)).w == 0);
  EXPECT(__bitextract_u32(x, 8, 12) == 0x456 && __bitextract_u32(x, 8, 0) == 0 &&
         __bitextract_u64(wide, 52, 8) == 0x23);
  EXPECT(__bitinsert_u32(x, 0xfab, 4, 8) == 0x12345ab8 && __lastbit_u32_u64(wide) == 35 &&
         __lastbit_u32_u64(zero) == ~0u);
  EXPECT(__fns32(x, 0, 5) == 9 && __fns32(x, 8, -2) == 5 && __fns32(x, 2, 0) == ~0u &&
         __fns64(wide, 61, 1) == ~0u);
}

CASE(a_negative_int_that_is_made_unsigned_is_divided_in_64_bits) IN_KERNEL(1, 1) {
  const unsigned long long wide = static_cast<unsigned long long>(opaque(-63));
  EXPECT(wide % opaque(1000) == 553 && wide / opaque(1000) == 18446744073709551ull);
}

CASE(the_common_built_ins_of_amds_compiler_work) IN_KERNEL(1, 64) {
  __shared__ unsigned lanes[64];
  lanes[threadIdx.x] = __builtin_amdgcn_mbcnt_hi(~0u, __builtin_amdgcn_mbcnt_lo(~0u, 0));
  __builtin_amdgcn_s_sleep(1);
  __builtin_amdgcn_s_barrier();
  EXPECT(lanes[63 - threadIdx.x] == (63 - threadIdx.x) % warpSize);
}

CASE(min_and_max_take_mixed_types) IN_KERNEL(1, 1) {
  EXPECT(min(opaque(-1), 2) == -1 && max(opaque(-1), 2u) == UINT_MAX &&
         min(opaque(1ull << 40), 1ull << 41) == 1ull << 40);
  EXPECT(max(opaque(1.5f), 2.5) == 2.5 && min(opaque(HIP_NAN_F), 1.0f) == 1 &&
         max(1.0, opaque(HIP_NAN)) == 1);
  EXPECT(abs(opaque(-1.5f)) == 1.5f && abs(opaque(-(1LL << 40))) == 1LL << 40 && umin(opaque(3), 4) == 3);
}

struct Ranked {
  int rank;
  __device__ bool operator<(Ranked other) const { return rank < other.rank; }
  __device__ bool operator>(Ranked other) const { return rank > other.rank; }
};

CASE(min_and_max_are_templates_too) IN_KERNEL(1, 1) {
  EXPECT(min<int>(opaque(size_t{3}), -7) == -7 && max<unsigned char>(opaque(257), 2) == 2);
  EXPECT(max(Ranked{opaque(4)}, Ranked{9}).rank == 9 && min(Ranked{opaque(4)}, Ranked{9}).rank == 4);
}

CASE(min_and_max_compare_any_two_numbers_by_their_values) IN_KERNEL(1, 1) {
  __builtin_assume(threadIdx.x == 0);
  EXPECT(max(opaque(-0.5f), 0) == 0 && min(opaque(2), 2.5) == 2 && max(opaque(HIP_NAN_F), 1) == 1);
  EXPECT(min(opaque(size_t{3}), -1) == -1 && max(opaque(1L << 40), 5LL) == 1L << 40);
}

CASE(mixed_dot_products_add_and_clamp) IN_KERNEL(1, 1) {
  EXPECT(amd_mixed_dot(make_char4(opaque(-1), 2, 3, 4), make_char4(5, 6, 7, -8), 100, false) == 96);
  EXPECT(amd_mixed_dot(make_ushort2(opaque(65535), 65535), make_ushort2(65535, 2), 1u << 20, true) == UINT_MAX);
  EXPECT(amd_mixed_dot(opaque(0xf2), 0x37, 0, false) == 14 - 3 && amd_mixed_dot(opaque(0xf2u), 0x37u, 0u, false) == 14 + 45);
}

CASE(min_and_max_are_unambiguous_beside_those_of_std) {
  using namespace std;
  CHECK(min(1, 2) == 1 && max(size_t{1}, size_t{2}) == 2 && max(1.0f, 2.0f) == 2 && min('a', 'b') == 'a' &&
        abs(-2.5) == 2.5);
}

// Floats of every sign and exponent, and so zeros, subnormals, infinities and NaNs too.
__global__ void sweep(float* out, unsigned count) {
  const unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
  const float x = __uint_as_float(i << 14 | (i % 7 ? i * 2654435761u >> 18 : 0));
  out[i] = x, out[count + i] = expf(x), out[2 * count + i] = exp2f(x);
  out[3 * count + i] = logf(x), out[4 * count + i] = log2f(x);
}

CASE(exponentials_and_logarithms_are_near_their_values_in_every_lane) {
  const unsigned count = 1 << 18;
  Results<float> results(5 * count);
  sweep<<<count / 256, 256>>>(results.device(), count);
  const std::vector<float> all = results.read();
  for (unsigned i = 0; i < count; ++i) {
    const double x = all[i], wanted[] = {std::exp(x), std::exp2(x), std::log(x), std::log2(x)};
    for (unsigned which = 0; which < 4; ++which) {
      const float got = all[(which + 1) * count + i], rounded = static_cast<float>(wanted[which]);
      const double ulp = std::nextafter(std::fabs(rounded), INFINITY) - std::fabs(rounded);
      CHECK(std::isnan(rounded) ? std::isnan(got) : got == rounded || std::fabs(got - wanted[which]) <= 2.5 * ulp);
    }
  }
}

CASE(whole_powers_and_logarithms_are_exact_in_every_lane) IN_KERNEL(1, 64) {
  const int own = threadIdx.x;
  const float power = __uint_as_float((own + 100) << 23);
  EXPECT(exp2f(own - 27.0f) == power && log2f(power) == own - 27 && expf(0.0f * own) == 1);
#ifdef __HIPSHARE_CPU__
  EXPECT(powf(2, own - 27.0f) == power && pow(double(own), 2.0 + ZEROS(int)[own]) == own * own);
  EXPECT(int(powf(float(own), 3.0f + ZEROS(int)[own])) == own * own * own && int(pow(10.0, own % 9)) % 10 == (own % 9 == 0));
  EXPECT(log2(double(power)) == own - 27 && cbrtf(own * own * own) == own && hypotf(3.0f * own, 4.0f * own) == 5 * own);
  EXPECT(log10(pow(10.0, own % 9)) == own % 9 && log10f(powf(10, own % 9)) == own % 9);
#endif
}
