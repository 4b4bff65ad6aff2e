// Devices, their descriptions, and several simulated ones.
#include "support/harness.hh"
#include "support/sharing.hh"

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

CASE(a_device_reports_every_way_to_share) {
  CHECK(attribute(hipDeviceAttributeVirtualMemoryManagementSupported) == 1);
  CHECK(attribute(hipDeviceAttributeMemoryPoolsSupported) == 1);
  CHECK(attribute(hipDeviceAttributeMemoryPoolSupportedHandleTypes) == kDescriptor);
}

CASE(reset_frees_memory_and_leaves_the_device_usable) {
  int* before = from_malloc(MiB, 7);
  OK(hipDeviceReset());
  FAILS(kInvalid, hipFree(before));
  CHECK(first_word(from_malloc(MiB, 8)) == 8);
}

CASE(devices_have_distinct_uuids_that_are_the_same_in_every_process) {
  simulate_devices(3);
  const Peer other = Peer::fork_running([](const Peer& parent) { parent.put(uuid_of(2)); });
  CHECK(device_count() == 3 && same_bytes(other.get<hipUUID>(), uuid_of(2)));
  for (int device = 0; device < 3; ++device) CHECK(!same_bytes(uuid_of(device), uuid_of((device + 1) % 3)));
  other.join();
}

CASE(a_bad_setting_is_named) {
  simulate_devices(1);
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
  FAILS(kInvalid, hipDeviceSetMemPool(0, new_pool(pool_properties(kDescriptor, 1))));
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
  for (auto flags : {hipMemAccessFlagsProtReadWrite, hipMemAccessFlagsProtRead}) {
    const hipMemAccessDesc access{on_device(2), flags};
    OK(hipMemPoolSetAccess(pool, &access, 1));
    CHECK(access_of(pool, 0) == 3 && access_of(pool, 1) == 0 && access_of(pool, 2) == flags);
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
