// How the blocks of a cooperative launch wait for each other, through ockl, which knows what AMD's runtime has set up
// for each kind of GPU. cpu/grid.h is the cpu back end's.
#pragma once

extern "C" {
__device__ __attribute__((const)) int __ockl_grid_is_valid();
__device__ __attribute__((convergent)) void __ockl_grid_sync();
__device__ __attribute__((const)) int __ockl_multi_grid_is_valid();
__device__ __attribute__((const)) unsigned __ockl_multi_grid_num_grids();
__device__ __attribute__((const)) unsigned __ockl_multi_grid_grid_rank();
__device__ __attribute__((const)) unsigned __ockl_multi_grid_size();
__device__ __attribute__((const)) unsigned __ockl_multi_grid_thread_rank();
__device__ __attribute__((const)) size_t __ockl_get_global_linear_id();
__device__ __attribute__((convergent)) void __ockl_multi_grid_sync();
}

namespace __hipshare {

HIPSHARE_INLINE_ bool is_cooperative() { return __ockl_grid_is_valid() != 0; }
HIPSHARE_INLINE_ unsigned long long grids_in_team() {
  return __ockl_multi_grid_is_valid() ? __ockl_multi_grid_num_grids() : 0;
}
HIPSHARE_INLINE_ unsigned long long rank_in_team() { return __ockl_multi_grid_grid_rank(); }
// ockl ranks a grid's threads in another order than HIP's groups do.
HIPSHARE_INLINE_ unsigned long long threads_before_grid() {
  return __ockl_multi_grid_thread_rank() - static_cast<unsigned>(__ockl_get_global_linear_id());
}
HIPSHARE_INLINE_ unsigned long long threads_in_team() { return __ockl_multi_grid_size(); }

// In ockl the block's first thread stands for it.
HIPSHARE_INLINE_ void require_first_thread() {
  if (!__syncthreads_or(rank_in_block() == 0)) {
    refuse_group("a block's first thread must not return before the grid is synchronised");
  }
}

// The ockl of ROCm 6 has a fence only before it waits, so a cache could still hold what others have since changed.
HIPSHARE_INLINE_ void sync_cooperative_grid() {
  require_first_thread();
  __ockl_grid_sync();
  __threadfence();
}

HIPSHARE_INLINE_ void sync_team() {
  require_first_thread();
  __ockl_multi_grid_sync();
  __threadfence_system();
}

// Nor has it a barrier in two halves. One word serves all launches, since AMD's runtime gives a device's cooperative
// ones to one queue, in turn.
HIPSHARE_DEVICE_ unsigned* barrier_word() {
  static __device__ unsigned word;
  return &word;
}

}  // namespace __hipshare

#include "../library/grid_barrier.h"
