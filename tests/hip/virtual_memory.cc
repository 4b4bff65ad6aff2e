// Reserving, creating, mapping and sharing virtual memory.
#include "support/harness.hh"
#include "support/sharing.hh"

#include <sys/mman.h>

constexpr size_t G = kGranule;

static Memory memory_from(int descriptor) {
  Memory memory;
  OK(hipMemImportFromShareableHandle(&memory, as_handle(descriptor), kDescriptor));
  return memory;
}

static void unmap_and_free(void* at, size_t bytes = G) {
  OK(hipMemUnmap(at, bytes));
  OK(hipMemAddressFree(at, bytes));
}

static hipError_t set_host_access(void* at, int flags = hipMemAccessFlagsProtReadWrite, hipMemLocation as = kHost) {
  const hipMemAccessDesc access{as, hipMemAccessFlags(flags)};
  return hipMemSetAccess(at, G, &access, 1);
}

static unsigned long long host_access_of(void* at) {
  unsigned long long flags = ~0ull;
  OK(hipMemGetAccess(&flags, &kHost, at));
  return flags;
}

static void need_range_descriptors() {
  int is_supported = 0;
  OK(hipDeviceGetAttribute(&is_supported, hipDeviceAttributeDmaBufSupported, 0));
  if (!is_supported) SKIP("the driver makes no dma-bufs");
}

static int descriptor_of_range(void* at, size_t bytes) {
  int descriptor = -1;
  OK(hipMemGetHandleForAddressRange(&descriptor, at, bytes, hipMemRangeHandleTypeDmaBufFd, 0));
  return descriptor;
}

CASE(granularity_is_a_power_of_two) {
  auto properties = memory_properties();
  size_t least = 0, best = 0;
  OK(hipMemGetAllocationGranularity(&least, &properties, hipMemAllocationGranularityMinimum));
  OK(hipMemGetAllocationGranularity(&best, &properties, hipMemAllocationGranularityRecommended));
  CHECK(least && G % least == 0 && best && best % least == 0);
  FAILS(kInvalid, hipMemGetAllocationGranularity(nullptr, &properties, hipMemAllocationGranularityMinimum));
  FAILS(kInvalid, hipMemGetAllocationGranularity(&least, nullptr, hipMemAllocationGranularityMinimum));
  properties.location.id = device_count();
  REFUSED(hipMemGetAllocationGranularity(&least, &properties, hipMemAllocationGranularityMinimum));
}

CASE(reserve_checks_its_arguments) {
  void* at;
  FAILS(kInvalid, hipMemAddressReserve(nullptr, G, 0, nullptr, 0));
  FAILS(kInvalid, hipMemAddressReserve(&at, G, 0, nullptr, 1));
  FAILS(kInvalid, hipMemAddressReserve(&at, 0, 0, nullptr, 0));
  FAILS(kInvalid, hipMemAddressReserve(&at, G + 1, 0, nullptr, 0));
  FAILS(kInvalid, hipMemAddressReserve(&at, G, 3 * G, nullptr, 0));
  REFUSED(hipMemAddressReserve(&at, SIZE_MAX / G * G, 0, nullptr, 0));
}

CASE(reserve_aligns_and_takes_the_address_as_a_hint) {
  void *aligned, *other;
  OK(hipMemAddressReserve(&aligned, G, 64 * MiB, nullptr, 0));
  CHECK(reinterpret_cast<uintptr_t>(aligned) % (64 * MiB) == 0);
  OK(hipMemAddressReserve(&other, G, 0, aligned, 0));
  CHECK(other != aligned);
}

CASE(address_free_takes_only_a_whole_empty_reservation) {
  char* range = reserved_range(2 * G);
  FAILS(kInvalid, hipMemAddressFree(nullptr, 2 * G));
  FAILS(kInvalid, hipMemAddressFree(range, 0));
  FAILS(kInvalid, hipMemAddressFree(wild(), 2 * G));
  FAILS(kInvalid, hipMemAddressFree(range + G, G));
  FAILS(kInvalid, hipMemAddressFree(from_malloc(G, 0), G));
  OK(hipMemMap(range + G, G, 0, new_memory(), 0));
  REFUSED(hipMemAddressFree(range, 2 * G));
  OK(hipMemUnmap(range + G, G));
  OK(hipMemAddressFree(range, 2 * G));
  FAILS(kInvalid, hipMemAddressFree(range, 2 * G));
}

CASE(create_checks_its_arguments) {
  const auto good = memory_properties();
  Memory memory;
  FAILS(kInvalid, hipMemCreate(nullptr, G, &good, 0));
  FAILS(kInvalid, hipMemCreate(&memory, G, nullptr, 0));
  FAILS(kInvalid, hipMemCreate(&memory, 0, &good, 0));
  FAILS(kInvalid, hipMemCreate(&memory, G - 1, &good, 0));
  FAILS(kInvalid, hipMemCreate(&memory, G, &good, 1));
  for (size_t huge : {size_t{1} << 46, SIZE_MAX / G * G})
    FAILS(hipErrorOutOfMemory, hipMemCreate(&memory, huge, &good, 0));

  auto bad = good;
  bad.type = hipMemAllocationTypeInvalid;
  FAILS(kInvalid, hipMemCreate(&memory, G, &bad, 0));
  bad = good;
  bad.location.type = hipMemLocationTypeInvalid;
  FAILS(kInvalid, hipMemCreate(&memory, G, &bad, 0));
  for (int device : {-1, device_count()}) {
    bad = memory_properties(kDescriptor, device);
    FAILS(hipErrorInvalidDevice, hipMemCreate(&memory, G, &bad, 0));
  }
  bad = memory_properties(hipMemHandleTypeWin32);
  FAILS(hipErrorNotSupported, hipMemCreate(&memory, G, &bad, 0));
}

CASE(properties_come_back_from_a_handle) {
  hipMemAllocationProp got{};
  for (auto type : {hipMemHandleTypeNone, kDescriptor}) {
    OK(hipMemGetAllocationPropertiesFromHandle(&got, new_memory(G, memory_properties(type))));
    CHECK(got.type == hipMemAllocationTypePinned && got.requestedHandleType == type);
    CHECK(got.location.type == hipMemLocationTypeDevice && got.location.id == 0);
  }
  FAILS(kInvalid, hipMemGetAllocationPropertiesFromHandle(nullptr, new_memory()));
}

CASE(map_checks_its_arguments_and_starts_with_no_access) {
  Memory memory = new_memory(2 * G);
  char* range = reserved_range(4 * G);
  FAILS(kInvalid, hipMemMap(nullptr, 2 * G, 0, memory, 0));
  for (size_t bytes : {size_t{0}, G, 3 * G, SIZE_MAX}) FAILS(kInvalid, hipMemMap(range, bytes, 0, memory, 0));
  FAILS(kInvalid, hipMemMap(range, 2 * G, G, memory, 0));
  FAILS(kInvalid, hipMemMap(range, 2 * G, 0, memory, 1));
  FAILS(kInvalid, hipMemMap(range + 1, 2 * G, 0, memory, 0));
  FAILS(kInvalid, hipMemMap(range + 3 * G, 2 * G, 0, memory, 0));
  FAILS(kInvalid, hipMemMap(from_malloc(2 * G, 0), 2 * G, 0, memory, 0));
  OK(hipMemMap(range + G, 2 * G, 0, memory, 0));
  for (size_t offset : {size_t{0}, G, 2 * G}) FAILS(kInvalid, hipMemMap(range + offset, 2 * G, 0, memory, 0));
  CHECK(access_of(range + G) == hipMemAccessFlagsProtNone);
}

CASE(set_access_checks_its_arguments_and_a_failure_changes_nothing) {
  char* range = reserved_range(4 * G);
  OK(hipMemMap(range, 2 * G, 0, new_memory(2 * G), 0));
  OK(hipMemMap(range + 3 * G, G, 0, new_memory(), 0));
  hipMemAccessDesc access[] = {{on_device(0), hipMemAccessFlagsProtReadWrite}, {}};
  FAILS(kInvalid, set_access(nullptr, 2 * G));
  for (size_t bytes : {size_t{0}, G, 3 * G, 4 * G, SIZE_MAX}) FAILS(kInvalid, set_access(range, bytes));
  FAILS(kInvalid, set_access(range + G, G));
  FAILS(kInvalid, set_access(range, 2 * G, 2));
  for (int device : {-1, device_count()}) FAILS(kInvalid, set_access(range, 2 * G, 3, device));
  FAILS(kInvalid, hipMemSetAccess(range, 2 * G, nullptr, 1));
  FAILS(kInvalid, hipMemSetAccess(range, 2 * G, access, 0));
  FAILS(kInvalid, hipMemSetAccess(range, 2 * G, access, 2));
  CHECK(access_of(range) == hipMemAccessFlagsProtNone);
  for (unsigned flags : {1, 3, 0}) {
    OK(set_access(range, 2 * G, flags));
    CHECK(access_of(range) == flags && access_of(range + G) == flags && access_of(range + 3 * G) == 0);
  }
  unsigned long long flags;
  FAILS(kInvalid, hipMemGetAccess(nullptr, &access[0].location, range));
  FAILS(kInvalid, hipMemGetAccess(&flags, nullptr, range));
  FAILS(kInvalid, hipMemGetAccess(&flags, &access[0].location, range + 2 * G));
}

CASE(copies_and_fills_respect_access) {
  Memory memory = new_memory();
  char *writable = mapped(memory), *readable = mapped(memory, G, hipMemAccessFlagsProtRead);
  char* closed = mapped(memory, G, hipMemAccessFlagsProtNone);
  stamped(writable, 7);
  int word = 8;
  REFUSED(hipMemcpy(readable, &word, sizeof word, hipMemcpyHostToDevice));
  REFUSED(hipMemset(readable, 0, G));
  REFUSED(hipMemcpy(&word, closed, sizeof word, hipMemcpyDeviceToHost));
  REFUSED(hipMemset(reserved_range(G), 0, G));
  CHECK(first_word(readable) == 7);
}

CASE(a_kernel_cannot_write_through_a_read_only_mapping) {
  const Peer reader = Peer::fork_running([](const Peer& owner) {
    char* at = mapped(memory_from(owner.get_descriptor()), G, hipMemAccessFlagsProtRead);
    CHECK(prctl(PR_SET_DUMPABLE, 0) == 0);
    stamp<<<1, 1>>>(reinterpret_cast<int*>(at), 99);
    FAILS(hipErrorIllegalAddress, hipDeviceSynchronize());
  });
  Memory memory = new_memory();
  int* word = stamped(mapped(memory), 7);
  reader.put_descriptor(descriptor_of(memory));
#ifdef __HIPSHARE_CPU__
  // A kernel is ordinary code here, and faults where a debugger can see it.
  int status;
  CHECK(waitpid(reader.pid, &status, 0) == reader.pid && WIFSIGNALED(status) && WTERMSIG(status) == SIGSEGV);
#elif defined(__HIPSHARE_AMD__)
  // ROCm 6 ends the process.
  int status;
  CHECK(waitpid(reader.pid, &status, 0) == reader.pid && (status == 0 || WTERMSIG(status) == SIGABRT));
#else
  reader.join();
#endif
  CHECK(first_word(word) == 7);
}

CASE(unmap_takes_only_whole_mappings) {
  char* range = reserved_range(3 * G);
  OK(hipMemMap(range, 2 * G, 0, new_memory(2 * G), 0));
  OK(set_access(range, 2 * G));
  stamped(range, 7);
  FAILS(kInvalid, hipMemUnmap(nullptr, 2 * G));
  for (size_t bytes : {size_t{0}, G, 3 * G, SIZE_MAX}) FAILS(kInvalid, hipMemUnmap(range, bytes));
  FAILS(kInvalid, hipMemUnmap(range + G, G));
  FAILS(kInvalid, hipMemUnmap(range + 2 * G, G));
  FAILS(kInvalid, hipMemUnmap(from_malloc(G, 0), G));
  CHECK(first_word(range) == 7);
  OK(hipMemUnmap(range, 2 * G));
  FAILS(kInvalid, hipMemUnmap(range, 2 * G));
}

CASE(one_call_covers_adjacent_mappings_and_the_range_is_reusable) {
  char* range = reserved_range(3 * G);
  for (int round = 1; round <= 3; ++round) {
    for (int i = 0; i < 3; ++i) {
      Memory memory = new_memory();
      OK(hipMemMap(range + G * i, G, 0, memory, 0));
      OK(hipMemRelease(memory));
    }
    OK(set_access(range, 3 * G));
    OK(hipMemset(range, round, 3 * G));
    CHECK(all_bytes_are(range, 3 * G, round));
    OK(hipMemUnmap(range, 3 * G));
  }
  OK(hipMemAddressFree(range, 3 * G));
}

CASE(memory_keeps_its_bytes_between_mappings) {
  Memory memory = new_memory();
  unmap_and_free(stamped(mapped(memory), 7));
  CHECK(first_word(mapped(memory)) == 7);
}

CASE(retain_gives_the_same_handle_and_one_more_reference) {
  Memory memory = new_memory(), again;
  char* at = mapped(memory);
  stamped(at, 7);
  FAILS(kInvalid, hipMemRetainAllocationHandle(nullptr, at));
  FAILS(kInvalid, hipMemRetainAllocationHandle(&again, reserved_range(G)));
  OK(hipMemRetainAllocationHandle(&again, at + G - 1));
  CHECK(again == memory);
  OK(hipMemRelease(memory));
  OK(hipMemRelease(memory));
  // The mapping alone keeps it now.
  OK(hipMemRetainAllocationHandle(&again, at));
  CHECK(again == memory);
  unmap_and_free(at);
  at = mapped(again);
  CHECK(first_word(at) == 7);
  OK(hipMemRelease(again));
  REFUSED(hipMemRelease(again));
  CHECK(first_word(at) == 7);
}

CASE(null_stale_wild_and_wrong_kind_handles_are_refused) {
  Memory stale = new_memory();
  OK(hipMemRelease(stale));
  Memory live = new_memory();
  char* range = reserved_range(G);
  for (Memory bad : {Memory{}, stale, wild<Memory>(), Memory(new_stream()), Memory(new_pool())}) {
    hipMemAllocationProp properties;
    int descriptor;
    FAILS(kInvalid, hipMemMap(range, G, 0, bad, 0));
    FAILS(kInvalid, hipMemGetAllocationPropertiesFromHandle(&properties, bad));
    FAILS(kInvalid, hipMemExportToShareableHandle(&descriptor, bad, kDescriptor, 0));
    FAILS(kInvalid, hipMemRelease(bad));
  }
  OK(hipMemRelease(live));
}

CASE(unmap_and_release_return_the_memory_before_the_range_is_freed) {
  const size_t bytes = simulate_small_device();
  const auto properties = memory_properties();
  for (int round = 0; round < 3; ++round) {
    Memory memory = new_memory(bytes), second;
    char* at = mapped(memory, bytes);
    OK(hipMemRelease(memory));
    FAILS(hipErrorOutOfMemory, hipMemCreate(&second, bytes, &properties, 0));
    CHECK(mapped_shared_bytes() >= bytes);
    OK(hipMemUnmap(at, bytes));
    CHECK(kOnCpu ? mapped_shared_bytes() < bytes : eventually([&] { return mapped_shared_bytes() < bytes; }));
  }
}

CASE(memory_that_cannot_be_exported_takes_no_descriptor) {
  limit_descriptors(256);
  for (int i = 0; i < 1000; ++i) new_memory(G, memory_properties(hipMemHandleTypeNone));
}

CASE(export_checks_its_arguments_and_writes_four_bytes) {
  Memory memory = new_memory();
  int out[2] = {-1, -1};
  FAILS(kInvalid, hipMemExportToShareableHandle(nullptr, memory, kDescriptor, 0));
  FAILS(kInvalid, hipMemExportToShareableHandle(out, memory, kDescriptor, 1));
  FAILS(kInvalid, hipMemExportToShareableHandle(out, memory, hipMemHandleTypeNone, 0));
  FAILS(kInvalid, hipMemExportToShareableHandle(out, memory, hipMemHandleTypeWin32, 0));
  Memory private_memory = new_memory(G, memory_properties(hipMemHandleTypeNone));
  FAILS(kInvalid, hipMemExportToShareableHandle(out, private_memory, kDescriptor, 0));
  close(0);
  OK(hipMemExportToShareableHandle(out, memory, kDescriptor, 0));
  CHECK(out[0] > 0 && out[1] == -1 && fcntl(out[0], F_GETFD) == FD_CLOEXEC);
  CHECK(descriptor_of(memory) != out[0]);
}

CASE(import_gives_a_new_handle_and_leaves_the_descriptor_to_the_caller) {
  Memory original = new_memory();
  stamped(mapped(original), 7);
  int descriptor = descriptor_of(original);
  Memory by_value = memory_from(descriptor), by_address;
  OK(hipMemImportFromShareableHandle(&by_address, &descriptor, kDescriptor));
  CHECK(by_value != original && by_address != original && by_address != by_value);
  CHECK(close(descriptor) == 0);
  CHECK(first_word(mapped(by_value)) == 7 && first_word(mapped(by_address)) == 7);
}

CASE(import_refuses_what_is_not_exported_memory) {
  Memory memory;
  const int good = descriptor_of(new_memory());
  FAILS(kInvalid, hipMemImportFromShareableHandle(nullptr, as_handle(good), kDescriptor));
  REFUSED(hipMemImportFromShareableHandle(&memory, as_handle(good), hipMemHandleTypeNone));
  int ends[2];
  CHECK(pipe(ends) == 0);
  // Its sender could shrink a memfd that has no seals, and so crash the importer.
  const int unsealed = memfd_create("unsealed", 0);
  CHECK(ftruncate(unsealed, G) == 0);
  for (int bad : {0, -1, 900, ends[0], open("/dev/null", O_RDWR), unsealed, descriptor_of(new_pool())})
    FAILS(kInvalid, hipMemImportFromShareableHandle(&memory, as_handle(bad), kDescriptor));
  FAILS(kInvalid, hipMemImportFromShareableHandle(&memory, wild(), kDescriptor));
}

CASE(writes_cross_between_processes_in_both_directions) {
  const Peer importer = Peer::fork_running([](const Peer& exporter) {
    char* at = mapped(memory_from(exporter.get_descriptor()), 2 * G);
    CHECK(all_bytes_are(at, 2 * G, 5));
    stamped(at + G, 8);
  });
  Memory memory = new_memory(2 * G);
  char* at = mapped(memory, 2 * G);
  OK(hipMemset(at, 5, 2 * G));
  OK(hipDeviceSynchronize());
  importer.put_descriptor(descriptor_of(memory));
  importer.join();
  CHECK(first_word(at + G) == 8);
}

CASE(a_descriptor_outlives_its_exporter) {
  const auto exporter = [](const Peer& importer) {
    Memory memory = new_memory();
    unmap_and_free(stamped(mapped(memory), 7));
    importer.put_descriptor(descriptor_of(memory));
    OK(hipMemRelease(memory));
    await_dismissal(importer);
  };
  for_each_departure(exporter, [](const Peer& child, Departure departure) {
    const int descriptor = child.get_descriptor();
    dismiss(child, departure);
    CHECK(first_word(mapped(memory_from(descriptor))) == 7);
  });
}

CASE(sharing_again_and_again_leaks_no_descriptor) {
  size_t at_first = 0;
  for (int round = 0; round < 200; ++round) {
    Memory memory = new_memory();
    const int descriptor = descriptor_of(memory);
    Memory again = memory_from(descriptor);
    unmap_and_free(mapped(again));
    OK(hipMemRelease(again));
    OK(hipMemRelease(memory));
    close(descriptor);
    if (round == 0) at_first = open_descriptors();
  }
  CHECK(open_descriptors() <= at_first);
}

CASE(memory_on_the_host_is_used_by_kernels_copies_and_the_host) {
  for (hipMemLocation location : {kHost, kThisNode, numbered_node()}) {
    char* at = mapped(new_memory(G, placed(memory_properties(hipMemHandleTypeNone), location)));
    OK(hipMemset(at, 5, G));
    CHECK(all_bytes_are(at, G, 5) && host_access_of(at) == hipMemAccessFlagsProtNone);
    OK(set_host_access(at, hipMemAccessFlagsProtReadWrite, location));
    int* word = stamped(at, 7);
    CHECK(host_access_of(at) == hipMemAccessFlagsProtReadWrite && *word == 7 && at[G - 1] == 5);
    *word = 8;
    int* on_device = from_malloc(KiB, 0);
    OK(hipMemcpy(on_device, word, sizeof *word, hipMemcpyDefault));
    CHECK(first_word(on_device) == 8);
    hipPointerAttribute_t attributes;
    OK(hipPointerGetAttributes(&attributes, at));
    CHECK(attributes.type == hipMemoryTypeHost && attributes.hostPointer == at && attributes.devicePointer == at);
    OK(set_host_access(at, hipMemAccessFlagsProtNone));
    CHECK(host_access_of(at) == hipMemAccessFlagsProtNone && first_word(stamped(at, 9)) == 9);
    unmap_and_free(at);
  }
}

CASE(memory_on_the_host_crosses_between_processes_and_keeps_its_place) {
  const Peer importer = Peer::fork_running([](const Peer& exporter) {
    for (int round = 0; round < 2; ++round) {
      Memory memory = memory_from(exporter.get_descriptor());
      hipMemAllocationProp got{};
      OK(hipMemGetAllocationPropertiesFromHandle(&got, memory));
      const auto made = exporter.get<hipMemLocation>();
      CHECK(got.location.type != hipMemLocationTypeDevice);
      CHECK(made.type == hipMemLocationTypeHost || same_bytes(got.location, made));
      char* at = reserved_range(G);
      OK(hipMemMap(at, G, 0, memory, 0));
      OK(set_host_access(at));
      CHECK(*reinterpret_cast<int*>(at) == 7);
      *reinterpret_cast<int*>(at) = 8;
      exporter.nudge();
    }
  });
  for (hipMemLocation location : {kHost, numbered_node()}) {
    Memory memory = new_memory(G, placed(memory_properties(), location));
    int* word = stamped(mapped(memory), 7);
    importer.put_descriptor(descriptor_of(memory));
    importer.put(location);
    importer.await();
    CHECK(first_word(word) == 8);
  }
  importer.join();
}

CASE(memory_on_the_host_takes_none_of_a_devices) {
  simulate_devices(1, 16 * MiB);
  mapped(new_memory(32 * MiB, placed(memory_properties(), kHost)), 32 * MiB);
  new_memory(16 * MiB);
}

CASE(a_node_that_the_machine_lacks_is_refused) {
  char* at = mapped(new_memory(G, placed(memory_properties(), kHost)));
  for (int node : {-1, 4096, INT32_MAX}) {
    const auto properties = placed(memory_properties(), {hipMemLocationTypeHostNuma, node});
    Memory memory;
    FAILS(kInvalid, hipMemCreate(&memory, G, &properties, 0));
    CHECK(message_has("NUMA node"));
    FAILS(kInvalid, set_host_access(at, hipMemAccessFlagsProtRead, properties.location));
  }
}

CASE(the_host_reaches_a_devices_memory_where_the_hardware_lets_it) {
  int* word = stamped(mapped(new_memory()), 7);
#ifdef __HIPSHARE_CPU__
  OK(set_host_access(word));
  OK(set_access(word, G, hipMemAccessFlagsProtNone));
  CHECK(host_access_of(word) == hipMemAccessFlagsProtReadWrite && (*word)++ == 7);
  OK(set_access(word, G));
  CHECK(first_word(word) == 8);
#else
  FAILS(hipErrorNotSupported, set_host_access(word));
  CHECK(host_access_of(word) == hipMemAccessFlagsProtNone && first_word(word) == 7);
  OK(set_host_access(word, hipMemAccessFlagsProtNone));
  OK(set_access(word, G));
#endif
}

CASE(uncached_and_rdma_memory_works_and_keeps_its_properties) {
  auto properties = memory_properties();
  properties.type = hipMemAllocationTypeUncached;
  properties.allocFlags.gpuDirectRDMACapable = 1;
  Memory memory = new_memory(G, properties);
  stamped(mapped(memory), 7);
  CHECK(first_word(mapped(memory_from(descriptor_of(memory)))) == 7);
  hipMemAllocationProp got{};
  OK(hipMemGetAllocationPropertiesFromHandle(&got, memory));
  CHECK(got.type == hipMemAllocationTypeUncached && got.allocFlags.gpuDirectRDMACapable == 1);
}

CASE(a_range_descriptor_checks_its_arguments) {
  need_range_descriptors();
  constexpr auto kType = hipMemRangeHandleTypeDmaBufFd;
  int *at = from_malloc(KiB, 0), *freed = from_malloc(KiB, 0), *pinned, out = -1;
  OK(hipFree(freed));
  OK(hipHostMalloc(&pinned, KiB));
  FAILS(kInvalid, hipMemGetHandleForAddressRange(nullptr, at, KiB, kType, 0));
  FAILS(kInvalid, hipMemGetHandleForAddressRange(&out, at, KiB, kType, 2));
  FAILS(kInvalid, hipMemGetHandleForAddressRange(&out, at, KiB, hipMemRangeHandleType(2), 0));
  for (void* good : {(void*)at, (void*)mapped(new_memory())})
    for (size_t bytes : {size_t{0}, G + 1, SIZE_MAX})
      FAILS(kInvalid, hipMemGetHandleForAddressRange(&out, good, bytes, kType, 0));
  for (void* bad : {(void*)nullptr, (void*)freed, (void*)pinned, (void*)&out, wild(), (void*)reserved_range(G)})
    FAILS(kInvalid, hipMemGetHandleForAddressRange(&out, bad, sizeof out, kType, 0));
}

CASE(each_kind_of_device_memory_has_range_descriptors_that_are_the_callers) {
  need_range_descriptors();
  void* kinds[] = {from_malloc(G, 0), from_malloc(100, 0), from_pool(new_pool(), KiB, 0), mapped(new_memory()),
                   mapped(new_memory(G, memory_properties(hipMemHandleTypeNone)))};
  for (void* at : kinds) close(descriptor_of_range(at, 100));
  const size_t at_first = open_descriptors();
  for (void* at : kinds) {
    const int descriptor = descriptor_of_range(static_cast<char*>(at) + 4, 96);
    CHECK(fcntl(descriptor, F_GETFD) == FD_CLOEXEC);
#ifndef __HIPSHARE_CPU__
    // A dma-buf tells its size in this way.
    CHECK(lseek(descriptor, 0, SEEK_END) == sysconf(_SC_PAGESIZE));
#endif
    CHECK(close(descriptor) == 0);
  }
  CHECK(open_descriptors() == at_first);
}

CASE(a_range_descriptor_shows_another_process_those_pages_and_no_others) {
  if (!kOnCpu) SKIP("only the cpu back end imports a range");
  const size_t page = sysconf(_SC_PAGESIZE);
  const Peer importer = Peer::fork_running([=](const Peer& exporter) {
    const int descriptor = exporter.get_descriptor();
    char* at = mapped(memory_from(descriptor));
    CHECK(all_bytes_are(at, page, 6) && all_bytes_are(at + page, G - page, 0));
    OK(hipMemset(at, 8, G));
    OK(hipDeviceSynchronize());
    // These would give the block's first bytes in place of the range's.
    CHECK(mmap(nullptr, page, PROT_READ, MAP_SHARED, descriptor, 0) == MAP_FAILED);
    Memory memory;
    CHECK(lseek(descriptor, 0, SEEK_SET) == 0);
    FAILS(kInvalid, hipMemImportFromShareableHandle(&memory, as_handle(descriptor), kDescriptor));
  });
  char* at = reinterpret_cast<char*>(from_malloc(G, 0));
  OK(hipMemset(at, 5, G));
  OK(hipMemset(at + page, 6, page));
  OK(hipDeviceSynchronize());
  importer.put_descriptor(descriptor_of_range(at + page, page));
  importer.join();
  CHECK(all_bytes_are(at, page, 5) && all_bytes_are(at + page, page, 8) && all_bytes_are(at + 2 * page, page, 5));
}
