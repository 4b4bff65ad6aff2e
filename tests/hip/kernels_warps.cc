// Shuffles, votes and matches, at whichever warp size the device has.
#include "support/harness.hh"
#include "support/results.hh"

using Lanes = unsigned long long;
constexpr Lanes kAll = ~0ull;

static int warp_size() {
  int size = 0;
  OK(hipDeviceGetAttribute(&size, hipDeviceAttributeWarpSize, 0));
  return size;
}

// The lanes of a whole warp for which `keep` holds.
template <class Keep>
static Lanes lanes_where(Keep keep) {
  Lanes lanes = 0;
  for (int lane = 0; lane < warp_size(); ++lane) lanes |= Lanes{keep(lane)} << lane;
  return lanes;
}

template <class Body>
__global__ void each_thread(Lanes* out) {
  const int thread = threadIdx.x + blockDim.x * threadIdx.y;
  out[thread] = Body::run(thread, __lane_id());
}

// Defines a case that runs `THREAD`'s body in each thread of a block, and checks what it returns.
#define THREAD(name)                                                                     \
  struct name {                                                                          \
    static __device__ Lanes run([[maybe_unused]] int thread, [[maybe_unused]] int lane); \
  };                                                                                     \
  __device__ Lanes name::run([[maybe_unused]] int thread, [[maybe_unused]] int lane)

template <class Body, class Expected>
static bool gives(dim3 block, Expected expected) {
  Results<Lanes> results(block.x * block.y);
  each_thread<Body><<<1, block>>>(results.device());
  const int size = warp_size();
  return results.are([&](int thread) { return expected(thread, thread % size); });
}

THREAD(Broadcast) { return __shfl(thread, 3) * 1000 + __shfl_sync(kAll, thread, 9, 8); }
THREAD(Up) { return __shfl_up(thread, 3) * 1000 + __shfl_up_sync(kAll, thread, 2, 16); }
THREAD(Down) { return __shfl_down(thread, 3) * 1000 + __shfl_down_sync(kAll, thread, 2, 4); }
THREAD(Butterfly) { return __shfl_xor(thread, 5) * 1000 + __shfl_xor_sync(kAll, thread, 8, 8); }

CASE(shuffles_read_the_right_lane_within_their_width) {
  const int size = warp_size();
  const dim3 block(16, 8);
  CHECK(gives<Broadcast>(block, [](int t, int lane) { return (t - lane + 3) * 1000 + t / 8 * 8 + 1; }));
  CHECK(gives<Up>(block,
                  [](int t, int lane) { return (lane < 3 ? t : t - 3) * 1000 + (t % 16 < 2 ? t : t - 2); }));
  CHECK(gives<Down>(block, [&](int t, int lane) {
    return (lane + 3 < size ? t + 3 : t) * 1000 + (t % 4 < 2 ? t + 2 : t);
  }));
  CHECK(gives<Butterfly>(block, [](int t, int) { return (t ^ 5) * 1000 + (t & ~8); }));
}

THREAD(Types) {
  const double real = __shfl_xor(thread + 0.5, 1);
  const float single = __shfl_xor(thread + 0.5f, 2);
  const short small = static_cast<short>(thread);
  return __shfl_xor(Lanes(thread) << 40, 4) + static_cast<Lanes>(real + single) + __shfl_xor(small, 8);
}

CASE(shuffles_carry_values_of_any_size) {
  CHECK(gives<Types>(64, [](int t, int) { return (Lanes(t ^ 4) << 40) + (t ^ 1) + (t ^ 2) + 1 + (t ^ 8); }));
}

THREAD(Ballot) { return __ballot(lane % 3 == 0) ^ __ballot_sync(kAll, lane == 1); }
THREAD(Votes) {
  return __all(lane >= 0) * 1000 + __all_sync(kAll, lane != 7) * 100 + __any(lane == 7) * 10 +
         __any_sync(kAll, 0);
}
THREAD(Active) { return __activemask(); }

CASE(votes_see_the_whole_warp_and_no_lane_past_the_blocks_end) {
  CHECK(gives<Ballot>(128, [](int, int) { return lanes_where([](int l) { return l % 3 == 0 || l == 1; }); }));
  CHECK(gives<Votes>(128, [](int, int) { return 1010; }));
  CHECK(gives<Active>(69, [](int t, int) { return lanes_where([&](int l) { return t < 64 || l < 5; }); }));
}

THREAD(Branches) {
  if (lane % 4 == 0) return 0;
  const Lanes odd = __ballot(lane % 2);
  if (lane % 2) return __ballot_sync(odd, 1);
  return __ballot_sync(0x4444444444444444ull, 1);
}

CASE(lanes_in_different_branches_vote_apart) {
  CHECK(gives<Branches>(128, [](int, int lane) {
    return lanes_where([&](int l) { return lane % 2 ? l % 2 == 1 : lane % 4 == 2 && l % 4 == 2; });
  }));
}

__device__ int active_count() { return __popcll(__activemask()); }
__device__ int count_unless(bool skip) {
  if (skip) return 0;
  return active_count();
}

// Each digit pair is the number of lanes that reach one place together.
THREAD(Lockstep) {
  Lanes digits = 0;
  if (lane % 2) digits = active_count();
  digits = digits * 100 + active_count();
  digits = digits * 100 + count_unless(lane >= 3);
  digits = digits * 100 + active_count();
  int in_loop = 0, last_round = 0;
#pragma unroll
  for (int round = 0; round < 3; ++round) {
    last_round = active_count();
    if (lane % 4 != round) continue;
    if (lane >= 0) in_loop += __popcll(__ballot(1));
  }
  digits = (digits * 100 + last_round) * 100 + in_loop;
  int rounds = 0;
  for (int round = 0; round < lane % 3; ++round)
    if (lane % 2) __syncwarp(__activemask());
  digits += active_count() - warpSize;
  do ++rounds;
  while (__any(1) && rounds < lane);
  switch (lane % 8) {
    case 0:
      rounds = active_count();
      break;
    default:
      rounds = 0;
  }
  return (digits * 100 + rounds) * 100 + active_count();
}

CASE(lanes_that_part_at_a_branch_come_together_after_it) {
#ifdef __HIPSHARE_CUDA__
  SKIP("NVIDIA's GPUs do not promise it");
#endif
  const int all = warp_size();
  CHECK(gives<Lockstep>(128, [&](int, int lane) {
    Lanes digits = 0;
    for (int count : {lane % 2 * all / 2, all, lane < 3 ? 3 : 0, all, all, lane % 4 < 3 ? all / 4 : 0,
                      lane % 8 ? 0 : all / 8, all}) {
      digits = digits * 100 + count;
    }
    return digits;
  }));
}

THREAD(TwoPlaces) {
  if (lane < 10) return __shfl_sync(kAll, lane + 100, 20);
  return __shfl_sync(kAll, lane + 200, 5);
}

CASE(calls_with_one_mask_meet_from_different_places) {
#ifdef __HIPSHARE_AMD__
  SKIP("on AMD's GPUs the lanes of a mask must be in one place");
#endif
  CHECK(gives<TwoPlaces>(64, [](int, int lane) { return lane < 10 ? 220 : 105; }));
}

THREAD(Matches) {
  int all_equal = 0, all_differ = 1;
  __match_all_sync(kAll, 1.5, &all_equal);
  return __match_any_sync(kAll, lane % 5) + __match_all_sync(kAll, lane, &all_differ) + all_differ +
         !all_equal;
}

CASE(matches_find_the_lanes_with_an_equal_value) {
  CHECK(gives<Matches>(64,
                       [](int, int lane) { return lanes_where([&](int l) { return l % 5 == lane % 5; }); }));
}

THREAD(Neighbour) {
  __shared__ int values[128];
  values[thread] = thread;
  __syncwarp();
  return values[thread ^ 1];
}

CASE(syncwarp_orders_shared_memory) {
  CHECK(gives<Neighbour>(128, [](int t, int) { return t ^ 1; }));
}

__device__ int warp_sum(int value) {
  for (int step = warpSize / 2; step > 0; step /= 2) value += __shfl_down(value, step);
  return __shfl(value, 0);
}
THREAD(BlockSum) {
  __shared__ int sums[32];
  const int own = warp_sum(thread);
  if (lane == 0) sums[thread / warpSize] = own;
  __syncthreads();
  if (thread >= warpSize) return 0;
  return warp_sum(thread < 1024 / warpSize ? sums[thread] : 0);
}

CASE(warp_sums_combine_with_barriers) {
  CHECK(gives<BlockSum>(1024, [](int t, int) { return t < warp_size() ? 1023 * 512 : 0; }));
}
