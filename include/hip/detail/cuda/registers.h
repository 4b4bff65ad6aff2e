// HIP's functions that read the GPU's special registers.
#pragma once

#define HIPSHARE_READ_REGISTER_(Result, name, ptx_name)        \
  __device__ __forceinline__ Result name() {                   \
    unsigned value;                                            \
    asm volatile("mov.u32 %0, %%" ptx_name ";" : "=r"(value)); \
    return value;                                              \
  }
HIPSHARE_READ_REGISTER_(unsigned, __lane_id, "laneid")
HIPSHARE_READ_REGISTER_(unsigned, __smid, "smid")
HIPSHARE_READ_REGISTER_(unsigned long long, __lanemask_eq, "lanemask_eq")
HIPSHARE_READ_REGISTER_(unsigned long long, __lanemask_lt, "lanemask_lt")
HIPSHARE_READ_REGISTER_(unsigned long long, __lanemask_gt, "lanemask_gt")
#undef HIPSHARE_READ_REGISTER_

// Nanoseconds, on a clock that all multiprocessors share.
__device__ __forceinline__ long long wall_clock64() {
  long long nanoseconds;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(nanoseconds));
  return nanoseconds;
}

__device__ __forceinline__ long long __clock64() { return clock64(); }
__device__ __forceinline__ long long __clock() { return clock64(); }
