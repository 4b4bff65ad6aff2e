// What can be asked about a pointer or set on it; pinned, registered and managed memory; variables.
#include "support/harness.hh"
#include "support/sharing.hh"

#include <array>

static const size_t kPage = sysconf(_SC_PAGESIZE);

__device__ int table[4];
__managed__ int tally[8];

template <class Value> static Value attribute(hipPointer_attribute which, const void* at) {
  Value value{};
  OK(hipPointerGetAttribute(&value, which, const_cast<void*>(at)));
  return value;
}

static hipPointerAttribute_t attributes(const void* at) {
  hipPointerAttribute_t all;
  OK(hipPointerGetAttributes(&all, at));
  return all;
}

static char* managed(size_t bytes) {
  char* at;
  OK(hipMallocManaged(&at, bytes));
  return at;
}

static int over(const void* at, size_t bytes, hipMemRangeAttribute which) {
  int value = 99;
  OK(hipMemRangeGetAttribute(&value, sizeof value, which, at, bytes));
  return value;
}

CASE(null_freed_and_wild_pointers_are_unregistered_and_have_no_range) {
  int *kept = from_malloc(KiB, 0), *freed = from_malloc(KiB, 0);
  OK(hipFree(freed));
  for (void* at : {(void*)nullptr, (void*)freed, wild(), (void*)reserved_range(kGranule)}) {
    CHECK(attributes(at).type == hipMemoryTypeUnregistered && attributes(at).device == hipInvalidDeviceId);
    void* base;
    FAILS(hipErrorNotFound, hipMemGetAddressRange(&base, nullptr, at));
    FAILS(kInvalid, hipPointerGetAttribute(&base, HIP_POINTER_ATTRIBUTE_RANGE_START_ADDR, at));
    FAILS(kInvalid, hipHostGetDevicePointer(&base, at, 0));
  }
  size_t bytes;
  OK(hipMemPtrGetInfo(kept + 1, &bytes));
  CHECK(bytes == KiB);
}

CASE(single_attributes_write_no_more_than_their_size) {
  char* at = reinterpret_cast<char*>(from_malloc(1000, 0));
  unsigned size[2] = {0, 77};
  bool is_mapped[2] = {false, true};
  void *start = nullptr, *host = at;
  hipPointer_attribute asked[] = {HIP_POINTER_ATTRIBUTE_RANGE_SIZE, HIP_POINTER_ATTRIBUTE_HOST_POINTER,
                                  HIP_POINTER_ATTRIBUTE_MAPPED, HIP_POINTER_ATTRIBUTE_RANGE_START_ADDR};
  void* answers[] = {size, &host, is_mapped, &start};
  OK(hipDrvPointerGetAttributes(4, asked, answers, at + 999));
  CHECK(size[0] == 1000 && size[1] == 77 && is_mapped[0] && is_mapped[1] && start == at && !host);
  FAILS(kInvalid, hipPointerGetAttribute(&host, HIP_POINTER_ATTRIBUTE_HOST_POINTER, at));
  FAILS(kInvalid, hipPointerGetAttribute(&host, hipPointer_attribute(0), at));
  hipCtx_t context;
  OK(hipCtxGetCurrent(&context));
  CHECK(attribute<hipCtx_t>(HIP_POINTER_ATTRIBUTE_CONTEXT, at) == context);
}

CASE(attributes_tell_a_transport_how_memory_can_be_shared) {
  const auto check = [](const void* at, bool by_ipc_handle, hipMemAllocationHandleType type, hipMemPool_t pool) {
    CHECK(attribute<int>(HIP_POINTER_ATTRIBUTE_IS_LEGACY_HIP_IPC_CAPABLE, at) == by_ipc_handle);
    CHECK(attribute<hipMemAllocationHandleType>(HIP_POINTER_ATTRIBUTE_ALLOWED_HANDLE_TYPES, at) == type);
    CHECK(attribute<hipMemPool_t>(HIP_POINTER_ATTRIBUTE_MEMPOOL_HANDLE, at) == pool);
    hipIpcMemHandle_t handle;
    CHECK((hipIpcGetMemHandle(&handle, const_cast<void*>(at)) == hipSuccess) == by_ipc_handle);
  };
  int has_rdma = -1;
  OK(hipDeviceGetAttribute(&has_rdma, hipDeviceAttributeGPUDirectRDMAWithHipVMMSupported, 0));
  for (auto type : {hipMemHandleTypeNone, kDescriptor}) {
    hipMemPool_t pool = new_pool(pool_properties(type));
    char *pooled = (char*)from_pool(pool, KiB, 0), *plain = (char*)from_malloc(KiB, 0);
    char* virtual_memory = mapped(new_memory(kGranule, memory_properties(type)));
    check(plain, true, hipMemHandleTypeNone, nullptr);
    check(pooled, true, type, pool);
    check(virtual_memory, false, type, nullptr);
    for (char* at : {plain, pooled, virtual_memory})
      CHECK(attribute<int>(HIP_POINTER_ATTRIBUTE_IS_GPU_DIRECT_RDMA_CAPABLE, at + 100) == has_rdma);
  }
  check(managed(KiB), false, hipMemHandleTypeNone, nullptr);
}

CASE(a_buffer_id_is_never_that_of_earlier_memory_at_the_same_address) {
  std::vector<unsigned> ids;
  const auto note = [&](char* at) {
    ids.push_back(attribute<unsigned>(HIP_POINTER_ATTRIBUTE_BUFFER_ID, at));
    CHECK(attribute<unsigned>(HIP_POINTER_ATTRIBUTE_BUFFER_ID, at + 8) == ids.back());
    CHECK(std::count(ids.begin(), ids.end(), ids.back()) == 1);
    return at;
  };
  char* range = reserved_range(kGranule);
  for (int round = 0; round < 3; ++round) {
    OK(hipFree(note(reinterpret_cast<char*>(from_malloc(KiB, 0)))));
    OK(hipFree(note(managed(KiB))));
    OK(hipMemMap(range, kGranule, 0, new_memory(), 0));
    OK(hipMemUnmap(note(range), kGranule));
  }
}

CASE(a_fill_of_synchronous_memory_finishes_before_it_returns) {
  int* at = from_malloc(KiB, 0);
  Gate gate;
  gate.block(nullptr);
  OK(hipMemset(at, 1, KiB));
  gate.open();
  const unsigned on = 1;
  OK(hipPointerSetAttribute(&on, HIP_POINTER_ATTRIBUTE_SYNC_MEMOPS, at));
  CHECK(attribute<bool>(HIP_POINTER_ATTRIBUTE_SYNC_MEMOPS, at));
  OK(hipLaunchHostFunc(nullptr, [](void*) { linger(); }, nullptr));
  OK(hipMemset(at, 2, KiB));
  OK(hipStreamQuery(nullptr));
  OK(hipFree(at));
  FAILS(hipErrorInvalidDevicePointer, hipPointerSetAttribute(&on, HIP_POINTER_ATTRIBUTE_SYNC_MEMOPS, at));
  CHECK(!attribute<bool>(HIP_POINTER_ATTRIBUTE_SYNC_MEMOPS, from_malloc(KiB, 0)));
}

CASE(memory_keeps_the_flags_that_it_was_made_with) {
  void* at;
  OK(hipExtMallocWithFlags(&at, KiB, hipDeviceMallocUncached));
  CHECK(attributes(at).allocationFlags == hipDeviceMallocUncached && first_word(stamped(at, 3)) == 3);
  CHECK(over(at, KiB, hipMemRangeAttributeCoherencyMode) == hipMemRangeCoherencyModeFineGrain);
  CHECK(over(from_malloc(KiB, 0), KiB, hipMemRangeAttributeCoherencyMode) ==
        hipMemRangeCoherencyModeCoarseGrain);
  unsigned flags;
  FAILS(kInvalid, hipHostGetFlags(&flags, at));
  OK(hipHostMalloc(&at, KiB, hipHostMallocPortable | hipHostMallocNonCoherent));
  OK(hipHostGetFlags(&flags, static_cast<char*>(at) + 5));
  CHECK(flags == (hipHostMallocPortable | hipHostMallocNonCoherent));
  FAILS(kInvalid, hipExtMallocWithFlags(&at, KiB, 5));
  FAILS(kInvalid, hipExtMallocWithFlags(&at, KiB, hipMallocSignalMemory));
  OK(hipExtMallocWithFlags(&at, 8, hipMallocSignalMemory));
  CHECK(*stamped(at, 4) == 4);
  OK(hipFree(at));
}

CASE(kernels_and_fills_reach_registered_memory_until_it_is_unregistered) {
  std::vector<int> words(4 * KiB, 0);
  int* part = &words[KiB + 1];
  OK(hipHostRegister(part, KiB / 2, 0));
  OK(hipHostRegister(part, KiB, hipHostRegisterMapped));
  FAILS(hipErrorHostMemoryAlreadyRegistered, hipHostRegister(part + 1, KiB, 0));
  void* on_device;
  OK(hipHostGetDevicePointer(&on_device, part + 2, 0));
  stamped(on_device, 6);
  OK(hipMemset(part, 1, 4));
  CHECK(part[0] == 0x01010101 && part[1] == 0 && part[2] == 6);
  CHECK(attributes(part + 2).type == hipMemoryTypeHost && attributes(part + 2).hostPointer == part + 2);
  FAILS(kInvalid, hipMemset(part, 0, KiB + 1));
  FAILS(kInvalid, hipFree(part));
  FAILS(hipErrorHostMemoryNotRegistered, hipHostUnregister(part + 1));
  OK(hipHostUnregister(part));
  CHECK(attributes(part).type == hipMemoryTypeUnregistered);
}

CASE(advice_holds_for_whole_pages_and_goes_with_the_allocation) {
  char* at = managed(4 * kPage);
  OK(hipMemAdvise(at + kPage + 1, kPage, hipMemAdviseSetReadMostly, hipInvalidDeviceId));
  OK(hipMemAdvise(at, 2 * kPage, hipMemAdviseSetPreferredLocation, 0));
  OK(hipMemAdvise_v2(at, 1, hipMemAdviseSetPreferredLocation, {hipMemLocationTypeHost, 0}));
  OK(hipMemAdvise(at, 1, hipMemAdviseSetCoarseGrain, 0));
  CHECK(over(at + kPage, 2 * kPage, hipMemRangeAttributeReadMostly) == 1);
  CHECK(over(at + kPage, 2 * kPage + 1, hipMemRangeAttributeReadMostly) == 0);
  CHECK(over(at, kPage, hipMemRangeAttributePreferredLocation) == hipCpuDeviceId);
  CHECK(over(at + kPage, kPage, hipMemRangeAttributePreferredLocation) == 0);
  CHECK(over(at, 2 * kPage, hipMemRangeAttributePreferredLocation) == hipInvalidDeviceId);
  CHECK(over(at, 2 * kPage, hipMemRangeAttributeCoherencyMode) == hipMemRangeCoherencyModeIndeterminate);

  for (int user : {hipCpuDeviceId, 0}) OK(hipMemAdvise(at, 2 * kPage, hipMemAdviseSetAccessedBy, user));
  OK(hipMemAdvise(at + kPage, 1, hipMemAdviseUnsetAccessedBy, 0));
  std::array<int, 3> users;
  OK(hipMemRangeGetAttribute(&users, sizeof users, hipMemRangeAttributeAccessedBy, at, kPage));
  CHECK(users == std::array<int, 3>{0, hipCpuDeviceId, hipInvalidDeviceId});
  CHECK(over(at, 2 * kPage, hipMemRangeAttributeAccessedBy) == hipCpuDeviceId);

  OK(hipFree(at));
  at = managed(4 * kPage);
  CHECK(over(at + kPage, 1, hipMemRangeAttributeReadMostly) == 0);
}

CASE(a_managed_pools_memory_is_managed_and_takes_advice_until_it_is_freed) {
  auto properties = pool_properties();
  properties.allocType = hipMemAllocationTypeManaged;
  hipMemPool_t pool = new_pool(properties);
  int* word = from_pool(pool, MiB, 7);
  CHECK(attributes(word).isManaged && attributes(word).type == hipMemoryTypeManaged);
  OK(hipMemAdvise(word, MiB, hipMemAdviseSetReadMostly, 0));
  OK(hipMemPrefetchAsync(word, MiB, 0, nullptr));
  OK(hipDeviceSynchronize());
  CHECK(*word == 7 && over(word, MiB, hipMemRangeAttributeReadMostly) == 1);
  OK(hipFree(word));
  CHECK(from_pool(pool, MiB, 8) == word && over(word, MiB, hipMemRangeAttributeReadMostly) == 0);
}

CASE(prefetching_and_attaching_keep_the_bytes_and_are_recorded) {
  hipStream_t stream = new_stream();
  char* at = managed(2 * kPage);
  int* word = reinterpret_cast<int*>(at);
  *word = 4;
  OK(hipStreamAttachMemAsync(stream, at));
  OK(hipMemPrefetchAsync(at, 2 * kPage, 0, stream));
  add<<<1, 1, 0, stream>>>(word, 3);
  OK(hipMemPrefetchAsync(at, kPage, hipCpuDeviceId, stream));
  OK(hipStreamSynchronize(stream));
  CHECK(*word == 7 && over(at, kPage, hipMemRangeAttributeLastPrefetchLocation) == hipCpuDeviceId);
  CHECK(over(at + kPage, kPage, hipMemRangeAttributeLastPrefetchLocation) == 0);
  CHECK(attributes(at).type == hipMemoryTypeManaged && attributes(at).allocationFlags == hipMemAttachSingle);
}

CASE(calls_on_managed_memory_check_their_arguments) {
  char* at = managed(kPage);
  void* none;
  FAILS(kInvalid, hipMallocManaged(&none, 0));
  int value;
  const std::pair<void*, size_t> ranges[] = {{at, 0},      {at + 1, kPage}, {at, SIZE_MAX},
                                             {nullptr, 1}, {wild(), 1},     {from_malloc(KiB, 0), KiB + 1}};
  for (auto [start, bytes] : ranges) {
    FAILS(kInvalid, hipMemAdvise(start, bytes, hipMemAdviseSetReadMostly, 0));
    FAILS(kInvalid, hipMemPrefetchAsync(start, bytes, 0));
    FAILS(kInvalid, hipMemRangeGetAttribute(&value, 4, hipMemRangeAttributeReadMostly, start, bytes));
  }
  FAILS(hipErrorInvalidDevice, hipMemAdvise(at, 1, hipMemAdviseSetAccessedBy, device_count()));
  FAILS(hipErrorInvalidDevice, hipMemPrefetchAsync(at, 1, hipInvalidDeviceId));
  FAILS(kInvalid, hipMemRangeGetAttribute(&value, 2, hipMemRangeAttributeAccessedBy, at, 1));
  FAILS(kInvalid, hipStreamAttachMemAsync(nullptr, at));
  FAILS(kInvalid, hipStreamAttachMemAsync(nullptr, at, kPage / 2, hipMemAttachGlobal));
}

CASE(ordinary_memory_takes_advice_only_where_kernels_reach_it) {
  int reached = 0;
  OK(hipDeviceGetAttribute(&reached, hipDeviceAttributePageableMemoryAccess, 0));
  std::vector<int> words(KiB);
  const hipError_t expected = reached ? hipSuccess : kInvalid;
  FAILS(expected, hipMemAdvise(words.data(), KiB, hipMemAdviseSetReadMostly, 0));
  FAILS(expected, hipMemPrefetchAsync(words.data(), KiB, 0));
  FAILS(expected, hipStreamAttachMemAsync(nullptr, words.data(), KiB, hipMemAttachGlobal));
  FAILS(kInvalid, hipStreamAttachMemAsync(nullptr, words.data(), 0, hipMemAttachGlobal));
  FAILS(kInvalid, hipMemAdvise(words.data(), SIZE_MAX, hipMemAdviseSetReadMostly, 0));
  if (reached) CHECK(*stamped(words.data(), 5) == 5 && over(words.data(), KiB, hipMemRangeAttributeReadMostly));
}

CASE(a_managed_variable_is_managed_memory_that_cannot_be_freed) {
  CHECK(attributes(&tally[1]).isManaged && attributes(&tally[1]).hostPointer == &tally[1]);
  OK(hipMemset(tally, 1, sizeof tally));
  OK(hipMemPrefetchAsync(tally, sizeof tally, 0));
  add<<<1, 1>>>(&tally[7], 1);
  OK(hipDeviceSynchronize());
  CHECK(tally[7] == 0x01010102);
  FAILS(kInvalid, hipFree(tally));
}

__constant__ const int fixed[2] = {1, 2};
__global__ void read_fixed(int* out) { *out = fixed[*out]; }

CASE(a_const_variable_takes_a_copy) {
  int sent[] = {3, 4}, back[2];
  OK(hipMemcpyToSymbol(HIP_SYMBOL(fixed), sent, sizeof sent));
  OK(hipMemcpyFromSymbol(back, HIP_SYMBOL(fixed), sizeof back));
  CHECK(back[0] == 3 && back[1] == 4);
}

CASE(symbol_copies_stay_within_their_variable) {
  hipStream_t stream = new_stream();
  const int sent[] = {1, 2, 3};
  OK(hipMemcpyToSymbol(HIP_SYMBOL(table), sent, sizeof sent, sizeof(int), hipMemcpyDefault));
  int* device = from_malloc(KiB, 0);
  OK(hipMemcpyFromSymbolAsync(device, HIP_SYMBOL(table), 4, 8, hipMemcpyDeviceToDevice, stream));
  OK(hipStreamSynchronize(stream));
  CHECK(first_word(device) == 2);
  for (size_t offset : {size_t{5}, SIZE_MAX - 4})
    FAILS(kInvalid, hipMemcpyToSymbol(HIP_SYMBOL(table), sent, sizeof sent, offset));
  FAILS(hipErrorInvalidMemcpyDirection,
        hipMemcpyToSymbol(HIP_SYMBOL(table), sent, 4, 0, hipMemcpyDeviceToHost));
  FAILS(hipErrorInvalidSymbol, hipMemcpyToSymbol(static_cast<const void*>("table"), sent, 4));
  std::array<int, 4> got;
  OK(hipMemcpyFromSymbol(&got, HIP_SYMBOL(table), sizeof got));
  CHECK(got == std::array<int, 4>{0, 1, 2, 3});
}
