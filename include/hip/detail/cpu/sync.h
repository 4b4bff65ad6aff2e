// Lanes, barriers, fences and clocks, on both routes and on the amd back end.
#pragma once

#include "../../hip_common.h"

#ifdef HIPSHARE_CLANG_
#include "../vector/threads.h"
#else
#include "threads.h"
#endif

HIPSHARE_INLINE_ unsigned long long __lanemask_eq() { return 1ull << __lane_id(); }
HIPSHARE_INLINE_ unsigned long long __lanemask_lt() { return __lanemask_eq() - 1; }
HIPSHARE_INLINE_ unsigned long long __lanemask_gt() { return ~0ull >> (64 - warpSize) & ~1ull << __lane_id(); }

HIPSHARE_INLINE_ void __syncthreads(HIPSHARE_SITE_) { __hipshare::cpu::barrier(site); }

HIPSHARE_INLINE_ int __syncthreads_count(int predicate, HIPSHARE_SITE_) {
  return static_cast<int>(__hipshare::cpu::count(predicate != 0, site));
}

HIPSHARE_INLINE_ int __syncthreads_or(int predicate, HIPSHARE_SITE_) {
  return __syncthreads_count(predicate, site) != 0;
}

HIPSHARE_INLINE_ int __syncthreads_and(int predicate, HIPSHARE_SITE_) {
  return __syncthreads_count(!predicate, site) == 0;
}

#ifdef HIPSHARE_AMD_
#include "../amd/machine.h"
#else
// A block's threads share one host thread. A fence in a loop is a sign of waiting.
HIPSHARE_DEVICE_ void __threadfence_block() {
  __atomic_signal_fence(__ATOMIC_SEQ_CST);
  __hipshare::yield_in_spin();
}
HIPSHARE_DEVICE_ void __threadfence() {
  __sync_synchronize();
  __threadfence_block();
}
HIPSHARE_DEVICE_ void __threadfence_system() { __threadfence(); }

HIPSHARE_DEVICE_ long long clock64() { return __hipshare::cpu::nanoseconds(); }
HIPSHARE_DEVICE_ long long wall_clock64() { return clock64(); }

// The host's cores are not told apart.
HIPSHARE_DEVICE_ unsigned __smid() { return 0; }
#endif

// AMD has none, so a program may have its own.
template <class = void>
[[noreturn]] HIPSHARE_DEVICE_ void(__trap)(HIPSHARE_SITE_) {
  __hipshare::cpu::trap(site);
}

HIPSHARE_DEVICE_ long long __clock64() { return clock64(); }
HIPSHARE_DEVICE_ long long __clock() { return clock64(); }
