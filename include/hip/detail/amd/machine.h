// Fences, clocks and the compute unit's number, on the amd back end. A part of cpu/sync.h.
#pragma once

HIPSHARE_INLINE_ void __threadfence_block() { __builtin_amdgcn_fence(__ATOMIC_SEQ_CST, "workgroup"); }
HIPSHARE_INLINE_ void __threadfence() { __builtin_amdgcn_fence(__ATOMIC_SEQ_CST, "agent"); }
HIPSHARE_INLINE_ void __threadfence_system() { __builtin_amdgcn_fence(__ATOMIC_SEQ_CST, ""); }

extern "C" __device__ __UINT64_TYPE__ __ockl_steadyctr_u64();
HIPSHARE_INLINE_ long long clock64() { return clock(); }
HIPSHARE_INLINE_ long long wall_clock64() { return static_cast<long long>(__ockl_steadyctr_u64()); }

// The unit's place among the GPU's parts, from the registers that identify the hardware. Numbers may have gaps.
HIPSHARE_INLINE_ unsigned __smid() {
#define HIPSHARE_FIELD_(number, offset, bits) __builtin_amdgcn_s_getreg(number | offset << 6 | (bits - 1) << 11)
#if defined(__gfx940__) || defined(__gfx941__) || defined(__gfx942__) || defined(__gfx950__)
  return HIPSHARE_FIELD_(20, 0, 4) << 6 | HIPSHARE_FIELD_(4, 13, 2) << 4 | HIPSHARE_FIELD_(4, 8, 4);
#elif defined(__GFX8__) || defined(__GFX9__)
  return HIPSHARE_FIELD_(4, 13, 3) << 4 | HIPSHARE_FIELD_(4, 8, 4);
#else
  return HIPSHARE_FIELD_(23, 18, 3) << 5 | HIPSHARE_FIELD_(23, 16, 1) << 4 | HIPSHARE_FIELD_(23, 10, 4);
#endif
#undef HIPSHARE_FIELD_
}
