#include "mistakes.hh"

namespace allocations_leak {  // leak
CASE(allocations_leak) {
  for (int i = 0; i < 3; ++i) {
    void* at;
    OK(hipMalloc(&at, 100));  // @hipMalloc
    if (fixed || i == 1) OK(hipFree(at));
  }
}
}

namespace pinned_memory_leaks {  // leak
CASE(pinned_memory_leaks) {
  void* at;
  OK(hipHostMalloc(&at, 100));  // @hipHostMalloc
  if (fixed) OK(hipHostFree(at));
}
}

namespace registration_leaks {  // leak
CASE(registration_leaks) {
  static char bytes[100];
  OK(hipHostRegister(bytes, sizeof bytes, 0));  // @hipHostRegister
  if (fixed) OK(hipHostUnregister(bytes));
}
}

namespace pool_leaks {  // leak
CASE(pool_leaks) {
  const hipMemPool_t pool = new_pool();  // @hipMemPoolCreate
  if (fixed) OK(hipMemPoolDestroy(pool));
}
}

namespace imported_pool_leaks {  // leak
CASE(imported_pool_leaks) {
  const hipMemPool_t pool = new_pool();
  const hipMemPool_t view = pool_from(descriptor_of(pool));  // @hipMemPoolImportFromShareableHandle
  OK(hipMemPoolDestroy(pool));
  if (fixed) OK(hipMemPoolDestroy(view));
}
}

namespace virtual_memory_leaks {  // leak
CASE(virtual_memory_leaks) {
  const Memory memory = new_memory();         // @hipMemCreate
  char* at = reserved_range(kGranule);        // @hipMemAddressReserve
  OK(hipMemMap(at, kGranule, 0, memory, 0));  // @hipMemMap
  if (!fixed) return;
  unmap_and_free(at);
  OK(hipMemRelease(memory));
}
}

namespace child_leaks_a_handle_and_skips_exit_handlers {  // leak
CASE(child_leaks_a_handle_and_skips_exit_handlers) {
  const Peer child = Peer::fork_running([](Peer parent) {
    void* value;
    OK(hipIpcOpenMemHandle(&value, parent.get<hipIpcMemHandle_t>(), 1));  // @hipIpcOpenMemHandle
    if (fixed) OK(hipIpcCloseMemHandle(value));
    _exit(0);
  });
  int* value = device_ints(1);
  child.put(ipc_handle(value));
  child.join();
  OK(hipFree(value));
}
}

namespace child_outlives_the_program_and_leaks {  // leak
CASE(child_outlives_the_program_and_leaks) {
  const pid_t parent = getpid();
  if (fork() != 0) return;
  CHECK(eventually([&] { return getppid() != parent; }));
  linger();
  void* at;
  OK(hipMalloc(&at, 100));  // @hipMalloc
  if (fixed) OK(hipFree(at));
}
}

namespace exporter_frees_first {  // portability
CASE(exporter_frees_first) {
  const Peer child = Peer::fork_running([](Peer parent) {
    void* value = opened(parent.get<hipIpcMemHandle_t>());
    parent.nudge();
    parent.await();
    OK(hipIpcCloseMemHandle(value));
  });
  void* value;
  OK(hipMalloc(&value, 4));  // @hipMalloc
  child.put(ipc_handle(value));
  child.await();
  if (!fixed) OK(hipFree(value));  // @hipFree
  child.nudge();
  child.join();
  if (fixed) OK(hipFree(value));
}
}

// The importer's free is queued, and only an event tells the exporter's stream of it.
namespace exporting_stream_frees_first {  // portability
CASE(exporting_stream_frees_first) {
  const Peer child = Peer::fork_running([](Peer parent) {
    const hipMemPool_t pool = receive_pool(parent);
    void* value = imported(pool, parent.get<Token>());
    const hipEvent_t freed = new_event(hipEventInterprocess | hipEventDisableTiming);
    hipIpcEventHandle_t handle;
    OK(hipIpcGetEventHandle(&handle, freed));
    Gate gate;
    gate.block(nullptr);
    OK(hipFreeAsync(value, nullptr));
    OK(hipEventRecord(freed, nullptr));
    parent.put(handle);
    parent.await();
    gate.open();
    parent.await();
    OK(hipMemPoolDestroy(pool));
  });
  const hipMemPool_t pool = send_pool(child);
  int* value = from_pool(pool, 4, 1);
  child.put(exported(value));
  hipEvent_t freed;
  OK(hipIpcOpenEventHandle(&freed, child.get<hipIpcEventHandle_t>()));
  if (fixed) OK(hipStreamWaitEvent(nullptr, freed));
  OK(hipFreeAsync(value, nullptr));  // @hipFreeAsync
  if (!fixed) OK(hipStreamSynchronize(nullptr));
  child.nudge();
  OK(hipStreamSynchronize(nullptr));
  child.nudge();
  child.join();
  OK(hipMemPoolDestroy(pool));
}
}

namespace importer_exports_again {  // portability
CASE(importer_exports_again) {
  const Peer child = Peer::fork_running([](Peer parent) {
    auto handle = parent.get<hipIpcMemHandle_t>();
    void* value = opened(handle);                        // @hipIpcOpenMemHandle
    if (!fixed) OK(hipIpcGetMemHandle(&handle, value));  // @hipIpcGetMemHandle
    OK(hipIpcCloseMemHandle(value));
  });
  int* value = device_ints(1);
  child.put(ipc_handle(value));
  child.join();
  OK(hipFree(value));
}
}

namespace unmap_does_not_wait {  // portability
__global__ void set(char* byte) { *byte = 1; }
CASE(unmap_does_not_wait) {
  const Memory memory = new_memory();
  char* at = mapped(memory);
  set<<<1, 1>>>(at);  // @kernel set
  if (fixed) OK(hipDeviceSynchronize());
  unmap_and_free(at);  // @hipMemUnmap
  OK(hipMemRelease(memory));
}
}

namespace kernel_is_given_ordinary_memory {  // portability
__global__ void set(size_t, int* value) { *value = 1; }
CASE(kernel_is_given_ordinary_memory) {
  std::vector<int> values(1);
  if (fixed) OK(hipHostRegister(values.data(), sizeof(int), 0));
  set<<<1, 1>>>(size_t{1} << 40, values.data());  // @launched
  OK(fixed ? hipHostUnregister(values.data()) : hipDeviceSynchronize());
}
}
