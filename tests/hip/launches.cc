// The ways to launch a kernel, what a kernel needs of a device, and finding functions by name.
#include "support/harness.hh"
#include "support/sharing.hh"

#include <hip/hip_ext.h>

#include <cstddef>

// Each thread adds both amounts. Their types leave gaps between the parameters.
__global__ void __launch_bounds__(256) tally(char small, int* total, short other) {
  atomicAdd(total, small + other);
}

__global__ void use_shared(int* word, int count) {
  extern __shared__ int cells[];
  cells[count - 1] = count;
  __syncthreads();
  *word = cells[count - 1];
}

static const void* const kTally = reinterpret_cast<const void*>(tally);

// Arguments with which each thread of `tally` adds 3.
struct Arguments {
  char small = 1;
  int* total = from_malloc(KiB, 0);
  short other = 2;
  void* listed[3] = {&small, &total, &other};
  size_t size = offsetof(Arguments, other) + sizeof other;
  void* extra[5] = {HIP_LAUNCH_PARAM_BUFFER_POINTER, this, HIP_LAUNCH_PARAM_BUFFER_SIZE, &size,
                    HIP_LAUNCH_PARAM_END};

  // How many threads have run since the last call.
  int threads() {
    const int sum = first_word(total);
    stamped(total, 0);
    return sum % 3 ? -1 : sum / 3;
  }
};

static hipFunction_t tally_handle() {
  hipFunction_t function;
  OK(hipGetFuncBySymbol(&function, kTally));
  return function;
}

CASE(a_handle_launches_with_listed_or_packed_arguments) {
  Arguments arguments;
  const auto launch = [](hipFunction_t function, unsigned blocks, void** listed, void** extra) {
    return hipModuleLaunchKernel(function, blocks, 2, 1, 5, 1, 1, 0, nullptr, listed, extra);
  };
  hipFunction_t function = tally_handle();
  OK(launch(function, 1, arguments.listed, nullptr));
  OK(launch(function, 2, nullptr, arguments.extra));
  FAILS(kInvalid, launch(function, 1, arguments.listed, arguments.extra));
  FAILS(kInvalid, launch(function, 0, arguments.listed, nullptr));
  FAILS(hipErrorInvalidHandle, launch(wild<hipFunction_t>(), 1, arguments.listed, nullptr));
  --arguments.size;
  FAILS(kInvalid, launch(function, 1, nullptr, arguments.extra));
  CHECK(arguments.threads() == 30);
  CHECK(std::strstr(hipKernelNameRef(function), "tally") && !hipKernelNameRef(nullptr));
}

CASE(a_launch_in_threads_takes_whole_blocks) {
  Arguments arguments;
  const auto launch = [&](unsigned threads) {
    return hipExtModuleLaunchKernel(tally_handle(), threads, 1, 1, 32, 1, 1, 0, nullptr, arguments.listed,
                                    nullptr);
  };
  FAILS(hipErrorInvalidValue,
        hipExtModuleLaunchKernel(tally_handle(), 1, 1, 1, 1025, 1, 1, 0, nullptr, arguments.listed, nullptr));
  OK(launch(96));
  OK(launch(7));
  FAILS(hipErrorNotSupported, launch(33));
  CHECK(arguments.threads() == 103);
}

CASE(a_launch_records_its_events_or_does_nothing) {
  Arguments arguments;
  hipEvent_t start = new_event(), stop = new_event();
  float time = -1;
  REFUSED(hipExtLaunchKernel(kTally, 1, 1, arguments.listed, 0, nullptr, start, wild<hipEvent_t>(), 0));
  REFUSED(hipExtLaunchKernel(kTally, 1, 512, arguments.listed, 0, nullptr, start, stop, 0));
  REFUSED(hipEventElapsedTime(&time, start, start));
  Gate gate;
  gate.block(nullptr);
  hipExtLaunchKernelGGL(tally, 2, 4, 0, nullptr, start, stop, 0, 1, arguments.total, 2);
  FAILS(hipErrorNotReady, hipEventQuery(stop));
  gate.open();
  OK(hipEventSynchronize(stop));
  OK(hipEventElapsedTime(&time, start, stop));
  CHECK(time >= 0 && arguments.threads() == 8);
}

CASE(a_configuration_may_carry_attributes) {
  Arguments arguments;
  hipLaunchAttribute attribute{};
  attribute.id = hipLaunchAttributeCooperative;
  const hipLaunchConfig_t config{3, 4, 0, nullptr, &attribute, 1};
  const HIP_LAUNCH_CONFIG driver{1, 1, 2, 1, 1, 1, 0, nullptr, &attribute, 1};
  OK(hipLaunchKernelExC(&config, kTally, arguments.listed));
  OK(hipDrvLaunchKernelEx(&driver, tally_handle(), nullptr, arguments.extra));
  attribute.id = hipLaunchAttributeMax;
  FAILS(kInvalid, hipLaunchKernelExC(&config, kTally, arguments.listed));
  FAILS(kInvalid, hipLaunchKernelExC(nullptr, kTally, arguments.listed));
  CHECK(arguments.threads() == 14);
}

CASE(a_launch_can_be_made_in_steps) {
  Arguments arguments;
  FAILS(hipErrorMissingConfiguration, hipLaunchByPtr(kTally));
  OK(hipConfigureCall(2, 3));
  OK(hipSetupArgument(&arguments.other, sizeof(short), offsetof(Arguments, other)));
  OK(hipSetupArgument(&arguments.total, sizeof(int*), offsetof(Arguments, total)));
  OK(hipSetupArgument(&arguments.small, 1, 0));
  FAILS(kInvalid, hipSetupArgument(&arguments.small, 1, SIZE_MAX));
  OK(hipLaunchByPtr(kTally));
  CHECK(arguments.threads() == 6);
}

CASE(a_launch_on_several_devices_starts_when_all_are_ready) {
  simulate_devices(2);
  Arguments arguments[2];
  hipLaunchParams launches[2];
  for (int device : {1, 0}) {
    OK(hipSetDevice(device));
    OK(hipDeviceEnablePeerAccess(1 - device, 0));
    launches[device] = {const_cast<void*>(kTally), 1, 5, arguments[device].listed, 0, new_stream()};
  }
  Gate gate;
  gate.block(launches[0].stream);
  OK(hipExtLaunchMultiKernelMultiDevice(launches, 2, 0));
  linger();
  CHECK(first_word(arguments[1].total) == 0);
  gate.open();
  OK(hipStreamSynchronize(launches[1].stream));
  CHECK(arguments[0].threads() == 5 && arguments[1].threads() == 5);
}

CASE(a_kernel_can_ask_for_more_shared_memory) {
  const void* kernel = reinterpret_cast<const void*>(use_shared);
  int most, *word = from_malloc(KiB, 0);
  OK(hipDeviceGetAttribute(&most, hipDeviceAttributeSharedMemPerBlockOptin, 0));
  OK(hipFuncSetAttribute(kernel, hipFuncAttributeMaxDynamicSharedMemorySize, most));
  OK(hipFuncSetAttribute(kernel, hipFuncAttributePreferredSharedMemoryCarveout, 40));
  FAILS(kInvalid, hipFuncSetAttribute(kernel, hipFuncAttributeMaxDynamicSharedMemorySize, most + 1));
  FAILS(kInvalid, hipFuncSetAttribute(kernel, hipFuncAttributePreferredSharedMemoryCarveout, 101));
  hipFuncAttributes attributes;
  OK(hipFuncGetAttributes(&attributes, kernel));
  CHECK(attributes.maxDynamicSharedSizeBytes == most && attributes.preferredShmemCarveout == 40);
  use_shared<<<1, 1, most>>>(word, most / 4);
  CHECK(first_word(word) == most / 4);
}

CASE(occupancy_respects_launch_bounds_and_limits) {
  const auto resident = [](int threads, size_t shared) {
    int blocks = -1;
    OK(hipOccupancyMaxActiveBlocksPerMultiprocessor(&blocks, kTally, threads, shared));
    return blocks;
  };
  int blocks, threads, bound, multiprocessors;
  OK(hipFuncGetAttribute(&bound, HIP_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK, tally_handle()));
  OK(hipDeviceGetAttribute(&multiprocessors, hipDeviceAttributeMultiprocessorCount, 0));
  OK(hipOccupancyMaxPotentialBlockSize(&blocks, &threads, kTally, 0, 0));
  CHECK(bound == 256 && threads == 256 && blocks == resident(256, 0) * multiprocessors);
  OK(hipOccupancyMaxPotentialBlockSize(&blocks, &threads, kTally, 0, 128));
  CHECK(threads == 128 && resident(512, 0) == 0 && resident(64, GiB) == 0);
  CHECK(0 < resident(64, 40 * KiB) && resident(64, 40 * KiB) < resident(64, 0));
  FAILS(kInvalid, hipOccupancyMaxActiveBlocksPerMultiprocessor(&blocks, kTally, 0, 0));
}

CASE(functions_are_found_by_name_version_and_default_stream) {
  hipDriverProcAddressQueryResult status;
  const auto find = [&](const char* name, int version = HIP_VERSION, uint64_t flags = 0) {
    void* address = wild();
    CHECK((hipGetProcAddress(name, &address, version, flags, &status) == hipSuccess) == (address != nullptr));
    return address;
  };
  CHECK(find("hipGetDeviceProperties") == find("hipGetDevicePropertiesR0600"));
  CHECK(find("hipGetDeviceProperties", 507) != find("hipGetDevicePropertiesR0600"));
  CHECK(find("hipStreamQuery", HIP_VERSION, hipEnablePerThreadDefaultStream) == find("hipStreamQuery_spt"));
  int count = 0;
  OK(reinterpret_cast<decltype(&hipGetDeviceCount)>(find("hipGetDeviceCount"))(&count));
  CHECK(count == device_count() && status == HIP_GET_PROC_ADDRESS_SUCCESS);
  for (const char* name : {"hipNothing", "malloc", ""}) {
    CHECK(!find(name) && status == HIP_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND);
  }
}
