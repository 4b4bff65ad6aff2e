// Cooperative launches, whose blocks can wait for each other.
#include "support/in_kernel.hh"
#include "support/results.hh"
#include "support/sharing.hh"

#include <hip/hip_cooperative_groups.h>

#include <cassert>

namespace cg = cooperative_groups;

constexpr int kRounds = 5;

template <class Kernel>
int most_blocks(Kernel kernel, int threads, size_t shared = 0) {
  int each, multiprocessors;
  OK(hipOccupancyMaxActiveBlocksPerMultiprocessor(&each, kernel, threads, shared));
  OK(hipDeviceGetAttribute(&multiprocessors, hipDeviceAttributeMultiprocessorCount, 0));
  return each * multiprocessors;
}

template <class Kernel, class... Argument>
hipError_t launch(Kernel kernel, dim3 grid, dim3 block, unsigned shared, hipStream_t stream, Argument... argument) {
  void* arguments[] = {&argument...};
  return hipLaunchCooperativeKernel(kernel, grid, block, arguments, shared, stream);
}

// In each round every thread takes over the value of the one that is `step` ranks on, and adds one.
template <class Group>
__device__ void rotate(const Group& group, int* values, unsigned step) {
  const unsigned rank = group.thread_rank();
  values[rank] = group.is_valid() ? int(rank) : -1;
  for (int round = 0; round < kRounds; ++round) {
    cg::sync(group);
    const int next = values[(rank + step) % group.size()];
    cg::sync(group);
    values[rank] = next + 1;
  }
}

__global__ void rotate_grid(int* values) { rotate(cg::this_grid(), values, 1000); }
__global__ void rotate_any(int* values) { rotate<cg::thread_group>(cg::this_grid(), values, 1000); }
__global__ void rotate_all(int* values) { rotate<cg::thread_group>(cg::this_multi_grid(), values, 1000); }

// A launch of one of those.
struct Rotation {
  Results<int> values;
  int* device = values.device();
  void* arguments[1] = {&device};
  int threads;

  explicit Rotation(int count) : values(count), threads(count) { OK(hipDeviceSynchronize()); }

  // It also clears the values for the next launch.
  bool is_right() const {
    const bool holds = values.are([&](int rank) { return (rank + 1000 * kRounds) % threads + kRounds; });
    OK(hipMemset(device, 0, threads * sizeof(int)));
    OK(hipDeviceSynchronize());
    return holds;
  }
};

CASE(the_largest_grid_synchronises_and_a_larger_one_is_refused) {
  int is_supported;
  OK(hipDeviceGetAttribute(&is_supported, hipDeviceAttributeCooperativeLaunch, 0));
  CHECK(is_supported);
  for (const auto kernel : {rotate_grid, rotate_any, rotate_all}) {
    for (const dim3 block : {dim3(1), dim3(7, 5, 3), dim3(512)}) {
      const int threads = block.x * block.y * block.z, most = most_blocks(kernel, threads);
      for (const dim3 grid : {dim3(1), dim3(1, 3), dim3(1, 1, most)}) {
        Rotation rotation(grid.x * grid.y * grid.z * threads);
        OK(hipLaunchCooperativeKernel(kernel, grid, block, rotation.arguments, 0, nullptr));
        CHECK(rotation.is_right());
      }
      FAILS(hipErrorCooperativeLaunchTooLarge, launch(kernel, most + 1, block, 0, nullptr, nullptr));
      FAILS(hipErrorCooperativeLaunchTooLarge, hipGetLastError());
    }
  }
}

// Recursion keeps it from being inlined.
__device__ int& apart(int depth) {
  __shared__ int own[40];
  return depth > 0 ? (&apart(depth - 1))[1] : own[0];
}

__global__ void keep_shared(int* sums, int depth) {
  __shared__ int fixed[40];
  extern __shared__ int dynamic[];
  const int rank = blockIdx.x * 40 + threadIdx.x, mirrored = 39 - threadIdx.x;
  fixed[mirrored] = rank;
  cg::this_grid().sync();
  dynamic[mirrored] = 2 * rank;
  (&apart(depth))[mirrored] = 4 * rank;
  cg::this_grid().sync();
  sums[rank] = fixed[mirrored] + dynamic[mirrored] + (&apart(depth))[mirrored];
}

template <int number>
__global__ void fill_shared(int* out) {
  __shared__ int large[10000];
  large[threadIdx.x] = number;
  __syncthreads();
  *out = large[0];
}

CASE(each_block_keeps_its_shared_memory) {
  const int blocks = most_blocks(keep_shared, 40, 160);
  for (int round = 0; round < 2; ++round) {
    Results<int> sums(blocks * 40);
    OK(launch(keep_shared, blocks, 40, 160, nullptr, sums.device(), 0));
    CHECK(sums.are([](int rank) { return 7 * rank; }));
    // On cpu, other kernels' variables stay with the host's threads.
    fill_shared<1><<<64, 1>>>(sums.device());
    fill_shared<2><<<64, 1>>>(sums.device());
  }
}

__device__ int peek(const volatile int* word) { return *word; }

// Each block waits for the next one's turn, and then for all, in a barrier of its own making.
__global__ void count_down(int* turn, int* order) {
  if (threadIdx.x == 0) {
    while (atomicAdd(turn, 0) != int(gridDim.x - 1 - blockIdx.x)) {
    }
    order[blockIdx.x] = atomicAdd(turn, 1);
  }
  __syncthreads();
  for (int seen = 0; seen < int(gridDim.x);) seen = peek(turn);
}

CASE(blocks_may_wait_for_each_other_by_atomics) {
  const int blocks = std::min(most_blocks(count_down, 32), 512);
  Results<int> turn(1), order(blocks);
  OK(launch(count_down, blocks, 32, 0, nullptr, turn.device(), order.device()));
  CHECK(order.are([&](int block) { return blocks - 1 - block; }));
}

// The first block waits by an atomic between the halves, for a block that is past the second.
__global__ void in_halves(int* flag, int* values, int* seen) {
  const cg::grid_group grid = cg::this_grid();
  const unsigned rank = grid.thread_rank();
  values[rank] = rank + 1;
  cg::grid_group::arrival_token token = grid.barrier_arrive();
  while (rank == 0 && atomicAdd(flag, 0) == 0) {
  }
  grid.barrier_wait(static_cast<cg::grid_group::arrival_token&&>(token));
  if (rank == grid.size() - 1) atomicExch(flag, 1);
  seen[rank] = values[grid.size() - 1 - rank];
}

CASE(a_block_that_has_arrived_holds_up_no_other) {
  Results<int> flag(1), values(7 * 96), seen(7 * 96);
  OK(launch(in_halves, 7, 96, 0, nullptr, flag.device(), values.device(), seen.device()));
  CHECK(seen.are([](int rank) { return 7 * 96 - rank; }));
}

CASE(launches_on_several_streams_each_fill_the_device) {
  const int blocks = most_blocks(rotate_grid, 128);
  Rotation rotations[] = {Rotation(blocks * 128), Rotation(blocks * 128), Rotation(blocks * 128)};
  for (Rotation& rotation : rotations) {
    OK(hipLaunchCooperativeKernel(rotate_grid, blocks, 128, rotation.arguments, 0, new_stream()));
  }
  for (Rotation& rotation : rotations) CHECK(rotation.is_right());
}

CASE(a_launch_is_cooperative_by_handle_or_by_attribute) {
  Rotation rotation(5 * 64);
  hipFunction_t function;
  OK(hipGetFuncBySymbol(&function, reinterpret_cast<const void*>(rotate_grid)));
  OK(hipModuleLaunchCooperativeKernel(function, 5, 1, 1, 64, 1, 1, 0, nullptr, rotation.arguments));
  CHECK(rotation.is_right());
  hipLaunchAttribute attribute{};
  attribute.id = hipLaunchAttributeCooperative;
  attribute.val.cooperative = 1;
  hipLaunchConfig_t config{5, 64, 0, nullptr, &attribute, 1};
  OK(hipLaunchKernelEx(&config, rotate_grid, rotation.device));
  CHECK(rotation.is_right());
  const HIP_LAUNCH_CONFIG driver{5, 1, 1, 64, 1, 1, 0, nullptr, &attribute, 1};
  OK(hipDrvLaunchKernelEx(&driver, function, rotation.arguments, nullptr));
  CHECK(rotation.is_right());

  config.gridDim = 1 << 20;
  FAILS(hipErrorCooperativeLaunchTooLarge, hipLaunchKernelEx(&config, rotate_grid, rotation.device));
  FAILS(hipErrorCooperativeLaunchTooLarge, launch(rotate_grid, 1, 1, 1 << 20, nullptr, nullptr));
  FAILS(hipErrorInvalidConfiguration, launch(rotate_grid, 0, 1, 0, nullptr, nullptr));
  FAILS(hipErrorInvalidDeviceFunction, launch(nullptr, 1, 1, 0, nullptr, nullptr));
  FAILS(hipErrorInvalidValue, hipModuleLaunchCooperativeKernel(function, 0, 1, 1, 1, 1, 1, 0, 0, rotation.arguments));
  FAILS(hipErrorInvalidHandle, hipModuleLaunchCooperativeKernel(nullptr, 1, 1, 1, 1, 1, 1, 0, 0, rotation.arguments));
}

CASE(a_node_is_cooperative_by_capture_or_by_attribute) {
  Rotation rotation(5 * 64);
  const hipStream_t stream = new_stream();
  hipGraph_t graph;
  hipGraphExec_t exec;
  hipGraphNode_t node;
  size_t count = 1;
  OK(hipStreamBeginCapture(stream, hipStreamCaptureModeGlobal));
  OK(hipLaunchCooperativeKernel(rotate_grid, 5, 64, rotation.arguments, 0, stream));
  OK(hipStreamEndCapture(stream, &graph));
  hipKernelNodeAttrValue value{};
  hipKernelNodeParams parameters;
  OK(hipGraphGetNodes(graph, &node, &count));
  OK(hipGraphKernelNodeGetParams(node, &parameters));
  OK(hipGraphKernelNodeGetAttribute(node, hipKernelNodeAttributeCooperative, &value));
  CHECK(value.cooperative == 1);
  OK(hipGraphInstantiate(&exec, graph, nullptr, nullptr, 0));
  OK(hipGraphLaunch(exec, stream));
  CHECK(rotation.is_right());
  // New parameters leave it cooperative.
  OK(hipGraphExecKernelNodeSetParams(exec, node, &parameters));
  OK(hipGraphLaunch(exec, stream));
  CHECK(rotation.is_right());

  OK(hipGraphCreate(&graph, 0));
  OK(hipGraphAddKernelNode(&node, graph, nullptr, 0, &parameters));
  OK(hipGraphKernelNodeSetAttribute(node, hipKernelNodeAttributeCooperative, &value));
  OK(hipGraphInstantiate(&exec, graph, nullptr, nullptr, 0));
  OK(hipGraphLaunch(exec, stream));
  CHECK(rotation.is_right());
  parameters.gridDim = 1 << 20;
  OK(hipGraphKernelNodeSetParams(node, &parameters));
  FAILS(hipErrorCooperativeLaunchTooLarge, hipGraphInstantiate(&exec, graph, nullptr, nullptr, 0));
}

// A launch of a kernel on each device, with grids of different shapes.
struct Team {
  std::vector<hipLaunchParams> grids;
  int threads = 0;

  template <class Kernel>
  Team(Kernel kernel, void** arguments) {
#ifdef __HIPSHARE_CPU__
    simulate_devices(3);
#endif
    for (int rank = 0, count = device_count(); rank < count; ++rank) {
#ifdef __HIPSHARE_AMD__
      const int device = rank, more = 0;  // ROCm 7.2 refuses any other order, and unequal shapes.
#else
      const int device = count - 1 - rank, more = device;
#endif
      OK(hipSetDevice(device));
      grids.push_back({reinterpret_cast<void*>(kernel), 5 + more, 50 + more, arguments, 0, new_stream()});
      threads += (5 + more) * (50 + more);
    }
  }

  hipError_t launch(unsigned flags = 0) { return hipLaunchCooperativeKernelMultiDevice(grids.data(), grids.size(), flags); }
};

__global__ void rotate_and_rank(int* values, int* ranks) {
  const cg::multi_grid_group all = cg::this_multi_grid();
  rotate(all, values, 1000);
  ranks[all.thread_rank()] = 100 * all.num_grids() + all.grid_rank();
}

CASE(the_grids_on_all_devices_synchronise) {
  int *values, *ranks;
  void* arguments[] = {&values, &ranks};
  Team team(rotate_and_rank, arguments);
  const int count = team.grids.size();
  OK(hipHostMalloc(&values, 2 * team.threads * sizeof(int)));
  ranks = values + team.threads;
  std::vector<hipFunctionLaunchParams> by_handle;
  for (const hipLaunchParams& grid : team.grids) {
    by_handle.push_back({nullptr, grid.gridDim.x, 1, 1, grid.blockDim.x, 1, 1, 0, grid.stream, arguments});
    OK(hipGetFuncBySymbol(&by_handle.back().function, grid.func));
  }
  for (int form = 0; form < 2; ++form) {
    std::fill_n(values, 2 * team.threads, 0);
    OK(form ? hipModuleLaunchCooperativeKernelMultiDevice(by_handle.data(), count, 0) : team.launch());
    // Each stream waits for the others.
    OK(hipStreamSynchronize(team.grids[0].stream));
    for (int rank = 0; rank < team.threads; ++rank) CHECK(values[rank] == (rank + 1000 * kRounds) % team.threads + kRounds);
    CHECK(ranks[0] == 100 * count && ranks[team.threads - 1] == 101 * count - 1);
  }
  // The next launch by itself has no team.
  OK(hipLaunchCooperativeKernel(rotate_and_rank, 2, 8, arguments, 0, team.grids.back().stream));
  OK(hipDeviceSynchronize());
  CHECK(ranks[15] == 100 && values[0] == 1000 * kRounds % 16 + kRounds);

  // One wrong grid keeps all from starting.
  ranks[0] = 0;
  FAILS(hipErrorInvalidValue, team.launch(4));
  FAILS(hipErrorInvalidValue, hipLaunchCooperativeKernelMultiDevice(team.grids.data(), count + 1, 0));
  FAILS(hipErrorInvalidValue, hipLaunchCooperativeKernelMultiDevice(nullptr, count, 0));
  team.grids.back().gridDim = 1 << 20;
  FAILS(hipErrorCooperativeLaunchTooLarge, team.launch());
  team.grids.back() = team.grids[0];
  if (count > 1) FAILS(hipErrorInvalidDevice, team.launch());
  team.grids.back().stream = nullptr;
  FAILS(hipErrorInvalidHandle, team.launch());
  OK(hipStreamSynchronize(by_handle[0].hStream));
  CHECK(ranks[0] == 0);
  OK(hipHostFree(values));
}

// The last block of the last grid fails or returns, while one waits by an atomic and the rest at the barrier.
__global__ void desert(int* never, bool fails) {
  const cg::multi_grid_group all = cg::this_multi_grid();
  all.sync();
  if (all.grid_rank() == all.num_grids() - 1 && blockIdx.x == gridDim.x - 1) {
    assert(!fails || threadIdx.x > 0);
    return;
  }
  while (all.thread_rank() == 0 && atomicAdd(never, 0) == 0) {
  }
  all.sync();
}

CASE(an_assertion_ends_the_blocks_that_wait) {
  int* never;
  OK(hipMalloc(&never, sizeof(int)));
  OK(hipMemset(never, 0, sizeof(int)));
  KERNEL_FAILS(hipErrorAssert, OK(launch(desert, 9, 64, 0, nullptr, never, true)));
}

#ifdef __HIPSHARE_CPU__
CASE(a_block_that_returns_ends_the_blocks_and_the_grids_that_wait) {
  int zero = 0, *never = &zero;
  bool fails = false;
  void* arguments[] = {&never, &fails};
  Team team(desert, arguments);
  OK(launch(desert, 9, 64, 0, nullptr, never, fails));
  FAILS(hipErrorLaunchFailure, hipDeviceSynchronize());
  CHECK(std::strstr(hipshareGetLastErrorMessage(), "cooperative.cc:") &&
        std::strstr(hipshareGetLastErrorMessage(), "another block has returned"));
  OK(team.launch());
  for (const hipLaunchParams& grid : team.grids) FAILS(hipErrorLaunchFailure, hipStreamSynchronize(grid.stream));
  FAILS(hipErrorLaunchFailure, hipGetLastError());
  Rotation rotation(9 * 64);
  OK(hipLaunchCooperativeKernel(rotate_grid, 9, 64, rotation.arguments, 0, nullptr));
  CHECK(rotation.is_right());
}

__global__ void leave_one_grid_out() {
  const cg::multi_grid_group all = cg::this_multi_grid();
  if (all.grid_rank() != 0) all.sync();
}

CASE(a_grid_that_returns_ends_the_grids_that_wait) {
  Team team(leave_one_grid_out, nullptr);
  OK(team.launch());
  FAILS(hipErrorLaunchFailure, hipStreamSynchronize(team.grids.back().stream));
}
#endif
