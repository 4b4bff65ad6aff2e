// HIP's names for the instructions that move data between lanes. cpu/amd_lanes.h is the cpu back end's.
#pragma once

#include "../cpu/warp.h"

#define HIPSHARE_WRAPPED_(T, suffix)                                                                           \
  HIPSHARE_INLINE_ T __hip_ds_bpermute##suffix(int address, T value) {                                         \
    return __hipshare::same_bits<T>(__builtin_amdgcn_ds_bpermute(address, __hipshare::same_bits<int>(value))); \
  }                                                                                                            \
  HIPSHARE_INLINE_ T __hip_ds_permute##suffix(int address, T value) {                                          \
    return __hipshare::same_bits<T>(__builtin_amdgcn_ds_permute(address, __hipshare::same_bits<int>(value)));  \
  }                                                                                                            \
  template <int pattern>                                                                                       \
  HIPSHARE_INLINE_ T __hip_ds_swizzle##suffix##_N(T value) {                                                   \
    return __hipshare::same_bits<T>(__builtin_amdgcn_ds_swizzle(__hipshare::same_bits<int>(value), pattern));  \
  }
HIPSHARE_WRAPPED_(unsigned, )
HIPSHARE_WRAPPED_(float, f)
#undef HIPSHARE_WRAPPED_

template <int control, int rows, int banks, bool zeroes>
HIPSHARE_INLINE_ int __hip_move_dpp_N(int value) {
  return __builtin_amdgcn_update_dpp(value, value, control, rows, banks, zeroes);
}

// The patterns are part of the instructions, and so must be constants.
#define __hip_ds_swizzle(value, pattern) __hip_ds_swizzle_N<(pattern)>(value)
#define __hip_ds_swizzlef(value, pattern) __hip_ds_swizzlef_N<(pattern)>(value)
#define __hip_move_dpp(value, control, rows, banks, zeroes) __hip_move_dpp_N<(control), (rows), (banks), (zeroes)>(value)

HIPSHARE_INLINE_ unsigned __mbcnt_lo(unsigned mask, unsigned base) { return __builtin_amdgcn_mbcnt_lo(mask, base); }
HIPSHARE_INLINE_ unsigned __mbcnt_hi(unsigned mask, unsigned base) { return __builtin_amdgcn_mbcnt_hi(mask, base); }
