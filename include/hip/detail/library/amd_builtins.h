// The built-in functions of AMD's compiler that programs commonly call and that mean something on any device.
#pragma once

#include "function_kinds.h"

#define __builtin_amdgcn_s_barrier __syncthreads

// A pause in a waiting loop. On AMD's GPUs a unit is 64 cycles.
HIPSHARE_DEVICE_ void __builtin_amdgcn_s_sleep(int units) {
#ifdef __CUDACC__
  __nanosleep(32u * static_cast<unsigned>(units));
#else
  static_cast<void>(units);
  __hipshare::yield_in_spin();
#endif
}

// `base` plus the number of lanes before this one that `mask` has, for the lower or the upper 32 lanes.
HIPSHARE_DEVICE_ unsigned __builtin_amdgcn_mbcnt_lo(unsigned mask, unsigned base) {
  return base + static_cast<unsigned>(__popcll(__lanemask_lt() & mask));
}
HIPSHARE_DEVICE_ unsigned __builtin_amdgcn_mbcnt_hi(unsigned mask, unsigned base) {
  return base + static_cast<unsigned>(__popcll(__lanemask_lt() >> 32 & mask));
}
