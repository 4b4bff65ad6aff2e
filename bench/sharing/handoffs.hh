// One whole hand-off of a new 16 MiB buffer: allocate, write, share, open, read, close, answer, free.
//
// `handoff_floor` is the limit: the same write, read and messages on a buffer that is shared already.
// `handoff_new_pool` starts from nothing, so that no cost can hide in setting a pool up.
#pragma once
#include "support.hh"

constexpr size_t kHandedBytes = 16 * MiB;
constexpr int kQuickHandoffs = 1000, kSlowHandoffs = 200;

template <class Body> void time_handoffs(const char* name, int count, Body body) {
  Row row(name);
  for (int i = 0; i < count; ++i) row.time(1, [&](int) { body(i); });
}

// Answers each hand-off once `body` has read and closed its buffer.
template <class Body> void take_handoffs(const Peer& exporter, int count, Body body) {
  for (int i = 0; i < count; ++i) body(i), exporter.nudge();
}

inline void* written(void* at, int word) {
  OK(hipMemcpyAsync(at, &word, sizeof word, hipMemcpyHostToDevice, stream));
  OK(hipStreamSynchronize(stream));
  return at;
}

inline void* give_from_pool(const Peer& importer, hipMemPool_t pool, int word) {
  hipMemPoolPtrExportData data;
  void* at = written(allocate(pool, kHandedBytes), word);
  OK(hipMemPoolExportPointer(&data, at));
  importer.put(data);
  importer.await();
  return at;
}

inline void take_from_pool(const Peer& exporter, hipMemPool_t pool, int word) {
  auto data = exporter.get<hipMemPoolPtrExportData>();
  void* at;
  OK(hipMemPoolImportPointer(&at, pool, &data));
  expect_word(at, word);
  OK(hipFree(at));
}

inline void* give_by_handle(const Peer& importer, int word) {
  void* at;
  hipIpcMemHandle_t handle;
  OK(hipMalloc(&at, kHandedBytes));
  OK(hipIpcGetMemHandle(&handle, written(at, word)));
  importer.put(handle);
  return at;
}

inline void* take_by_handle(const Peer& exporter) {
  void* at;
  OK(hipIpcOpenMemHandle(&at, exporter.get<hipIpcMemHandle_t>(), hipIpcMemLazyEnablePeerAccess));
  return at;
}

// Maps physical memory for `use`, and then releases it.
template <class Use> void with_mapped(hipMemGenericAllocationHandle_t memory, Use use) {
  hipMemAccessDesc access{};
  access.flags = hipMemAccessFlagsProtReadWrite;
  access.location.type = hipMemLocationTypeDevice;
  void* at;
  OK(hipMemAddressReserve(&at, kHandedBytes, 0, nullptr, 0));
  OK(hipMemMap(at, kHandedBytes, 0, memory, 0));
  OK(hipMemSetAccess(at, kHandedBytes, &access, 1));
  use(at);
  OK(hipMemUnmap(at, kHandedBytes));
  OK(hipMemAddressFree(at, kHandedBytes));
  OK(hipMemRelease(memory));
}

inline void give_handoffs(const Peer& importer) {
  hipMemPool_t pool = new_pool();
  send_pool(importer, pool);
  void* standing = give_by_handle(importer, 0);
  time_handoffs("handoff_floor", kQuickHandoffs, [&](int i) { written(standing, i), importer.nudge(), importer.await(); });
  time_handoffs("handoff_pool", kQuickHandoffs, [&](int i) { OK(hipFreeAsync(give_from_pool(importer, pool, i), stream)); });
  time_handoffs("handoff_ipc_handle", kSlowHandoffs, [&](int i) {
    void* at = give_by_handle(importer, i);
    importer.await();
    OK(hipFree(at));
  });
  time_handoffs("handoff_new_pool", kSlowHandoffs, [&](int i) {
    hipMemPool_t fresh = new_pool();
    send_pool(importer, fresh);
    OK(hipFree(give_from_pool(importer, fresh, i)));
    OK(hipMemPoolDestroy(fresh));
  });
  hipMemAllocationProp properties{};
  properties.location.type = hipMemLocationTypeDevice;
  properties.requestedHandleTypes = kDescriptor;
  properties.type = hipMemAllocationTypePinned;
  time_handoffs("handoff_vmm", kSlowHandoffs, [&](int i) {
    hipMemGenericAllocationHandle_t memory;
    OK(hipMemCreate(&memory, kHandedBytes, &properties, 0));
    with_mapped(memory, [&](void* at) {
      int descriptor;
      written(at, i);
      OK(hipMemExportToShareableHandle(&descriptor, memory, kDescriptor, 0));
      importer.put_descriptor(descriptor);
      close(descriptor);
      importer.await();
    });
  });
}

inline void take_handoffs(const Peer& exporter) {
  hipMemPool_t pool = receive_pool(exporter);
  void* standing = take_by_handle(exporter);
  take_handoffs(exporter, kQuickHandoffs, [&](int i) { exporter.await(), expect_word(standing, i); });
  take_handoffs(exporter, kQuickHandoffs, [&](int i) { take_from_pool(exporter, pool, i); });
  take_handoffs(exporter, kSlowHandoffs, [&](int i) {
    void* at = take_by_handle(exporter);
    expect_word(at, i);
    OK(hipIpcCloseMemHandle(at));
  });
  take_handoffs(exporter, kSlowHandoffs, [&](int i) {
    hipMemPool_t fresh = receive_pool(exporter);
    take_from_pool(exporter, fresh, i);
    OK(hipMemPoolDestroy(fresh));
  });
  take_handoffs(exporter, kSlowHandoffs, [&](int i) {
    hipMemGenericAllocationHandle_t memory;
    const intptr_t descriptor = exporter.get_descriptor();
    OK(hipMemImportFromShareableHandle(&memory, reinterpret_cast<void*>(descriptor), kDescriptor));
    close(descriptor);
    with_mapped(memory, [&](void* at) { expect_word(at, i); });
  });
}
