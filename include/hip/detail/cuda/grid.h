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

__device__ inline bool is_cooperative() { return workspace() != nullptr; }
__device__ inline unsigned long long grids_in_team() { return is_cooperative() ? team().grids : 0; }
__device__ inline unsigned long long rank_in_team() { return team().rank; }
__device__ inline unsigned long long threads_before_grid() { return team().threads_before; }
__device__ inline unsigned long long threads_in_team() { return team().threads; }

// The blocks together add 2^31 to the word, whose top bit so changes when the last has come. Its other bits are then
// zero again, as the next launch needs them. `token` gets the word as this block found it.
__device__ inline bool arrive_in_grid(unsigned& token) {
  // The block's first thread stands for it.
  const bool is_first = rank_in_block() == 0, has_first = __syncthreads_or(is_first);
  if (!is_cooperative()) return false;
  if (!has_first) refuse_group("a block's first thread must not return before the grid is synchronised");
  if (is_first) {
    __threadfence();
    const unsigned others = static_cast<unsigned>(blocks_in_grid()) - 1;
    token = atomicAdd(workspace() + 1, rank_in_grid() == 0 ? 0x80000000u - others : 1u);
  }
  return true;
}

__device__ inline void wait_for_grid(unsigned token) {
  if (is_cooperative() && rank_in_block() == 0) {
    const volatile unsigned* word = workspace() + 1;
    while ((*word ^ token) >> 31 == 0) {
    }
    __threadfence();
  }
  __syncthreads();
}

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
