// The cooperative groups that need no warp: any group, the block, the grid, and the grids on several devices.
#pragma once

#include "function_kinds.h"

// The cpu back end tells calls apart, and reports faults, by their place in the source. So the
// caller's place is passed on, in arguments that only that back end has.
#ifndef __HIPSHARE_CPU__
#define HIPSHARE_IF_CPU_(...)
#else
#define HIPSHARE_IF_CPU_(...) __VA_ARGS__
#endif

namespace __hipshare {

// Fails the kernel as a false assertion does.
HIPSHARE_DEVICE_ void refuse_group(const char* rule) {
#ifdef HIPSHARE_NVCC_
  __assert_fail(rule, __FILE__, __LINE__, "cooperative_groups");
#elif defined(HIPSHARE_AMD_)
  // A message would give every kernel that has a group a stack, and a need for atomics over PCIe.
  __builtin_trap();
#else
  cpu::assert_fail(rule, __FILE__, __LINE__, "cooperative_groups");
#endif
}

HIPSHARE_DEVICE_ unsigned rank_in_block() {
  return (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;
}
HIPSHARE_DEVICE_ unsigned block_size() { return blockDim.x * blockDim.y * blockDim.z; }
HIPSHARE_DEVICE_ unsigned long long rank_in_grid() {
  return (1ull * blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
}
HIPSHARE_DEVICE_ unsigned long long blocks_in_grid() { return 1ull * gridDim.x * gridDim.y * gridDim.z; }

}  // namespace __hipshare

#ifdef HIPSHARE_NVCC_
#include "../cuda/grid.h"
#elif defined(HIPSHARE_AMD_)
#include "../amd/grid.h"
#else
#include "../cpu/grid.h"
#endif

namespace cooperative_groups {

class coalesced_group;

// What every group converts to.
class thread_group {
 public:
  HIPSHARE_DEVICE_ unsigned size() const { return static_cast<unsigned>(size_); }
  HIPSHARE_DEVICE_ unsigned num_threads() const { return size(); }
  HIPSHARE_DEVICE_ unsigned thread_rank() const { return static_cast<unsigned>(rank_); }
  static HIPSHARE_DEVICE_ unsigned long long block_rank() { return __hipshare::rank_in_grid(); }

  // Whether it can be synchronised.
  HIPSHARE_DEVICE_ bool is_valid() const {
    return span_ <= Span::block || __hipshare::blocks_in_grid() == 1 || __hipshare::is_cooperative();
  }

  HIPSHARE_DEVICE_ void sync(HIPSHARE_IF_CPU_(HIPSHARE_SITE_)) const {
    if (span_ == Span::warp) return (__syncwarp)(lanes_ HIPSHARE_IF_CPU_(, site));
    // No two barriers are in different arms, which would keep the cpu back end from making vectors.
    __syncthreads(HIPSHARE_IF_CPU_(site));
    if (span_ == Span::block) return;
#ifdef HIPSHARE_AMD_
    span_ == Span::grid ? sync_grid() : __hipshare::sync_team();
#else
    sync_grid(HIPSHARE_IF_CPU_(site));
    if (span_ == Span::grid) return;
    if (block_rank() == 0) __hipshare::meet_team(HIPSHARE_IF_CPU_(site));
    sync_grid(HIPSHARE_IF_CPU_(site));
#endif
  }

 protected:
  enum class Span { warp, block, grid, team };

  HIPSHARE_DEVICE_ thread_group(Span span, unsigned long long rank, unsigned long long count,
                                unsigned long long lanes = 0)
      : span_(span), rank_(rank), size_(count), lanes_(lanes) {}

  // Returns a token to wait with.
  static HIPSHARE_DEVICE_ unsigned arrive(HIPSHARE_IF_CPU_(HIPSHARE_SITE_)) {
    unsigned token = 0;
    if (!__hipshare::arrive_in_grid(token HIPSHARE_IF_CPU_(, site)) && __hipshare::blocks_in_grid() > 1) {
      __hipshare::refuse_group("to synchronise a grid of several blocks, launch it with hipLaunchCooperativeKernel");
    }
    return token;
  }

  static HIPSHARE_DEVICE_ void sync_grid(HIPSHARE_IF_CPU_(HIPSHARE_SITE_)) {
#ifdef HIPSHARE_AMD_
    if (__hipshare::is_cooperative()) return __hipshare::sync_cooperative_grid();
#endif
    __hipshare::wait_for_grid(arrive(HIPSHARE_IF_CPU_(site)) HIPSHARE_IF_CPU_(, site));
  }

  Span span_;
  unsigned long long rank_, size_;
  unsigned long long lanes_;  // The members, if they share a warp. None for a block or a grid.

  friend class coalesced_group;
  friend HIPSHARE_DEVICE_ coalesced_group tiled_partition(const thread_group&, unsigned);
};

class thread_block : public thread_group {
 public:
  static HIPSHARE_DEVICE_ void sync(HIPSHARE_IF_CPU_(HIPSHARE_SITE_)) {
    __syncthreads(HIPSHARE_IF_CPU_(site));
  }
  static HIPSHARE_DEVICE_ unsigned size() { return __hipshare::block_size(); }
  static HIPSHARE_DEVICE_ unsigned num_threads() { return size(); }
  static HIPSHARE_DEVICE_ unsigned thread_rank() { return __hipshare::rank_in_block(); }
  static HIPSHARE_DEVICE_ dim3 group_index() { return dim3(blockIdx.x, blockIdx.y, blockIdx.z); }
  static HIPSHARE_DEVICE_ dim3 thread_index() { return dim3(threadIdx.x, threadIdx.y, threadIdx.z); }
  static HIPSHARE_DEVICE_ dim3 group_dim() { return dim3(blockDim.x, blockDim.y, blockDim.z); }
  static HIPSHARE_DEVICE_ dim3 dim_threads() { return group_dim(); }

  // A barrier in two halves, of which the second does it all.
  struct arrival_token {};
  static HIPSHARE_DEVICE_ arrival_token barrier_arrive() { return arrival_token(); }
  static HIPSHARE_DEVICE_ void barrier_wait(arrival_token&& HIPSHARE_IF_CPU_(, HIPSHARE_SITE_)) {
    __syncthreads(HIPSHARE_IF_CPU_(site));
  }

 private:
  HIPSHARE_DEVICE_ thread_block() : thread_group(Span::block, thread_rank(), size()) {}
  friend HIPSHARE_DEVICE_ thread_block this_thread_block();
};

HIPSHARE_DEVICE_ thread_block this_thread_block() { return thread_block(); }

class grid_group : public thread_group {
 public:
  static HIPSHARE_DEVICE_ dim3 group_dim() { return dim3(gridDim.x, gridDim.y, gridDim.z); }
  static HIPSHARE_DEVICE_ dim3 dim_blocks() { return group_dim(); }
  static HIPSHARE_DEVICE_ dim3 block_index() { return thread_block::group_index(); }
  static HIPSHARE_DEVICE_ unsigned long long num_blocks() { return __hipshare::blocks_in_grid(); }

  static HIPSHARE_DEVICE_ void sync(HIPSHARE_IF_CPU_(HIPSHARE_SITE_)) { sync_grid(HIPSHARE_IF_CPU_(site)); }

  // The same in two halves, between which a block may do other work.
  struct arrival_token {
    unsigned signal;
  };
  static HIPSHARE_DEVICE_ arrival_token barrier_arrive(HIPSHARE_IF_CPU_(HIPSHARE_SITE_)) {
    return {arrive(HIPSHARE_IF_CPU_(site))};
  }
  static HIPSHARE_DEVICE_ void barrier_wait(arrival_token&& token HIPSHARE_IF_CPU_(, HIPSHARE_SITE_)) {
    __hipshare::wait_for_grid(token.signal HIPSHARE_IF_CPU_(, site));
  }

 private:
  HIPSHARE_DEVICE_ grid_group()
      : thread_group(Span::grid, block_rank() * thread_block::size() + thread_block::thread_rank(),
                     num_blocks() * thread_block::size()) {}
  friend HIPSHARE_DEVICE_ grid_group this_grid();
};

HIPSHARE_DEVICE_ grid_group this_grid() { return grid_group(); }

// The grids of a cooperative launch on several devices. Any other launch has one.
class multi_grid_group : public thread_group {
 public:
  HIPSHARE_DEVICE_ unsigned num_grids() const { return grids_; }
  HIPSHARE_DEVICE_ unsigned grid_rank() const { return grid_rank_; }

 private:
  HIPSHARE_DEVICE_ multi_grid_group() : thread_group(this_grid()), grids_(1), grid_rank_(0) {
    const unsigned long long grids = __hipshare::grids_in_team();
    if (grids == 0) return;
    span_ = Span::team;
    rank_ += __hipshare::threads_before_grid();
    size_ = __hipshare::threads_in_team();
    grids_ = static_cast<unsigned>(grids);
    grid_rank_ = static_cast<unsigned>(__hipshare::rank_in_team());
  }
  friend HIPSHARE_DEVICE_ multi_grid_group this_multi_grid();

  unsigned grids_, grid_rank_;
};

HIPSHARE_DEVICE_ multi_grid_group this_multi_grid() { return multi_grid_group(); }

template <class Group>
HIPSHARE_DEVICE_ unsigned group_size(const Group& group) {
  return group.size();
}

template <class Group>
HIPSHARE_DEVICE_ unsigned thread_rank(const Group& group) {
  return group.thread_rank();
}

template <class Group>
HIPSHARE_DEVICE_ bool is_valid(const Group& group) {
  return group.is_valid();
}

template <class Group>
HIPSHARE_DEVICE_ void sync(const Group& group HIPSHARE_IF_CPU_(, HIPSHARE_SITE_)) {
  group.sync(HIPSHARE_IF_CPU_(site));
}

}  // namespace cooperative_groups
