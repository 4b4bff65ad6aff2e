// The built-in functions of AMD's compiler that mean something on any device. Each is a macro for a function of
// ours, since clang keeps the names for itself.
#pragma once

#include <math.h>

#include "amd_functions.h"

#define __builtin_amdgcn_s_barrier __syncthreads
#define __builtin_amdgcn_wavefrontsize() (static_cast<unsigned>(warpSize))
#define __builtin_amdgcn_workitem_id_x() (threadIdx.x + 0u)
#define __builtin_amdgcn_workitem_id_y() (threadIdx.y + 0u)
#define __builtin_amdgcn_workitem_id_z() (threadIdx.z + 0u)
#define __builtin_amdgcn_workgroup_id_x() (blockIdx.x + 0u)
#define __builtin_amdgcn_workgroup_id_y() (blockIdx.y + 0u)
#define __builtin_amdgcn_workgroup_id_z() (blockIdx.z + 0u)
#define __builtin_amdgcn_workgroup_size_x() (static_cast<unsigned short>(blockDim.x))
#define __builtin_amdgcn_workgroup_size_y() (static_cast<unsigned short>(blockDim.y))
#define __builtin_amdgcn_workgroup_size_z() (static_cast<unsigned short>(blockDim.z))
#define __builtin_amdgcn_grid_size_x() (gridDim.x * blockDim.x)
#define __builtin_amdgcn_grid_size_y() (gridDim.y * blockDim.y)
#define __builtin_amdgcn_grid_size_z() (gridDim.z * blockDim.z)
#define __builtin_amdgcn_s_memtime clock64
#define __builtin_amdgcn_s_memrealtime wall_clock64

// Advice on the order and timing of a GPU's instructions.
template <class... Advice>
HIPSHARE_DEVICE_ void __hipshare_advise(Advice...) {}
#define __builtin_amdgcn_s_waitcnt __hipshare_advise
#define __builtin_amdgcn_s_setprio __hipshare_advise
#define __builtin_amdgcn_sched_barrier __hipshare_advise
#define __builtin_amdgcn_sched_group_barrier __hipshare_advise
#define __builtin_amdgcn_iglp_opt __hipshare_advise

// Hints for a GPU's caches, which mean a plain load and store. clang's own crash its x86 code generator for a `short`.
template <class Value>
HIPSHARE_ANYWHERE_ Value __hipshare_load(const Value* from) {
  return *from;
}
template <class Value, class Target>
HIPSHARE_ANYWHERE_ void __hipshare_store(Value value, Target* to) {
  *to = value;
}
#define __builtin_nontemporal_load(...) __hipshare_load(__VA_ARGS__)
#define __builtin_nontemporal_store(...) __hipshare_store(__VA_ARGS__)

#if !defined(__clang__) && !defined(HIPSHARE_NVCC_)
#define __builtin_assume(...) static_cast<void>(sizeof(__VA_ARGS__))
#endif

// The vector compiler takes clang's own of these two, which programs also declare for themselves.
#ifndef __HIPSHARE_VECTOR__
// A pause in a waiting loop. On AMD's GPUs a unit is 64 cycles.
extern "C" HIPSHARE_DEVICE_ void __builtin_amdgcn_s_sleep(int units) {
#ifdef HIPSHARE_NVCC_
  __nanosleep(32u * static_cast<unsigned>(units));
#else
  static_cast<void>(units);
  __hipshare::yield_in_spin();
#endif
}

template <class... Spaces>
HIPSHARE_DEVICE_ void __builtin_amdgcn_fence(int, const char* scope, Spaces...) {
  // Those are "wavefront" and "workgroup".
  *scope == 'w' ? __threadfence_block() : __threadfence_system();
}
#endif

// `base` plus the number of lanes before this one that `mask` has, for the lower or the upper 32 lanes.
HIPSHARE_DEVICE_ unsigned __mbcnt_lo(unsigned mask, unsigned base) {
  return base + static_cast<unsigned>(__popc(static_cast<unsigned>(__lanemask_lt()) & mask));
}
HIPSHARE_DEVICE_ unsigned __mbcnt_hi(unsigned mask, unsigned base) {
  return base + static_cast<unsigned>(__popc(static_cast<unsigned>(1ull * __lanemask_lt() >> 32) & mask));
}
#define __builtin_amdgcn_mbcnt_lo __mbcnt_lo
#define __builtin_amdgcn_mbcnt_hi __mbcnt_hi

// A selector below 8 picks a byte, from the low word first. 8 to 11 spread the sign of an odd byte, 12 gives
// zeros, and the rest give ones.
HIPSHARE_DEVICE_ unsigned __hipshare_perm_byte(unsigned high, unsigned low, unsigned selector) {
  const unsigned index = selector < 8 ? selector : 2 * selector + 1;
  const unsigned byte = (index & 4 ? high : low) >> 8 * (index & 3) & 0xff;
  return selector < 8 ? byte : selector < 12 ? (byte >> 7) * 0xff : selector == 12 ? 0 : 0xff;
}
HIPSHARE_DEVICE_ unsigned __hipshare_perm(unsigned high, unsigned low, unsigned selectors) {
  return __hipshare_perm_byte(high, low, selectors & 0xff) | __hipshare_perm_byte(high, low, selectors >> 8 & 0xff) << 8 |
         __hipshare_perm_byte(high, low, selectors >> 16 & 0xff) << 16 | __hipshare_perm_byte(high, low, selectors >> 24) << 24;
}
#define __builtin_amdgcn_perm __hipshare_perm

HIPSHARE_DEVICE_ unsigned __hipshare_alignbit(unsigned high, unsigned low, unsigned bits) {
  return __funnelshift_r(low, high, bits);
}
HIPSHARE_DEVICE_ unsigned __hipshare_alignbyte(unsigned high, unsigned low, unsigned bytes) {
  return __funnelshift_r(low, high, 8 * bytes);
}
#define __builtin_amdgcn_alignbit __hipshare_alignbit
#define __builtin_amdgcn_alignbyte __hipshare_alignbyte
#define __builtin_amdgcn_ubfe __hipshare_ubfe
#define __builtin_amdgcn_sbfe __hipshare_sbfe

// The sum of the products of four pairs of bytes, each word's read as signed or not.
HIPSHARE_DEVICE_ int __hipshare_dot4(bool a_is_signed, unsigned a, bool b_is_signed, unsigned b) {
  const auto byte = [](bool is_signed, unsigned word, unsigned index) {
    return static_cast<int>((is_signed ? __hipshare_sbfe(word, 8 * index, 8) : __hipshare_ubfe(word, 8 * index, 8)));
  };
  const auto product = [&](unsigned index) { return byte(a_is_signed, a, index) * byte(b_is_signed, b, index); };
  return product(0) + product(1) + product(2) + product(3);
}
HIPSHARE_DEVICE_ int __hipshare_sudot4(bool a_is_signed, int a, bool b_is_signed, int b, int sum, bool clamps) {
  const long long all = 1ll * sum + __hipshare_dot4(a_is_signed, static_cast<unsigned>(a), b_is_signed, static_cast<unsigned>(b));
  return static_cast<int>(clamps && all != static_cast<int>(all) ? (all < 0 ? -0x80000000ll : 0x7fffffff) : all);
}
HIPSHARE_DEVICE_ int __hipshare_sdot4(int a, int b, int sum, bool clamps) {
  return __hipshare_sudot4(true, a, true, b, sum, clamps);
}
HIPSHARE_DEVICE_ unsigned __hipshare_udot4(unsigned a, unsigned b, unsigned sum, bool clamps) {
  const unsigned all = sum + static_cast<unsigned>(__hipshare_dot4(false, a, false, b));
  return clamps && all < sum ? ~0u : all;
}
template <class Halves>
HIPSHARE_DEVICE_ float __hipshare_fdot2(Halves a, Halves b, float sum, bool clamps) {
  const float all = float(a[0]) * float(b[0]) + float(a[1]) * float(b[1]) + sum;
  return clamps ? __saturatef(all) : all;
}
#define __builtin_amdgcn_sudot4 __hipshare_sudot4
#define __builtin_amdgcn_sdot4 __hipshare_sdot4
#define __builtin_amdgcn_udot4 __hipshare_udot4
#define __builtin_amdgcn_fdot2 __hipshare_fdot2

// The hardware's logarithm is to base 2, and its angles are in turns.
HIPSHARE_DEVICE_ float __hipshare_rcpf(float x) { return 1 / x; }
HIPSHARE_DEVICE_ double __hipshare_rcp(double x) { return 1 / x; }
HIPSHARE_DEVICE_ float __hipshare_sinf(float turns) { return sinpif(2 * turns); }
HIPSHARE_DEVICE_ float __hipshare_cosf(float turns) { return cospif(2 * turns); }
HIPSHARE_DEVICE_ float __hipshare_fractf(float x) { return x == x ? fminf(x - floorf(x), 0x1.fffffep-1f) : x; }
HIPSHARE_DEVICE_ float __hipshare_fmed3f(float x, float y, float z) { return fmaxf(fminf(x, y), fminf(fmaxf(x, y), z)); }
#define __builtin_amdgcn_rcpf __hipshare_rcpf
#define __builtin_amdgcn_rcp __hipshare_rcp
#define __builtin_amdgcn_rsqf rsqrtf
#define __builtin_amdgcn_rsq rsqrt
#define __builtin_amdgcn_sqrtf sqrtf
#define __builtin_amdgcn_sqrt sqrt
#define __builtin_amdgcn_exp2f exp2f
#define __builtin_amdgcn_logf log2f
#define __builtin_amdgcn_sinf __hipshare_sinf
#define __builtin_amdgcn_cosf __hipshare_cosf
#define __builtin_amdgcn_fractf __hipshare_fractf
#define __builtin_amdgcn_fmed3f __hipshare_fmed3f
