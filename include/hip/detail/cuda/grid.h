// How the blocks of a cooperative launch wait for each other. cpu/grid.h is the cpu back end's.
#pragma once

namespace __hipshare {

// Describes a launch on several devices while that runs, and otherwise has no grids. The library finds it by its
// name, and crates/backend/src/cuda/team.rs has its layout.
struct Team {
  unsigned long long grids, rank, threads_before, threads;
  unsigned long long device, devices;  // This one's index, and a bit for each.
  volatile unsigned long long* turns;  // The latest that each device has arrived for, in the host's memory.
  unsigned long long turn;
};

__device__ inline volatile Team& team() {
  static volatile Team own;
  return own;
}

// The driver gives a cooperative launch, and no other, two words of memory, of which the second is for a barrier.
__device__ inline unsigned* workspace() {
  unsigned high, low;
  asm("mov.u32 %0, %%envreg1;" : "=r"(high));
  asm("mov.u32 %0, %%envreg2;" : "=r"(low));
  return reinterpret_cast<unsigned*>(static_cast<unsigned long long>(high) << 32 | low);
}

__device__ inline unsigned* barrier_word() { return workspace() + 1; }
__device__ inline bool is_cooperative() { return workspace() != nullptr; }
__device__ inline unsigned long long grids_in_team() { return is_cooperative() ? team().grids : 0; }
__device__ inline unsigned long long rank_in_team() { return team().rank; }
__device__ inline unsigned long long threads_before_grid() { return team().threads_before; }
__device__ inline unsigned long long threads_in_team() { return team().threads; }

}  // namespace __hipshare

#include "../library/grid_barrier.h"

namespace __hipshare {

// Each device writes only its own word, since atomics on the host's memory need not be atomic between devices.
__device__ inline void meet_team() {
  if (rank_in_block() != 0) return;
  volatile Team& own = team();
  const unsigned long long turn = own.turn + 1;
  own.turn = turn;
  __threadfence_system();
  own.turns[own.device] = turn;
  for (unsigned long long rest = own.devices; rest != 0; rest &= rest - 1) {
    while (own.turns[__ffsll(static_cast<long long>(rest)) - 1] < turn) {
    }
  }
  __threadfence_system();
}

}  // namespace __hipshare
