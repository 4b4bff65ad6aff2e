// A barrier for a GPU's grid, in two halves, on the word that `barrier_word` gives. A part of cuda/grid.h and amd/grid.h.
#pragma once

namespace __hipshare {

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
    token = atomicAdd(barrier_word(), rank_in_grid() == 0 ? 0x80000000u - others : 1u);
  }
  return true;
}

__device__ inline void wait_for_grid(unsigned token) {
  if (is_cooperative() && rank_in_block() == 0) {
    const volatile unsigned* word = barrier_word();
    while ((*word ^ token) >> 31 == 0) {
    }
    __threadfence();
  }
  __syncthreads();
}

}  // namespace __hipshare
