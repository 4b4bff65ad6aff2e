#include "support/harness.hh"
#include "support/in_kernel.hh"
#include "support/results.hh"

#include <hip/hip_cooperative_groups.h>

namespace cg = cooperative_groups;

// Adds up `value` over any group, through memory and its barrier.
__device__ int total(cg::thread_group group, int* workspace, int value) {
  workspace[group.thread_rank()] = value;
  group.sync();
  int sum = 0;
  for (unsigned i = 0; i < group.size(); ++i) sum += workspace[i];
  cg::sync(group);
  return sum;
}

CASE(blocks_and_grids_know_their_ranks_and_sizes) IN_KERNEL(dim3(2, 3, 2), dim3(8, 4, 2)) {
  const cg::thread_block block = cg::this_thread_block();
  const cg::grid_group grid = cg::this_grid();
  const unsigned rank = threadIdx.x + 8 * threadIdx.y + 32 * threadIdx.z;
  EXPECT(block.size() == 64 && block.thread_rank() == rank && block.group_index().y == blockIdx.y &&
         block.group_dim().z == 2);
  EXPECT(grid.size() == 768 &&
         grid.thread_rank() == rank + 64 * (blockIdx.x + 2 * blockIdx.y + 6 * blockIdx.z));
  EXPECT(grid.num_blocks() == 12 && !grid.is_valid());
  const cg::multi_grid_group grids = cg::this_multi_grid();
  EXPECT(grids.num_grids() == 1 && grids.size() == 768 && !grids.is_valid() && block.is_valid());
}

CASE(a_block_and_its_tiles_synchronise_as_any_group) IN_KERNEL(3, 128) {
  __shared__ int workspace[128];
  const cg::thread_block block = cg::this_thread_block();
  const int rank = block.thread_rank(), first = rank / 16 * 16;
  EXPECT(total(block, workspace, rank) == 127 * 64);
  EXPECT(total(cg::tiled_partition<16>(block), workspace + first, rank) == 16 * first + 120);
  // Only some tiles take this path.
  if (rank / 4 % 3 == 0) EXPECT(total(cg::tiled_partition(block, 4), workspace + rank / 4 * 4, 1) == 4);
}

CASE(tiles_shuffle_and_vote_among_themselves) IN_KERNEL(2, dim3(16, 6)) {
  const int rank = cg::this_thread_block().thread_rank(), own = rank % 8, first = rank - own;
  const cg::thread_block_tile<8> tile = cg::tiled_partition<8>(cg::this_thread_block());
  EXPECT(tile.size() == 8 && int(tile.thread_rank()) == own && int(tile.meta_group_rank()) == rank / 8 &&
         tile.meta_group_size() == 12);
  EXPECT(tile.shfl(rank, 3) == first + 3);
  EXPECT(tile.shfl_xor(rank + 0.5, 5) == (rank ^ 5) + 0.5);
  EXPECT(tile.shfl_up(rank, 2) == (own < 2 ? rank : rank - 2));
  EXPECT(tile.shfl_down(rank, 2) == (own > 5 ? rank : rank + 2));
  EXPECT(tile.ballot(own % 3 == 0) == 0x49);
  EXPECT(bool(tile.any(rank == 9)) == (first == 8));
  EXPECT(bool(tile.all(rank != 9)) == (first != 8));
  EXPECT(tile.match_any(own / 4) == (own < 4 ? 0x0f : 0xf0));
  const auto pair = cg::tiled_partition<2>(tile);
  EXPECT(pair.shfl(rank, 1) == (rank | 1) && int(pair.meta_group_rank()) == own / 2 &&
         pair.meta_group_size() == 4);
}

CASE(scattered_lanes_are_ranked_in_order) IN_KERNEL(1, 32) {
  const int lane = threadIdx.x;
  const auto group = cg::binary_partition(cg::tiled_partition<32>(cg::this_thread_block()), lane % 3 == 0);
  if (lane % 3 != 0) {
    EXPECT(group.size() == 21);
    return;
  }
  EXPECT(group.size() == 11 && int(group.thread_rank()) == lane / 3);
  EXPECT(group.shfl(lane, 4) == 12);
  EXPECT(group.shfl_down(lane, 1) == min(lane + 3, 30));
  EXPECT(group.shfl_up(lane, 1) == max(lane - 3, 0));
  EXPECT(group.ballot(lane % 2 == 0) == 0x555);
  const cg::coalesced_group four = cg::tiled_partition(group, 4);
  EXPECT(four.shfl(lane, 0) == lane / 12 * 12 && four.size() == (lane < 24 ? 4 : 3) &&
         four.meta_group_size() == 3);
  EXPECT(cg::tiled_partition(group, 2 * warpSize).size() == 11);
}

CASE(tiles_and_scattered_lanes_reduce) IN_KERNEL(2, 96) {
  const int rank = threadIdx.x, first = rank / 16 * 16;
  const auto tile = cg::tiled_partition<16>(cg::this_thread_block());
  EXPECT(cg::reduce(tile, rank, cg::plus<int>()) == 16 * first + 120);
  EXPECT(cg::reduce(tile, rank + 0.5, cg::less<double>()) == first + 0.5);
  const auto span = [](int2 a, int2 b) { return make_int2(a.x, b.y); };
  EXPECT(cg::reduce(tile, make_int2(rank, rank), span) == make_int2(first, first + 15));
  const auto some = cg::binary_partition(tile, (rank - first) % 3 == 0);
  EXPECT(cg::reduce(some, 1u << (rank - first), cg::bit_or<unsigned>()) == ((rank - first) % 3 ? 0x6db6 : 0x9249));
}

CASE(tiles_and_scattered_lanes_scan) IN_KERNEL(2, 72) {
  const int rank = threadIdx.x, own = rank % 16, first = rank - own;
  const auto tile = cg::tiled_partition<16>(cg::this_thread_block());
  EXPECT(cg::inclusive_scan(tile, own) == own * (own + 1) / 2);
  EXPECT(cg::exclusive_scan(tile, 2.5) == 2.5 * own);
  const auto span = [](int2 a, int2 b) { return make_int2(a.x, b.y); };
  EXPECT(cg::inclusive_scan(tile, make_int2(rank, rank), span) == make_int2(first, rank));
  EXPECT(cg::exclusive_scan(tile, -rank, cg::less<int>()) == (own ? 1 - rank : 0x7fffffff));
  EXPECT(cg::exclusive_scan(tile, 1ll * rank, cg::greater<long long>()) == (own ? rank - 1 : INT64_MIN));
  EXPECT(cg::exclusive_scan(tile, 1.f * rank, cg::greater<float>()) == (own ? rank - 1.f : -INFINITY));
  EXPECT(cg::exclusive_scan(tile, ~(1u << own), cg::bit_and<unsigned>()) == ~0u << own);
  const auto some = cg::binary_partition(tile, own % 3 == 0);
  EXPECT(cg::exclusive_scan(some, 1u) == some.thread_rank());
}

CASE(groups_copy_together_before_a_barrier) IN_KERNEL(1, 64) {
  __shared__ int words[200];
  const cg::thread_block block = cg::this_thread_block();
  int *from = ZEROS(int), rank = threadIdx.x;
  for (int i = rank; i < 200; i += 64) from[i] = 0x01010101 * (i % 100 + 1), words[i] = 0;
  block.sync();
  cg::memcpy_async(block, words, 150, from, 200);
  block.barrier_wait(block.barrier_arrive());
  for (int i = rank; i < 200; i += 64) EXPECT(words[199 - i] == (i < 50 ? 0 : from[199 - i]));
  // Each tile copies 11 bytes to an odd address.
  const auto tile = cg::tiled_partition<8>(block);
  char* to = ZEROS(char) + 1024 + 16 * tile.meta_group_rank() + 1;
  cg::memcpy_async(tile, to, reinterpret_cast<char*>(words), 11);
  tile.sync();
  EXPECT(to[-1] == 0 && to[0] == 1 && to[7] == 2 && to[10] == 3 && to[11] == 0);
}

// Which threads are coalesced is up to the device, but together they must hand out each ticket once.
CASE(coalesced_threads_share_one_atomic) IN_KERNEL(1, 192) {
  int *next = ZEROS(int), *taken = next + 1;
  if (threadIdx.x % 3 == 1) {
    const cg::coalesced_group active = cg::coalesced_threads();
    const int first = active.thread_rank() == 0 ? atomicAdd(next, int(active.size())) : 0;
    atomicAdd(taken + active.shfl(first, 0) + active.thread_rank(), 1);
  }
  __syncthreads();
  EXPECT(*next == 64 && taken[threadIdx.x] == (threadIdx.x < 64));
}

CASE(threads_in_different_branches_are_not_coalesced) IN_KERNEL(1, 64) {
  if (threadIdx.x % 2) {
    EXPECT(cg::coalesced_threads().all(threadIdx.x % 2));
  } else {
    EXPECT(!cg::coalesced_threads().any(threadIdx.x % 2));
  }
}

// On the portable route such a variable is the host thread's own, so that each block needs a thread.
template <class T>
__shared__ T own_block;

__global__ void keep_own_block(int* seen) {
  own_block<int> = blockIdx.x;
  cg::this_grid().sync();
  seen[blockIdx.x] = own_block<int>;
}

CASE(each_block_of_a_cooperative_launch_keeps_a_shared_variable_template) {
  Results<int> seen(9);
  int* device = seen.device();
  void* arguments[] = {&device};
  OK(hipLaunchCooperativeKernel(keep_own_block, 9, 32, arguments, 0, nullptr));
  CHECK(seen.are([](int block) { return block; }));
}

__global__ void wait_for_the_grid() { cg::this_grid().sync(); }

CASE(synchronising_an_ordinary_grid_of_several_blocks_fails_the_kernel) {
  wait_for_the_grid<<<1, 64>>>();
  OK(hipDeviceSynchronize());
  KERNEL_FAILS(hipErrorAssert, wait_for_the_grid<<<2, 1>>>());
}
