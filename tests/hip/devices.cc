// Devices, their descriptions, and several simulated ones.
#include "support/harness.hh"
#include "support/sharing.hh"

#include <hip/hip_deprecated.h>

#include <thread>

static int attribute(hipDeviceAttribute_t which) {
  int value = -1;
  OK(hipDeviceGetAttribute(&value, which, 0));
  return value;
}

static int current_device() {
  int device = -1;
  OK(hipGetDevice(&device));
  return device;
}

static int device_of(const void* at) {
  hipPointerAttribute_t attributes;
  OK(hipPointerGetAttributes(&attributes, at));
  return attributes.device;
}

static hipUUID uuid_of(int device) {
  hipUUID uuid;
  OK(hipDeviceGetUuid(&uuid, device));
  return uuid;
}

static size_t available() {
  size_t bytes, total;
  OK(hipMemGetInfo(&bytes, &total));
  return bytes;
}

CASE(calls_check_their_arguments) {
  hipDeviceProp_t properties;
  int value;
  FAILS(kInvalid, hipInit(1));
  FAILS(kInvalid, hipGetDeviceCount(nullptr));
  FAILS(kInvalid, hipGetDevice(nullptr));
  FAILS(kInvalid, hipGetDeviceProperties(nullptr, 0));
  FAILS(kInvalid, hipDeviceGetAttribute(nullptr, hipDeviceAttributeWarpSize, 0));
  FAILS(kInvalid, hipDeviceGetAttribute(&value, hipDeviceAttribute_t(5000), 0));
  for (int bad : {-1, device_count(), INT_MAX}) {
    FAILS(hipErrorInvalidDevice, hipSetDevice(bad));
    FAILS(hipErrorInvalidDevice, hipDeviceGet(&value, bad));
    FAILS(hipErrorInvalidDevice, hipGetDeviceProperties(&properties, bad));
    FAILS(hipErrorInvalidDevice, hipDeviceGetAttribute(&value, hipDeviceAttributeWarpSize, bad));
    FAILS(hipErrorInvalidDevice, hipDeviceGetUuid(&properties.uuid, bad));
  }
  CHECK(current_device() == 0);
}

CASE(properties_agree_with_attributes_and_other_calls) {
  hipDeviceProp_t properties;
  OK(hipGetDeviceProperties(&properties, 0));
  CHECK(properties.warpSize == 32 || properties.warpSize == 64);
  CHECK(properties.warpSize == attribute(hipDeviceAttributeWarpSize));
  CHECK(properties.maxThreadsPerBlock == 1024 && attribute(hipDeviceAttributeMaxThreadsPerBlock) == 1024);
  CHECK(properties.multiProcessorCount > 0);
  CHECK(properties.multiProcessorCount == attribute(hipDeviceAttributeMultiprocessorCount));
  CHECK(properties.sharedMemPerBlock == size_t(attribute(hipDeviceAttributeMaxSharedMemoryPerBlock)));
  CHECK(properties.maxGridSize[1] == attribute(hipDeviceAttributeMaxGridDimY));
  CHECK(same_bytes(properties.uuid, uuid_of(0)));
  size_t unused, total, total_again;
  OK(hipMemGetInfo(&unused, &total));
  OK(hipDeviceTotalMem(&total_again, 0));
  CHECK(unused <= total && total == properties.totalGlobalMem && total == total_again);
  char name[256], cut[] = "xxxx";
  OK(hipDeviceGetName(name, sizeof name, 0));
  OK(hipDeviceGetName(cut, 3, 0));
  CHECK(*name && std::strcmp(name, properties.name) == 0 && cut[2] == 0 && cut[3] == 'x');
}

__global__ void read_features(int* out) {
  *out = __HIP_ARCH_HAS_SHARED_FLOAT_ATOMIC_EXCH__ | __HIP_ARCH_HAS_WARP_FUNNEL_SHIFT__ << 1 |
         __HIP_ARCH_HAS_SURFACE_FUNCS__ << 2 | __HIP_ARCH_HAS_DYNAMIC_PARALLEL__ << 3;
}

CASE(kernels_have_the_features_that_the_properties_name) {
  hipDeviceProp_t properties;
  OK(hipGetDeviceProperties(&properties, 0));
  const hipDeviceArch_t has = properties.arch;
  int* word = from_malloc(KiB, 0);
  read_features<<<1, 1>>>(word);
  const int features = first_word(word);
  CHECK(features == (has.hasSharedFloatAtomicExch | has.hasFunnelShift << 1 | has.hasSurfaceFuncs << 2 |
                     has.hasDynamicParallelism << 3));
  CHECK(!properties.isLargeBar || *word == features);
}

CASE(free_memory_can_be_hidden) {
  simulate_devices(1, 128 * MiB);
  setenv("HIP_HIDDEN_FREE_MEM", "100", 1);
  CHECK(available() == 28 * MiB);
  from_malloc(64 * MiB, 0);
  CHECK(available() == 0);
}

CASE(free_memory_falls_by_what_another_process_takes) {
  simulate_devices(1);
  unsetenv("HIPSHARE_CPU_MEMORY");
  constexpr size_t kBytes = 384 * MiB;
  const Peer taker = Peer::fork_running([](const Peer& watcher) {
    for (void* at = nullptr;; watcher.nudge()) {
      watcher.await();
      OK(hipMalloc(&at, kBytes));
      OK(hipMemset(at, 1, kBytes));
      OK(hipDeviceSynchronize());
      watcher.nudge();
      watcher.await();
      OK(hipDeviceReset());
    }
  });
  const auto ask = [&] {
    taker.nudge();
    taker.await();
    return available();
  };
  // The rest of the machine may disturb a try.
  CHECK(eventually([&] {
    const size_t before = available(), during = ask(), after = ask();
    return during + kBytes / 2 <= std::min(before, after);
  }));
  taker.slay();
}

CASE(a_device_reports_every_way_to_share) {
  CHECK(attribute(hipDeviceAttributeVirtualMemoryManagementSupported) == 1);
  CHECK(attribute(hipDeviceAttributeMemoryPoolsSupported) == 1);
  CHECK(attribute(hipDeviceAttributeMemoryPoolSupportedHandleTypes) == kDescriptor);
}

CASE(reset_destroys_what_the_device_has_and_leaves_it_usable) {
  hipMemPool_t pool = new_pool(), standing;
  int *plain = from_malloc(MiB, 7), *pooled = from_pool(pool, MiB, 7), *pinned;
  OK(hipDeviceSetMemPool(0, pool));
  OK(hipHostMalloc(&pinned, KiB));
  *pinned = 0;
  hipStream_t stream = new_stream(), captured = new_stream();
  hipEvent_t event = new_event(), shared = new_event(hipEventInterprocess | hipEventDisableTiming);
  stamp<<<1, 1, 0, hipStreamPerThread>>>(plain, 1);
  OK(hipLaunchHostFunc(stream, [](void*) { linger(); }, nullptr));
  stamp<<<1, 1, 0, stream>>>(pinned, 9);
  OK(hipStreamBeginCapture(captured, hipStreamCaptureModeGlobal));
  OK(hipDeviceReset());
  CHECK(*pinned == 9);
  for (int* gone : {plain, pooled}) FAILS(kInvalid, hipFree(gone));
  for (hipStream_t gone : {stream, captured}) REFUSED(hipStreamQuery(gone));
  for (hipEvent_t gone : {event, shared}) REFUSED(hipEventQuery(gone));
  REFUSED(hipMemPoolTrimTo(pool, 0));
  OK(hipDeviceGetMemPool(&standing, 0));
  CHECK(standing != pool && first_word(from_pool(standing, MiB, 8)) == 8);
  stamp<<<1, 1, 0, hipStreamPerThread>>>(pinned, 10);
  OK(hipStreamSynchronize(hipStreamPerThread));
  CHECK(*pinned == 10);
  OK(hipHostFree(pinned));
}

CASE(reset_gives_memory_back_and_spares_other_devices) {
  simulate_devices(2, 128 * MiB);
  OK(hipSetDevice(1));
  int* spared = from_malloc(KiB, 7);
  hipStream_t stream = new_stream();
  OK(hipDeviceEnablePeerAccess(0, 0));
  OK(hipSetDevice(0));
  from_malloc(64 * MiB, 0);
  from_pool(new_pool(), 16 * MiB, 0);
  OK(hipDeviceReset());
  CHECK(available() == 128 * MiB && first_word(spared) == 7);
  OK(hipStreamSynchronize(stream));
  OK(hipSetDevice(1));
  OK(hipDeviceEnablePeerAccess(0, 0));
}

CASE(reset_keeps_memory_that_another_device_is_still_to_use) {
  simulate_devices(2, 128 * MiB);
  int *source = from_malloc(64 * MiB, 7), *copy;
  OK(hipHostMalloc(&copy, KiB));
  OK(hipSetDevice(1));
  hipStream_t stream = new_stream();
  Gate gate;
  gate.block(stream);
  OK(hipMemcpyAsync(copy, source, sizeof(int), hipMemcpyDefault, stream));
  OK(hipSetDevice(0));
  OK(hipDeviceReset());
  from_malloc(64 * MiB, 8);
  gate.open();
  OK(hipStreamSynchronize(stream));
  CHECK(*copy == 7);
  from_malloc(64 * MiB, 0);
}

CASE(a_peer_keeps_what_it_holds_through_the_exporters_reset) {
  const Peer exporter = Peer::fork_running([](const Peer& importer) {
    importer.put(ipc_handle(from_malloc(MiB, 7)));
    importer.put(exported(from_pool(send_pool(importer), MiB, 8)));
    importer.await();
    OK(hipDeviceReset());
    from_malloc(MiB, 0);
    importer.nudge();
    await_dismissal(importer);
  });
  const auto handle = exporter.get<hipIpcMemHandle_t>();
  void* plain = opened(handle);
  hipMemPool_t pool = receive_pool(exporter);
  void* pooled = imported(pool, exporter.get<Token>());
  exporter.nudge();
  exporter.await();
  CHECK(first_word(plain) == 7 && first_word(pooled) == 8);
  // Our own reset lets go of the last hold.
  OK(hipDeviceReset());
  REFUSED(hipIpcCloseMemHandle(plain));
  REFUSED(hipIpcOpenMemHandle(&plain, handle, hipIpcMemLazyEnablePeerAccess));
  dismiss(exporter);
}

CASE(settings_come_back_until_a_reset) {
  const auto settings = [] {
    unsigned flags;
    hipFuncCache_t cache;
    size_t stack;
    OK(hipGetDeviceFlags(&flags));
    OK(hipDeviceGetCacheConfig(&cache));
    OK(hipDeviceGetLimit(&stack, hipLimitStackSize));
    return std::vector<size_t>{flags, size_t(cache), stack};
  };
  const std::vector<size_t> first = settings();
  OK(hipSetDeviceFlags(hipDeviceScheduleYield | hipDeviceMapHost));
  OK(hipDeviceSetCacheConfig(hipFuncCachePreferL1));
  OK(hipDeviceSetLimit(hipLimitStackSize, first[2] + KiB));
  FAILS(kInvalid, hipSetDeviceFlags(hipDeviceScheduleYield | hipDeviceScheduleSpin));
  FAILS(kInvalid, hipDeviceSetCacheConfig(hipFuncCache_t(4)));
  FAILS(kInvalid, hipDeviceSetSharedMemConfig(hipSharedMemConfig(3)));
  FAILS(kInvalid, hipDeviceSetLimit(hipLimitRange, 1));
  FAILS(hipErrorUnsupportedLimit, hipDeviceSetLimit(hipExtLimitScratchCurrent, 1));
  CHECK(settings() == std::vector<size_t>{hipDeviceScheduleYield, hipFuncCachePreferL1, first[2] + KiB});
  OK(hipDeviceReset());
  CHECK(settings() == first);
}

CASE(devices_are_found_by_address_and_by_their_properties) {
  const int last = device_count() - 1;
  char address[16];
  int found = -1, major, minor;
  OK(hipDeviceGetPCIBusId(address, sizeof address, last));
  OK(hipDeviceGetByPCIBusId(&found, address));
  CHECK(found == last);
  FAILS(kInvalid, hipDeviceGetPCIBusId(address, 12, last));
  for (const char* bad : {"", "ffff:ff:1f.0", "0000:01", "%s"})
    FAILS(kInvalid, hipDeviceGetByPCIBusId(&found, bad));
  hipDeviceProp_t properties;
  hipDeviceProp_tR0000 old;
  OK(hipGetDeviceProperties(&properties, 0));
  OK(hipGetDevicePropertiesR0000(&old, 0));
  OK(hipDeviceComputeCapability(&major, &minor, 0));
  CHECK(old.major == major && old.minor == minor && old.totalGlobalMem == properties.totalGlobalMem);
  OK(hipChooseDevice(&found, &properties));
  CHECK(found == 0);
}

CASE(hiding_every_device_leaves_none_and_says_why) {
  unsetenv("CUDA_VISIBLE_DEVICES");
  setenv("HIP_VISIBLE_DEVICES", "", 1);
  int count = -1;
  FAILS(hipErrorNoDevice, hipGetDeviceCount(&count));
  CHECK(count == 0 && message_has("HIP_VISIBLE_DEVICES"));
  FAILS(hipErrorNoDevice, hipDeviceReset());
}

CASE(a_context_is_a_name_for_its_device) {
  simulate_devices(2);
  hipCtx_t first, second, seen;
  OK(hipDevicePrimaryCtxRetain(&first, 0));
  OK(hipCtxCreate(&second, hipDeviceScheduleSpin, 1));
  OK(hipCtxGetCurrent(&seen));
  CHECK(seen == second && first != second && device_of(from_malloc(KiB, 0)) == 1);
  unsigned flags;
  int active;
  OK(hipDevicePrimaryCtxGetState(1, &flags, &active));
  CHECK(flags == hipDeviceScheduleSpin && active);
  FAILS(hipErrorContextAlreadyInUse, hipDevicePrimaryCtxSetFlags(1, 0));
  OK(hipCtxEnablePeerAccess(first, 0));
  FAILS(hipErrorPeerAccessAlreadyEnabled, hipDeviceEnablePeerAccess(0, 0));
  OK(hipCtxPushCurrent(first));
  CHECK(current_device() == 0);
  OK(hipCtxPopCurrent(&seen));
  CHECK(seen == first && current_device() == 1);
  OK(hipCtxDestroy(second));
  CHECK(current_device() == 0);
  FAILS(hipErrorInvalidContext, hipCtxPopCurrent(&seen));
  FAILS(hipErrorInvalidContext, hipCtxSetCurrent(wild<hipCtx_t>()));
}

CASE(valid_devices_choose_only_for_a_thread_that_has_not) {
  simulate_devices(2);
  int list[] = {1, 0}, bad[] = {0, 2};
  FAILS(hipErrorInvalidDevice, hipSetValidDevices(bad, 2));
  FAILS(kInvalid, hipSetValidDevices(list, 3));
  OK(hipSetValidDevices(list, 2));
  CHECK(current_device() == 1);
  OK(hipSetDevice(0));
  OK(hipSetValidDevices(list, 2));
  CHECK(current_device() == 0);
}

CASE(devices_have_distinct_uuids_that_are_the_same_in_every_process) {
  simulate_devices(3);
  const Peer other = Peer::fork_running([](const Peer& parent) { parent.put(uuid_of(2)); });
  CHECK(device_count() == 3 && same_bytes(other.get<hipUUID>(), uuid_of(2)));
  for (int device = 0; device < 3; ++device) CHECK(!same_bytes(uuid_of(device), uuid_of((device + 1) % 3)));
  other.join();
}

CASE(a_bad_setting_is_named) {
  if (!kOnCpu) SKIP("these are the settings of the cpu back end");
  for (const char* name : {"HIPSHARE_CPU_DEVICES", "HIPSHARE_CPU_MEMORY"}) {
    for (const char* value : {"many", "-1", "99999999999999999999999"}) {
      const Peer child = Peer::fork_running([=](const Peer&) {
        setenv(name, value, 1);
        void* at;
        REFUSED(hipMalloc(&at, KiB));
        CHECK(message_has(name));
      });
      child.join();
    }
  }
}

CASE(the_current_device_belongs_to_a_thread_and_owns_what_it_makes) {
  simulate_devices(2);
  OK(hipSetDevice(1));
  std::thread([] { CHECK(current_device() == 0 && device_of(from_malloc(KiB, 0)) == 0); }).join();
  CHECK(current_device() == 1 && device_of(from_malloc(KiB, 0)) == 1);
  hipStream_t stream = new_stream();
  OK(hipSetDevice(0));
  void* at;
  OK(hipMallocAsync(&at, KiB, stream));
  CHECK(device_of(at) == 1);
  FAILS(hipErrorInvalidDevice, hipDeviceSetMemPool(0, new_pool(pool_properties(kDescriptor, 1))));
}

CASE(each_device_has_its_own_capacity) {
  simulate_devices(2, 128 * MiB);
  CHECK(available() == 128 * MiB);
  void *most = from_malloc(96 * MiB, 0), *more;
  CHECK(available() <= 32 * MiB);
  FAILS(hipErrorOutOfMemory, hipMalloc(&more, 96 * MiB));
  OK(hipSetDevice(1));
  CHECK(available() == 128 * MiB);
  from_malloc(96 * MiB, 0);
  OK(hipFree(most));
  OK(hipSetDevice(0));
  from_malloc(128 * MiB, 0);
}

CASE(a_busy_device_does_not_hold_up_another) {
  simulate_devices(2);
  Gate gate;
  gate.block(nullptr);
  OK(hipSetDevice(1));
  CHECK(first_word(from_malloc(KiB, 7)) == 7);
  OK(hipDeviceSynchronize());
  OK(hipSetDevice(0));
  FAILS(hipErrorNotReady, hipStreamQuery(nullptr));
  gate.open();
  OK(hipDeviceSynchronize());
}

CASE(peer_access_is_switched_on_and_off_and_copies_need_none) {
  simulate_devices(2);
  int can = -1;
  for (int peer : {0, 1}) {
    OK(hipDeviceCanAccessPeer(&can, 0, peer));
    CHECK(can == peer);
  }
  FAILS(hipErrorInvalidDevice, hipDeviceCanAccessPeer(&can, 0, 2));
  FAILS(hipErrorInvalidDevice, hipDeviceGetP2PAttribute(&can, hipDevP2PAttrAccessSupported, 1, 1));
  OK(hipDeviceGetP2PAttribute(&can, hipDevP2PAttrNativeAtomicSupported, 0, 1));
  uint32_t link, hops;
  OK(hipExtGetLinkTypeAndHopCount(0, 1, &link, &hops));
  CHECK(can == 1 && hops == 1);
  OK(hipSetDevice(1));
  int* far = from_malloc(KiB, 7);
  OK(hipSetDevice(0));
  int* near = from_malloc(KiB, 0);
  OK(hipMemcpyPeer(near, 0, far, 1, sizeof(int)));
  CHECK(first_word(near) == 7);
  FAILS(hipErrorPeerAccessNotEnabled, hipDeviceDisablePeerAccess(1));
  FAILS(kInvalid, hipDeviceEnablePeerAccess(1, 1));
  FAILS(hipErrorInvalidDevice, hipDeviceEnablePeerAccess(2, 0));
  OK(hipDeviceEnablePeerAccess(1, 0));
  FAILS(hipErrorPeerAccessAlreadyEnabled, hipDeviceEnablePeerAccess(1, 0));
  CHECK(first_word(stamped(far, 8)) == 8);
  OK(hipDeviceDisablePeerAccess(1));
}

CASE(access_flags_are_kept_for_each_device) {
  simulate_devices(3);
  char* at = mapped(new_memory());
  OK(set_access(at, kGranule, hipMemAccessFlagsProtRead, 1));
  CHECK(access_of(at, 0) == 3 && access_of(at, 1) == 1 && access_of(at, 2) == 0);
  stamped(at, 7);

  hipMemPool_t pool = new_pool();
  for (auto flags : {hipMemAccessFlagsProtReadWrite, hipMemAccessFlagsProtNone, hipMemAccessFlagsProtRead}) {
    const hipMemAccessDesc access{on_device(2), flags};
    OK(hipMemPoolSetAccess(pool, &access, 1));
    CHECK(access_of(pool, 0) == 3 && access_of(pool, 1) == 0 && access_of(pool, 2) == flags);
    CHECK(first_word(from_pool(pool, KiB, 8)) == 8);
  }
}

// Sends memory of device 1 in each of the three ways.
static Peer exporter_on_second_device() {
  simulate_devices(2);
  return Peer::fork_running([](const Peer& importer) {
    OK(hipSetDevice(1));
    importer.put(ipc_handle(from_malloc(KiB, 7)));
    send_pool(importer, new_pool(pool_properties(kDescriptor, 1)));
    importer.put_descriptor(descriptor_of(new_memory(kGranule, memory_properties(kDescriptor, 1))));
    await_dismissal(importer);
  });
}

CASE(shared_memory_stays_on_its_exporters_device) {
  const Peer exporter = exporter_on_second_device();
  void* at = opened(exporter.get<hipIpcMemHandle_t>());
  CHECK(device_of(at) == 1 && first_word(at) == 7);
  CHECK(access_of(receive_pool(exporter), 1) == hipMemAccessFlagsProtReadWrite);
  Memory memory;
  hipMemAllocationProp properties;
  OK(hipMemImportFromShareableHandle(&memory, as_handle(exporter.get_descriptor()), kDescriptor));
  OK(hipMemGetAllocationPropertiesFromHandle(&properties, memory));
  CHECK(properties.location.id == 1);
}

CASE(shared_memory_finds_its_device_under_another_number) {
  const Peer exporter = exporter_on_second_device();
  setenv("HIP_VISIBLE_DEVICES", "1", 1);
  void* at = opened(exporter.get<hipIpcMemHandle_t>());
  CHECK(device_count() == 1 && device_of(at) == 0 && first_word(at) == 7);
  CHECK(access_of(receive_pool(exporter), 0) == hipMemAccessFlagsProtReadWrite);
  Memory memory;
  OK(hipMemImportFromShareableHandle(&memory, as_handle(exporter.get_descriptor()), kDescriptor));
  CHECK(first_word(stamped(mapped(memory), 8)) == 8);
}

CASE(an_ipc_handle_opens_where_its_device_is_only_hidden) {
  if (!kOnCpu) SKIP("a hidden GPU's memory is refused");
  const Peer exporter = exporter_on_second_device();
  setenv("HIP_VISIBLE_DEVICES", "0", 1);
  const auto handle = exporter.get<hipIpcMemHandle_t>();
  void* at = opened(handle);
  CHECK(device_count() == 1 && device_of(at) == 0 && first_word(at) == 7 && opened(handle) == at);
  CHECK(first_word(stamped(at, 8)) == 8);
  hipMemPool_t pool;
  REFUSED(hipMemPoolImportFromShareableHandle(&pool, as_handle(exporter.get_descriptor()), kDescriptor, 0));
  CHECK(message_has("HIP_VISIBLE_DEVICES"));
}

CASE(memory_of_a_device_that_the_importer_cannot_see_is_refused) {
  const Peer exporter = exporter_on_second_device();
  simulate_devices(1);
  void* at;
  hipMemPool_t pool;
  Memory memory;
  REFUSED(hipIpcOpenMemHandle(&at, exporter.get<hipIpcMemHandle_t>(), hipIpcMemLazyEnablePeerAccess));
  CHECK(message_has("device"));
  REFUSED(hipMemPoolImportFromShareableHandle(&pool, as_handle(exporter.get_descriptor()), kDescriptor, 0));
  CHECK(message_has("device"));
  REFUSED(hipMemImportFromShareableHandle(&memory, as_handle(exporter.get_descriptor()), kDescriptor));
}
