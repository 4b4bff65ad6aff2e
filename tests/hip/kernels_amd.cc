// What kernels mean on an AMD GPU and C++ does not promise. The portable route has a part of it.
#include "support/harness.hh"
#include "support/in_kernel.hh"
#include "support/results.hh"

#include <algorithm>
#include <climits>
#include <complex>

// Newer GPUs have lost some instructions.
#if defined(__HIPSHARE_AMD__) && !defined(__GFX9__)
#define EXPECT_ON_GFX9(...)
#else
#define EXPECT_ON_GFX9 EXPECT
#endif

#ifndef __HIPSHARE_CUDA__

CASE(dpp_moves_words_along_rows_and_across_the_warp) IN_KERNEL(1, 64) {
  const int lane = __lane_id(), column = lane % 16, last = warpSize - 1;
  EXPECT(__builtin_amdgcn_mov_dpp(lane, 0xb1, 15, 15, false) == (lane ^ 1));
  EXPECT(__builtin_amdgcn_update_dpp(-1, lane, 0x103, 15, 15, false) == (column < 13 ? lane + 3 : -1));
  EXPECT(__builtin_amdgcn_update_dpp(-1, lane, 0x112, 15, 15, true) == (column < 2 ? 0 : lane - 2));
  EXPECT(__builtin_amdgcn_update_dpp(-1, lane, 0x124, 15, 5, false) ==
         (column / 4 % 2 ? -1 : lane - column + (column + 12) % 16));
  EXPECT_ON_GFX9(__builtin_amdgcn_update_dpp(-1, lane, 0x142, 10, 15, false) == (lane / 16 % 2 ? lane - column - 1 : -1));
  EXPECT_ON_GFX9(__builtin_amdgcn_update_dpp(-1, lane, 0x143, 12, 15, false) == (lane < 32 ? -1 : 31));
  EXPECT_ON_GFX9(__builtin_amdgcn_mov_dpp(lane, 0x134, 15, 15, false) == ((lane + 1) & last));
  EXPECT(__builtin_amdgcn_mov_dpp(lane, 0x140, 15, 15, false) == lane - column + 15 - column);
}

CASE(swizzles_and_permutes_read_and_send_to_other_lanes) IN_KERNEL(1, 64) {
  const int lane = __lane_id(), last = warpSize - 1;
  EXPECT(__builtin_amdgcn_ds_swizzle(lane, 0x1e0) == lane / 32 * 32 + 15);
  EXPECT(__builtin_amdgcn_ds_swizzle(lane, 0x401f) == (lane ^ 16) && __builtin_amdgcn_ds_swizzle(lane, 0x801b) == (lane ^ 3));
  EXPECT(__builtin_amdgcn_ds_bpermute(4 * (lane + 5), lane) == ((lane + 5) & last));
  EXPECT(__builtin_amdgcn_ds_permute(4 * (lane + 5), lane) == ((lane - 5) & last));
  EXPECT(__builtin_amdgcn_ds_permute(4 * (lane / 2), lane + 1) == (lane <= last / 2 ? 2 * lane + 2 : 0));
  EXPECT(__hip_ds_bpermutef(4 * 3, lane + 0.5f) == 3.5f && int(__hip_ds_swizzle_N<0x401f>(lane)) == (lane ^ 16));
  EXPECT(__hip_move_dpp(lane, 0xb1, 15, 15, false) == (lane ^ 1));
  EXPECT(__builtin_amdgcn_readlane(3 * lane, 7) == 21);
  if (lane >= 9) EXPECT(__builtin_amdgcn_readfirstlane(lane) == 9);
}

#endif

CASE(amds_byte_and_field_instructions_give_known_values) IN_KERNEL(1, 1) {
  const unsigned high = opaque(0x88776655u), low = 0x44332211;
  EXPECT(__builtin_amdgcn_perm(high, low, 0x07000304) == 0x88114455 && __builtin_amdgcn_perm(high, low, 0x0d0c0b08) == 0xff00ff00);
  EXPECT(__builtin_amdgcn_alignbit(high, low, 4) == 0x54433221 && __builtin_amdgcn_alignbyte(high, low, 3) == 0x77665544);
  EXPECT(__builtin_amdgcn_ubfe(high, 20, 8) == 0x87 && __builtin_amdgcn_sbfe(high, 20, 8) == 0xffffff87);
  EXPECT_ON_GFX9(__builtin_amdgcn_sdot4(high, 0x01ff0002, 1000, false) == 1000 + 2 * 0x55 - 0x77 - 120);
  EXPECT_ON_GFX9(__builtin_amdgcn_udot4(high, 0x01000000, ~0u - 5, true) == ~0u && __builtin_amdgcn_sdot4(high, 1, INT_MAX, true) == INT_MAX);
  EXPECT(__builtin_amdgcn_fmed3f(opaque(3.0f), 1, 2) == 2 && __builtin_amdgcn_fractf(opaque(-1.25f)) == 0.75f);
}

#ifndef __HIPSHARE_CUDA__

template <class T>
__device__ bool divides_by(T zero, T* stored) {
  const T seven = opaque(T(7)), lowest = opaque(T(1ull << (8 * sizeof(T) - 1)));
  return seven % zero == 7 && seven % stored[threadIdx.x] == 7 && (T(-1) > 0 || T(lowest / T(zero - 1)) == lowest);
}

CASE(a_division_by_zero_leaves_the_dividend_and_goes_on) IN_KERNEL(2, 64) {
  __shared__ unsigned zero;
  zero = opaque(0);
  __syncthreads();
  EXPECT(opaque(threadIdx.x % zero) == threadIdx.x && opaque(threadIdx.x % opaque(0u)) == threadIdx.x);
  EXPECT(divides_by(opaque(0), ZEROS(int)) && divides_by(opaque(0ll), ZEROS(long long)));
  EXPECT(divides_by<unsigned char>(opaque(0), ZEROS(unsigned char)) && divides_by<unsigned short>(opaque(0), ZEROS(unsigned short)));
}

__device__ int present() { return __popcll(__ballot(1)); }
__device__ int present_later();
__device__ int present_if(bool wanted) { return wanted ? present() : 0; }

CASE(each_arm_of_a_branch_votes_alone_in_a_function_that_both_call) IN_KERNEL(1, 64) {
  const int lane = __lane_id(), quarter = warpSize / 4;
  int count = 0;
  if (lane < 3) count = present();
  else if (lane < 10) count = present_later();
  else count = present();
  EXPECT(count == (lane < 3 ? 3 : lane < 10 ? 7 : warpSize - 10));
  switch (lane % 4) {
    case 0: count = present(); break;
    case 1: count = -present(); break;
    default: count = 2 * present();
  }
  EXPECT(count == (lane % 4 == 0 ? quarter : lane % 4 == 1 ? -quarter : warpSize));
}

CASE(lanes_that_skip_a_vote_in_an_expression_wait_for_the_others) IN_KERNEL(1, 64) {
  const int lane = __lane_id();
  const int few = lane < 5 ? threadIdx.x * 0 + present() : 0;
  const bool rest = lane < 5 || present() == warpSize - 5;
  EXPECT(present() == warpSize && few == (lane < 5 ? 5 : 0) && rest);
  int sum = 0;
  for (int round = 0; round < 4; ++round) sum += lane % 4 == round ? present() : 0;
  for (int round = 0; round < 4; ++round) sum += present_if(lane % 4 == round);
  EXPECT(sum == warpSize / 2);
  if (lane >= 9) goto end;
  sum = present();
end:
  EXPECT(present() == warpSize && (lane >= 9 || sum == 9));
}

__device__ int present_later() { return present(); }

#endif

#if defined(__HIPSHARE_VECTOR__) || defined(__HIPSHARE_AMD__)

__host__ int side() { return 1; }
__device__ int side() { return 2; }
__host__ __device__ int pass() {
#ifdef __HIP_DEVICE_COMPILE__
  return 10 * side();
#else
  return side();
#endif
}
template <class T>
__device__ T start = T(3);
__global__ void sides(int* out) { *out = pass() + start<int> + int(start<double>); }

CASE(the_device_has_a_pass_overloads_and_variable_templates_of_its_own) {
  const int seven = 7;
  OK(hipMemcpyToSymbol(HIP_SYMBOL(start<int>), &seven, sizeof seven));
  Results<int> results(1);
  sides<<<1, 1>>>(results.device());
  CHECK(results.read()[0] == 30 && pass() == 1);
}

// As rocPRIM reads and writes 16 bytes at once.
CASE(assembly_may_wait_load_and_store) IN_KERNEL(1, 64) {
#if defined(__HIP_DEVICE_COMPILE__) && (defined(__HIPSHARE_CPU__) || defined(__gfx90a__))
  __uint128_t *own = ZEROS(__uint128_t) + threadIdx.x, read;
  int byte;
  asm volatile("flat_store_dwordx4 %0, %1\ns_waitcnt vmcnt(0)" : : "v"(own), "v"(__uint128_t(threadIdx.x) << 64 | 0xfe) : "memory");
  asm volatile("s_waitcnt lgkmcnt(0)" : : : "memory");
  asm volatile("global_load_dwordx4 %0, %1, off glc\ns_waitcnt vmcnt(0)" : "=v"(read) : "v"(own) : "memory");
  asm volatile("flat_load_sbyte %0, %1" : "=v"(byte) : "v"(own) : "memory");
  EXPECT(read >> 64 == threadIdx.x && static_cast<unsigned long long>(read) == 0xfe && byte == -2);
#else
  EXPECT(true);
#endif
}

CASE(the_c_plus_plus_library_works_in_kernels) IN_KERNEL(1, 64) {
  const std::complex<float> turn(0, opaque(2.0f));
  EXPECT(turn * turn == -4.0f && std::abs(1.0f / turn) == 0.5f);
  int* own = new int[2]{1, int(threadIdx.x)};
  EXPECT(std::max(own[0], own[1]) == std::clamp<int>(threadIdx.x, 1, warpSize + 64) && std::abs(-3l * own[0]) == 3);
  delete[] own;
}

struct Shape {
  __device__ virtual int sides() const = 0;
  __device__ virtual ~Shape() {}
};
template <int count>
struct Polygon : Shape {
  __device__ int sides() const override { return count + threadIdx.x; }
};

CASE(lanes_call_different_virtual_functions) IN_KERNEL(1, 64) {
  Shape* shape = threadIdx.x % 2 ? static_cast<Shape*>(new Polygon<3>) : new Polygon<4>;
  EXPECT(opaque(shape)->sides() == 4 + threadIdx.x / 2 * 2);
  delete shape;
}

__global__ void with_shared(int* out) {
  __shared__ int values[1000];
  values[*out] = 1;
  *out = values[out[1]];
}

CASE(a_kernels_shared_variables_count_towards_its_limit) {
  hipFuncAttributes attributes;
  OK(hipFuncGetAttributes(&attributes, reinterpret_cast<const void*>(with_shared)));
  CHECK(attributes.sharedSizeBytes == 4000 && attributes.maxDynamicSharedSizeBytes == 65536 - 4000);
}

#endif

#if defined(__HIPSHARE_VECTOR__) || defined(__HIPSHARE_AMD__)

__device__ __noinline__ int company() { return __popcll(__ballot(1)); }

CASE(a_vote_in_a_function_counts_the_lanes_that_called_it_together) IN_KERNEL(1, 64) {
  const int lane = __lane_id();
  EXPECT((lane < 5 ? company() : -company()) == (lane < 5 ? 5 : 5 - warpSize));
  EXPECT(lane % 4 == 0 || company() == warpSize / 4 * 3);
}

CASE(lanes_that_a_spinning_one_holds_back_see_what_it_then_writes) IN_KERNEL(8, 32) {
  volatile int* done = ZEROS(int);
  __shared__ volatile int seen;
  if (threadIdx.x == 0) {
    while (blockIdx.x > 0 && done[blockIdx.x - 1] == 0) {}
    seen = blockIdx.x + 1;
  }
  done[blockIdx.x] = seen;
  EXPECT(done[blockIdx.x] == blockIdx.x + 1);
}

CASE(division_shifts_and_casts_never_trap) IN_KERNEL(1, 64) {
  // One value that all lanes share, and one that each has for itself.
  for (const int zero : {*ZEROS(int), ZEROS(int)[threadIdx.x]}) {
    const int own = threadIdx.x;
    EXPECT(unsigned(own) / zero == UINT_MAX && own % zero == own && (own + 1ll) % zero == own + 1);
    EXPECT((INT_MIN + zero) / (zero - 1) == INT_MIN && (LLONG_MIN + zero) % (zero - 1) == 0);
    EXPECT((1u << (33 + zero)) == 2 && (256ull >> (68 + zero)) == 16);
    EXPECT(int(zero + 3e9f) == INT_MAX && int(zero - 3e9) == INT_MIN && unsigned(zero - 3.0f) == 0);
    EXPECT(int(NAN + zero) == 0 && long(1e30 + zero) == LONG_MAX && (unsigned char)(zero + 300.0f) == 44);
  }
}

CASE(memory_may_be_read_as_any_type_at_any_address) IN_KERNEL(1, 64) {
  typedef float Four __attribute__((ext_vector_type(4)));
  float* own = ZEROS(float) + 9 * threadIdx.x + 1;
  *reinterpret_cast<float4*>(own) = make_float4(1, 2, 3, 4);
  reinterpret_cast<Four*>(own)[1] = reinterpret_cast<Four*>(own)->wzyx * 2;
  *reinterpret_cast<int*>(own) += 1 << 23;
  EXPECT(own[0] == 2 && own[4] == 8 && reinterpret_cast<float2*>(own)[3].y == 2);
}

CASE(a_wait_may_compare_with_a_loaded_value_or_move_on_when_it_succeeds) IN_KERNEL(1, 192) {
  int *turn = ZEROS(int), *order = turn + 1, *flags = turn + 8;
  const int warp = threadIdx.x / 64;
  order[warp] = 2 - warp;
  __syncthreads();
  if (threadIdx.x % 64) return;
  const int mine = order[warp];
  while (atomicCAS(turn, mine, mine + 1) != mine) {}
  __syncthreads();
  if (warp) atomicExch(&flags[warp - 1], 1);
  for (int seen = 0; !warp && seen < 2;) seen += atomicAdd(&flags[seen], 0) != 0;
  EXPECT(*turn == 3);
}

template <int count>
__device__ int shifted(int value) {
#pragma clang diagnostic ignored "-Wshift-count-overflow"
  return value << count;
}

CASE(constant_shifts_wrap_and_bfloats_round_once) IN_KERNEL(1, 64) {
  EXPECT(shifted<33>(opaque(5)) == 10);
  const auto bits = [](auto real) { return __builtin_bit_cast(unsigned short, static_cast<__bf16>(opaque(real))); };
  EXPECT(bits(0x1.01p0f) == 0x3f80 && bits(0x1.03p0f) == 0x3f82 && bits(-INFINITY) == 0xff80 && bits(NAN) == 0x7fc0);
  EXPECT(bits(0x1.0100000001p0) == 0x3f81 && bits(-0x1.02ffffffffp0) == 0xbf81 && bits(1e300) == 0x7f80);
}

#endif

// Compiled for an AMD GPU, these hang, are optimised into something else, or are refused.
#ifdef __HIPSHARE_VECTOR__

CASE(a_warp_reads_before_it_writes_and_writes_before_it_reads) IN_KERNEL(1, 64) {
  __shared__ int shared[64];
  const int lane = __lane_id(), first = threadIdx.x - lane;
  for (int* row : {shared + first, ZEROS(int) + first}) {
    row[lane] = lane;
    for (int turn = 0; turn < opaque(3); ++turn) row[lane] = row[(lane + 1) % warpSize];
    if (lane % 2) row[lane ^ opaque(1)] += 100;
    EXPECT(row[lane] == (lane + 3) % warpSize + (lane % 2 ? 0 : 100));
  }
}

__device__ int company_at_depth(int depth) { return depth == 0 ? company() : company_at_depth(depth - 1) + 100 * company(); }

CASE(a_vote_counts_its_callers_through_recursion_and_pointers) IN_KERNEL(1, 64) {
  const int lane = __lane_id();
  EXPECT(company_at_depth(lane < 3 ? 2 : lane < 10) == (lane < 3 ? 1303 : lane < 10 ? 1007 : warpSize - 10));
  if (lane % 2) EXPECT(opaque(&company)() == warpSize / 2);
}

CASE(a_lane_may_spin_on_a_lock_that_another_of_its_warp_holds) IN_KERNEL(4, 128) {
  int *lock = ZEROS(int), *total = lock + 1;
  __shared__ int done;
  done = 0;
  __syncthreads();
  while (atomicCAS(lock, 0, 1) != 0) {}
  ++*static_cast<volatile int*>(total);
  ++done;
  atomicExch(lock, 0);
  EXPECT(__popcll(__ballot(1)) == warpSize);
  __syncthreads();
  EXPECT(done == 128);
}

CASE(a_lane_may_wait_for_a_flag_that_another_of_its_warp_sets) IN_KERNEL(1, 64) {
  volatile int* flag = ZEROS(int);
  if (threadIdx.x == 0) {
    while (!flag[0]) {}
    flag[1] = 1;
  } else if (threadIdx.x == 1) {
    flag[0] = 1;
    while (!flag[1]) {}
  }
  EXPECT(true);
}

CASE(a_chain_of_waits_may_run_through_warps_and_blocks) IN_KERNEL(3, 100) {
  volatile int* done = ZEROS(int);
  const int own = blockIdx.x * blockDim.x + threadIdx.x;
  for (int round = 1; round <= 2; ++round) {
    if (own > 0) while (done[own - 1] < round) {}
    done[own] = round;
  }
  EXPECT(__syncthreads_and(done[own] == 2));
}

__global__ void count_flags(const bool* flags, int* counts) {
  for (int i = 0; i < 8; ++i) {
    const bool flag = flags[i];
    if (!flag) counts[threadIdx.x] += 100;
    __syncthreads();
    counts[threadIdx.x] += flag;
  }
}

CASE(a_bool_that_is_filled_with_ones_is_true) {
  bool* flags;
  int* counts;
  OK(hipMallocManaged(&flags, 8));
  OK(hipMallocManaged(&counts, 64 * sizeof(int)));
  OK(hipMemset(flags, -1, 8));
  OK(hipMemset(counts, 0, 64 * sizeof(int)));
  count_flags<<<1, 64>>>(flags, counts);
  OK(hipDeviceSynchronize());
  CHECK(counts[0] == 8 && counts[63] == 8);
}

CASE(the_later_of_two_stores_wins_where_rows_overlap) IN_KERNEL(1, dim3(16, 4)) {
  __shared__ int words[2][33];
  int* own = words[threadIdx.y / 2] + threadIdx.y % 2 + 2 * threadIdx.x;
  own[0] = 1, own[1] = 2;
  EXPECT(words[threadIdx.y / 2][0] == 1 && words[threadIdx.y / 2][1 + threadIdx.x] == 2);
  own[1] = 3, own[0] = 4;
  EXPECT(words[threadIdx.y / 2][32] == 3 && words[threadIdx.y / 2][threadIdx.x] == 4);
}

CASE(addresses_of_shared_variables_may_stand_in_an_initializer) IN_KERNEL(1, 64) {
  __shared__ int one[64], other[64];
  int* const both[] = {one, other + 1};
  both[threadIdx.x % 2][threadIdx.x / 2] = threadIdx.x;
  __syncthreads();
  EXPECT(one[5] == 10 && other[5] == 9);
}

#endif

// nvcc takes `__restrict__` at its word.
#ifndef __HIPSHARE_CUDA__

__global__ void restricted(int* __restrict__ out) {
  out[threadIdx.x] = 1;
  __syncthreads();
  if (threadIdx.x == 0) out[100] = 5;
  __syncthreads();
  out[threadIdx.x] += 1;
}

CASE(a_barrier_orders_what_is_restricted_too) {
  Results<int> results(128);
  restricted<<<1, 128>>>(results.device());
  CHECK(results.are([](int i) { return i == 100 ? 6 : 2; }));
}

#endif

__device__ unsigned endless_from_minus_one(unsigned n) { return n ? n * endless_from_minus_one(n - 1) + 1 : 1; }

CASE(a_function_is_not_called_for_rows_that_are_idle) IN_KERNEL(1, dim3(16, 4)) {
  if (threadIdx.y > 0) EXPECT(endless_from_minus_one(threadIdx.y - 1) == (threadIdx.y == 3 ? 5 : threadIdx.y));
}

__global__ void accumulate(int* out, int count, int index) {
  int sums[4];
  memcpy(sums, out, count * sizeof(int));
  for (int i = 0; i < count; i++) {
    __syncthreads();
    sums[0] = 1, sums[index] += 1;
    out[threadIdx.x] = sums[0];
  }
}

CASE(a_local_array_is_one_object_before_and_after_a_barrier) {
  Results<int> results(64);
  accumulate<<<1, 64>>>(results.device(), 4, 0);
  CHECK(results.are([](int) { return 2; }));
}

CASE(memset_fills_wide_elements_whole) IN_KERNEL(1, 64) {
  unsigned __int128 wide[20];
  memset(wide, 0xff, sizeof wide);
  wide[threadIdx.x % 10] = 0;
  EXPECT(wide[opaque(19)] >> 64 == ~0ull);
}

__global__ void round_alike(int* out, int whole, float one) {
  out[threadIdx.x] = __int2float_rz(whole) == 99999992.f && __fdiv_rd(one, 3) == 0x1.555554p-2f &&
                     __fadd_ru(one, 1e-10f) == 0x1.000002p0f && __fdiv_rn(one, 3) == 0x1.555556p-2f;
}

CASE(a_rounding_mode_holds_for_one_operation_when_all_lanes_have_the_same_operands) {
  Results<int> results(64);
  round_alike<<<1, 64>>>(results.device(), 99999999, 1);
  CHECK(results.are([](int) { return 1; }));
}

// Each lane has a record of its own, and those of a row follow each other.
template <class T, int kFields>
__global__ void rotate_fields(T* out, const T* in, int pitch, int count) {
  const int x = blockIdx.x * blockDim.x + threadIdx.x, row = threadIdx.y * pitch;
  if (x >= count) return;
  const T first = in[row + kFields * x], second = in[row + kFields * x + 1];
  const T third = kFields > 2 ? in[row + kFields * x + 2] : first, fourth = kFields > 3 ? in[row + kFields * x + 3] : first;
  out[row + kFields * x] = second, out[row + kFields * x + 1] = third;
  if (kFields > 2) out[row + kFields * x + 2] = fourth;
  if (kFields > 3) out[row + kFields * x + 3] = first;
}

template <class T, int kFields>
bool rotates_fields(dim3 block, int count) {
  const int pitch = kFields * 256, size = pitch * block.y;
  std::vector<T> numbers(size);
  for (int i = 0; i < size; i++) numbers[i] = T(1 + i % 251);
  Results<T> in(size), out(size);
  OK(hipMemcpy(in.device(), numbers.data(), size * sizeof(T), hipMemcpyHostToDevice));
  rotate_fields<T, kFields><<<256 / block.x, block>>>(out.device(), in.device(), pitch, count);
  return out.are([&](int i) { return i % pitch < kFields * count ? numbers[i - i % kFields + (i + 1) % kFields] : T(0); });
}

CASE(the_fields_of_small_records_go_to_their_own_lanes) {
  for (dim3 block : {dim3(128), dim3(16, 8), dim3(8, 8), dim3(32)})
    for (int count : {256, 203}) {
      CHECK((rotates_fields<unsigned char, 3>(block, count) && rotates_fields<float, 4>(block, count)));
      CHECK((rotates_fields<double, 2>(block, count)));
    }
}

__global__ void fill_chosen(short* out, unsigned long long chosen) {
  const int x = blockIdx.x * blockDim.x + threadIdx.x;
  if (chosen >> x & 1) out[x] = x + 1;
}

CASE(a_store_leaves_the_places_of_idle_lanes_alone) {
  for (unsigned long long chosen : {0xffull, 0xff0ull, 0x7fff'ffff'ffff'ffffull, 0xff00'feff'80ff'5501ull}) {
    Results<short> results(64);
    fill_chosen<<<1, 64>>>(results.device(), chosen);
    CHECK(results.are([&](int i) { return chosen >> i & 1 ? i + 1 : 0; }));
  }
}

#ifndef __HIPSHARE_CUDA__

__global__ void read_what_leavers_wrote(int* out) {
  __shared__ int late[64];
  if (threadIdx.x < 16) {
    __syncthreads();
    out[threadIdx.x] = late[threadIdx.x + 16];
  } else {
    late[threadIdx.x] = threadIdx.x;
  }
}

CASE(a_barrier_shows_what_threads_wrote_before_they_returned) {
  Results<int> results(16);
  read_what_leavers_wrote<<<1, 64>>>(results.device());
  CHECK(results.are([](int i) { return i + 16; }));
}

#endif
