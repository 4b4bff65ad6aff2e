// Grids, shared memory, barriers and faults.
#include "support/in_kernel.hh"
#include "support/harness.hh"
#include "support/results.hh"

#include <cassert>

__device__ unsigned thread_number() {
  return threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z);
}
__device__ unsigned block_number() { return blockIdx.x + gridDim.x * (blockIdx.y + gridDim.y * blockIdx.z); }
__device__ unsigned block_size() { return blockDim.x * blockDim.y * blockDim.z; }

__global__ void number_all(unsigned* out) {
  const unsigned i = block_number() * block_size() + thread_number();
  out[i] += i + 1;
}

CASE(every_thread_of_a_grid_runs_once) {
  const dim3 shapes[][2] = {
      {1, 1}, {1, 1024}, {{5, 3, 2}, {7, 3, 5}}, {{1, 300}, {1, 1, 64}}, {(1 << 20) + 3, 2}};
  for (const auto& [grid, block] : shapes) {
    Results<unsigned> results(size_t{grid.x} * grid.y * grid.z * block.x * block.y * block.z);
    number_all<<<grid, block>>>(results.device());
    CHECK(results.are([](int i) { return i + 1; }));
  }
}

__global__ void guarded(int* out, const int* in, int count) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < count) out[i] = in[i] + i;
}

CASE(a_guard_holds_wherever_it_falls_in_a_block) {
  for (int count : {0, 1, 99, 100, 257, 400}) {
    Results<int> results(400);
    guarded<<<4, 100>>>(results.device(), results.device(), count);
    CHECK(results.are([&](int i) { return i < count ? i : 0; }));
  }
}

__global__ void framed(int* out, size_t width, unsigned height) {
  const size_t x = size_t{blockIdx.x} * blockDim.x + threadIdx.x, y = blockIdx.y * blockDim.y + threadIdx.y;
  if (x < 1 || x >= width - 1 || y >= height) return;
  out[y * width + x] += 1;
}

// Both ends of the block pass the guard, and one thread between them does not.
__global__ void wraps(int* out, unsigned offset) {
  const unsigned i = offset + threadIdx.x;
  if (i < 0xffffffff) out[threadIdx.x] += 1;
}

CASE(guards_may_have_several_parts_and_indices_may_wrap) {
  Results<int> image(100 * 16), line(64);
  framed<<<dim3(7, 4), dim3(16, 4)>>>(image.device(), 100, 13);
  CHECK(image.are([](int i) { return i % 100 != 0 && i % 100 != 99 && i / 100 < 13; }));
  wraps<<<1, 64>>>(line.device(), 0xffffffff - 10);
  CHECK(line.are([](int i) { return i != 10; }));
}

__global__ void strided(int* out, unsigned long long* total, int count) {
  const int stride = blockDim.x * gridDim.x;
  unsigned long long sum = 0;
  for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < count; i += stride) {
    out[i] += i % stride == static_cast<int>(blockIdx.x * blockDim.x + threadIdx.x);
    sum += i;
  }
  atomicAdd(total, sum);
}

CASE(grid_stride_loops_visit_each_element_once) {
  const int count = 100'003;
  Results<int> visits(count);
  Results<unsigned long long> total(1);
  strided<<<7, 96>>>(visits.device(), total.device(), count);
  CHECK(visits.are([](int) { return 1; }));
  CHECK(total.read()[0] == 1ull * count * (count - 1) / 2);
}

template <class T>
__global__ void strided_steps(T* out, int start, int count) {
  const T one = 1;
  const int first = start + blockIdx.x * blockDim.x + threadIdx.x, plane = threadIdx.y * count;
  for (int i = first; i < count; i += blockDim.x * gridDim.x) {
    if (i >= 0) out[plane + i] += one + i;
  }
}

CASE(a_loop_with_independent_steps_takes_each_once_wherever_it_ends) {
  for (int start : {0, 5, -40}) {
    for (int count : {1, 63, 64, 192, 200, 10'000}) {
      Results<int> results(2 * count);
      strided_steps<<<3, dim3(64, 2)>>>(results.device(), start, count);
      CHECK(results.are([&](int i) { return i % count < start ? 0 : i % count + 1; }));
    }
  }
}

// The barrier is out of the kernel's sight, and only odd blocks reach it.
__device__ __noinline__ unsigned mirror(unsigned value) {
  __shared__ unsigned values[1024];
  values[thread_number()] = value;
  __syncthreads();
  return values[block_size() - 1 - thread_number()];
}
__global__ void mirror_odd_blocks(unsigned* __restrict__ out) {
  const unsigned own = thread_number();
  const unsigned value = block_number() % 2 ? mirror(own) : own;
  out[block_number() * block_size() + thread_number()] += value;
}

CASE(a_barrier_may_hide_in_a_function_that_only_some_blocks_call) {
  for (dim3 block : {dim3(1), dim3(33), dim3(4, 5, 6), dim3(1024)}) {
    const int size = block.x * block.y * block.z;
    Results<unsigned> results(size * 42);
    mirror_odd_blocks<<<dim3(21, 2), block>>>(results.device());
    CHECK(results.are([&](int i) { return i / size % 2 ? size - 1 - i % size : i % size; }));
  }
}

#ifdef __HIPSHARE_CPU__
__shared__ unsigned char bytes_of_the_file[48];

__global__ void misalignments(size_t* out) {
  __shared__ char before, bytes[64], after;
  __shared__ __align__(256) short wide[3];
  before = after = bytes[threadIdx.x] = wide[threadIdx.x] = bytes_of_the_file[threadIdx.x] = 0;
  __syncthreads();
  // Or the compiler answers from what it has been promised.
  void* volatile starts[] = {bytes, bytes_of_the_file, wide};
  for (int i = 0; i < 3; ++i) out[i] = reinterpret_cast<size_t>(starts[i]) % (i < 2 ? 16 : 256) + before + after;
}
#endif

CASE(shared_bytes_can_be_carved_into_wider_types) {
#ifdef __HIPSHARE_CPU__
  Results<size_t> results(3);
  misalignments<<<1, 1>>>(results.device());
  CHECK(results.are([](int) { return 0; }));
#else
  SKIP("compilers for GPUs align an array of bytes only as it asks");
#endif
}

template <bool>
struct Cell {
  template <class T>
  using Of = T;
};

template <int size>
__global__ void declares_shared_variables(int* out) {
  const int rows = 2;
  __shared__ struct Pair { int low, high; } pairs[rows][size];
  __shared__ typename Cell<size == 4 ? true : false>::template Of<int> cell, *pointer;
  __shared__ struct { int value; } nameless;
  pairs[1][threadIdx.x] = Pair{1, static_cast<int>(threadIdx.x)};
  if (threadIdx.x == 0) cell = 10, pointer = &cell, nameless.value = 100;
  switch (blockIdx.x) {
    case 0:
      __shared__ int skipped;
    default:
      skipped = 1000;
  }
  alignas(8) __shared__ Pair* __restrict__ unaliased;
  __shared__ int captured[size], twin[sizeof captured / sizeof(int)];
  twin[threadIdx.x] = sizeof unaliased;
  const auto store = [=](int value) { captured[threadIdx.x] = value; };
  store(sizeof pairs / sizeof(Pair));
  __syncthreads();
  out[threadIdx.x] = pairs[1][size - 1 - threadIdx.x].high + *pointer + nameless.value + captured[0] + twin[0];
}

CASE(shared_variables_are_declared_in_many_ways) {
  Results<int> results(4);
  declares_shared_variables<4><<<1, 4>>>(results.device());
  CHECK(results.are([](int i) { return 3 - i + 10 + 100 + 8 + 8; }));
}

__global__ void overruns_shared_memory(int* out, int reach) {
  __shared__ int slots[64];
  extern __shared__ int more[];
  slots[threadIdx.x] = more[threadIdx.x] = 7;
  __syncthreads();
  // The two may lie side by side, and then these change nothing.
  for (int i = 64 + threadIdx.x; i < reach; i += 64) slots[i] = slots[63 - i] = more[i] = more[63 - i] = 7;
  __syncthreads();
  out[blockIdx.x * 64 + threadIdx.x] = slots[63 - threadIdx.x] + more[63 - threadIdx.x];
}

CASE(an_overrun_of_shared_memory_reaches_nothing_of_the_runtimes) {
#ifdef __HIPSHARE_CPU__
  Results<int> results(4 * 64);
  overruns_shared_memory<<<4, 64, 64 * sizeof(int)>>>(results.device(), 50'000);
  CHECK(results.are([](int) { return 14; }));
#else
  SKIP("what a GPU does here is undefined");
#endif
}

extern __shared__ int everywhere[];
extern __shared__ int everywhere[];

template <class T>
__global__ void prefix_sums(T* out) {
  HIP_DYNAMIC_SHARED(unsigned char, bytes)
  static __shared__ volatile T first, unused;
  T* sums = reinterpret_cast<T*>(bytes);
  if (threadIdx.x == 0) first = unused = blockIdx.x;
  sums[threadIdx.x] = 1;
#pragma unroll 2
  for (unsigned step = 1; step < blockDim.x; step *= 2) {
    __syncthreads();
    const T before = threadIdx.x >= step ? sums[threadIdx.x - step] : 0;
    __syncthreads();
    sums[threadIdx.x] += before;
  }
  void* volatile other_name = everywhere;  // Or nvcc takes two names for two objects.
  const bool one_buffer = other_name == bytes;
  out[blockIdx.x * blockDim.x + threadIdx.x] = one_buffer ? sums[threadIdx.x] + first : 0;
}

CASE(each_block_has_its_own_static_and_dynamic_shared_memory) {
  Results<int> integers(50 * 200);
  Results<double> reals(50 * 200);
  prefix_sums<<<50, 200, 200 * sizeof(int)>>>(integers.device());
  prefix_sums<<<50, 200, 200 * sizeof(double)>>>(reals.device());
  const auto expected = [](int i) { return i % 200 + 1 + i / 200; };
  CHECK(integers.are(expected) && reals.are(expected));
}

__global__ void tallies(int* out) {
  const int count = __syncthreads_count(threadIdx.x % 3 == 0);
  const int all = __syncthreads_and(threadIdx.x < 100) * 2 + __syncthreads_and(threadIdx.x != 70);
  const int any = __syncthreads_or(threadIdx.x == 99) * 2 + __syncthreads_or(threadIdx.x > 99);
  out[threadIdx.x] = count * 100 + all * 10 + any;
}

CASE(barriers_count_their_predicates) {
  Results<int> results(100);
  tallies<<<3, 100>>>(results.device());
  CHECK(results.are([](int) { return 3422; }));
}

__global__ void some_return_early(int* out) {
  __shared__ int values[256];
  if (threadIdx.x < 70 || threadIdx.x >= 200) return;
  values[threadIdx.x] = threadIdx.x;
  __syncthreads();
  out[threadIdx.x] = values[269 - threadIdx.x];
}

CASE(a_barrier_does_not_wait_for_threads_that_have_returned) {
  Results<int> results(256);
  some_return_early<<<1, 256>>>(results.device());
  CHECK(results.are([](int i) { return i < 70 || i >= 200 ? 0 : 269 - i; }));
}

__global__ void large_frames(int* out, int pick) {
  volatile int local[8192];
  for (int i = 0; i < 8192; ++i) local[i] = i + threadIdx.x;
  __syncthreads();
  out[threadIdx.x] = local[pick] + local[0];
}

CASE(local_arrays_survive_a_barrier) {
  Results<int> results(128);
  large_frames<<<1, 128>>>(results.device(), 8191);
  CHECK(results.are([](int i) { return 8191 + 2 * i; }));
}

// Each warp's first thread waits for that of the next warp.
__global__ void relay(int* out) {
  __shared__ volatile int turn;
  __shared__ int baton;
  if (threadIdx.x == 0) turn = 3, baton = 3;
  __syncthreads();
  if (threadIdx.x % 64 != 0) return;
  const int own = threadIdx.x / 64;
  while (true) {
    if (turn == own) break;
  }
  turn = own - 1;
  while (atomicCAS(&baton, own, own - 1) != own) continue;
  out[own] = own + 1;
}

CASE(a_thread_may_spin_until_a_later_one_of_its_block_lets_it_go) {
  Results<int> results(4);
  relay<<<1, 256>>>(results.device());
  CHECK(results.are([](int i) { return i + 1; }));
}

__global__ void waits(long long* out) {
  const long long wall = wall_clock64(), cycles = clock64();
  const clock_t coarse = clock();
  while (wall_clock64() - wall < 100'000) {
  }
  *out = clock64() > cycles && clock() != coarse;
}

CASE(the_clocks_advance) {
  Results<long long> results(1);
  waits<<<1, 1>>>(results.device());
  CHECK(results.read()[0] == 1);
}

__host__ __device__ void require_small(unsigned value) { assert(value < 1000); }
__global__ void asserts() {
  __syncthreads();
  require_small(blockIdx.x * blockDim.x + threadIdx.x);
  __syncthreads();
}

CASE(a_failed_assertion_is_an_error_and_not_a_dead_process) {
  NEEDS_TO_OUTLIVE_A_FAULT();
  asserts<<<10, 100>>>();
  OK(hipDeviceSynchronize());
  asserts<<<50, 100>>>();
  FAILS(hipErrorAssert, hipDeviceSynchronize());
}

__global__ void traps() {
  if (blockIdx.x == 3 && threadIdx.x == 5) __trap();
}

CASE(a_trap_is_an_error_and_not_a_dead_process) {
  NEEDS_TO_OUTLIVE_A_FAULT();
  traps<<<8, 8>>>();
  CHECK(hipDeviceSynchronize() != hipSuccess);
}

// Each thread waits on the clock, and then notes whether the last one has begun to wait.
__global__ void delays(int* begun, int* seen, long long ticks) {
  ++*static_cast<volatile int*>(begun + threadIdx.x);
  for (const long long start = wall_clock64(); wall_clock64() - start < ticks;) {}
  seen[threadIdx.x] = static_cast<volatile int*>(begun)[blockDim.x - 1];
}

CASE(threads_that_spin_on_the_clock_wait_side_by_side) {
  Results<int> begun(32), seen(32);
  OK(hipMemset(begun.device(), 0, 32 * sizeof(int)));
  delays<<<1, 32>>>(begun.device(), seen.device(), 200000000);
  CHECK(seen.are([](int) { return 1; }));
}

__global__ void meets(int* arrived) {
  if (threadIdx.x == 0) atomicAdd(arrived, 1);
  while (atomicAdd(arrived, 0) < int(gridDim.x)) {}
}

CASE(the_blocks_of_a_small_grid_can_wait_for_each_other) {
  Results<int> arrived(1);
  OK(hipMemset(arrived.device(), 0, sizeof(int)));
  meets<<<48, 64>>>(arrived.device());
  CHECK(arrived.are([](int) { return 48; }));
}

// Each block adds its own part to what the one before it has published, as a scan with look-back does.
__global__ void chained(volatile int* totals, int* out) {
  __shared__ int before;
  if (threadIdx.x < 8) {
    int seen = 1;
    if (blockIdx.x > 0) do seen = totals[(blockIdx.x - 1) * 8 + threadIdx.x]; while (seen == 0);
    before = __shfl(seen, 3);
  }
  __syncthreads();
  if (threadIdx.x >= 120) totals[blockIdx.x * 8 + threadIdx.x - 120] = before + 2;
  out[blockIdx.x] = before;
}

CASE(each_block_of_a_large_grid_may_wait_for_the_one_before) {
  Results<int> totals(3000 * 8), results(3000);
  chained<<<3000, 128>>>(totals.device(), results.device());
  CHECK(results.are([](int i) { return 2 * i + 1; }));
}

__global__ void samples(hipTextureObject_t image, hipSurfaceObject_t surface) {
  surf2Dwrite(tex2D<float>(image, 0.5f, 0.5f) + tex1Dfetch<int>(image, 0), surface, 0, 0);
}

CASE(a_kernel_that_reads_a_texture_compiles_and_fails) {
  KERNEL_FAILS(hipErrorAssert, samples<<<1, 1>>>(nullptr, nullptr));
}

#ifdef __HIPSHARE_CPU__
__global__ void deadlocks() {
  if (threadIdx.x < 16) __syncwarp(0xffffffff);
  __syncthreads();
}
#endif

CASE(threads_that_wait_for_each_other_at_different_barriers_are_an_error) {
#ifdef __HIPSHARE_CPU__
  deadlocks<<<4, 64>>>();
  FAILS(hipErrorLaunchFailure, hipDeviceSynchronize());
#else
  SKIP("what a GPU does here is undefined");
#endif
}
