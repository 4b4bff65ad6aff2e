// Short ways to make, fill, send and check memory, for the tests of the runtime's behaviour.
#pragma once
#include "processes.hh"

#include <fcntl.h>
#include <sys/syscall.h>

#include <algorithm>
#include <string>

constexpr hipError_t kInvalid = hipErrorInvalidValue;
constexpr auto kDescriptor = hipMemHandleTypePosixFileDescriptor;

// For bad input whose code HIP leaves open: the call fails, blames the caller, and says why.
#define REFUSED(...) harness::check(is_refusal(__VA_ARGS__), "refused: " #__VA_ARGS__, __FILE__, __LINE__)

inline bool is_refusal(hipError_t got) {
  if (got == hipSuccess || got == hipErrorNotReady || got == hipErrorUnknown) return false;
  return *hipshareGetLastErrorMessage() && !std::strstr(hipshareGetLastErrorMessage(), "does not implement");
}

inline bool message_has(const char* text) { return strcasestr(hipshareGetLastErrorMessage(), text); }

// A handle or pointer that no call ever returned.
template <class Handle = void*> Handle wild() {
  return reinterpret_cast<Handle>(uintptr_t{0x1234'5678'9000});
}

#ifdef __HIPSHARE_CPU__
constexpr bool kOnCpu = true;
#else
constexpr bool kOnCpu = false;
#endif

// Sets the number of the simulated devices, before the first call.
inline void simulate_devices(int count) {
  if (!kOnCpu && !std::getenv("AMD_STAND_IN")) SKIP("needs simulated devices");
  unsetenv("CUDA_VISIBLE_DEVICES");
  setenv(kOnCpu ? "HIPSHARE_CPU_DEVICES" : "AMD_STAND_IN_GPUS", std::to_string(count).c_str(), 1);
}

// The same, and each has `bytes` for the program to the last one.
inline void simulate_devices(int count, size_t bytes) {
  if (!kOnCpu) SKIP("a GPU's runtime takes some of its memory");
  simulate_devices(count);
  setenv("HIPSHARE_CPU_MEMORY", std::to_string(bytes).c_str(), 1);
}

// Simulates one device, and returns a size that it has room for once and not twice.
inline size_t simulate_small_device() {
  simulate_devices(1);
  setenv(kOnCpu ? "HIPSHARE_CPU_MEMORY" : "AMD_STAND_IN_MIB", kOnCpu ? "268435456" : "4096", 1);
  return kOnCpu ? 192 * MiB : 2 * GiB;
}

inline int device_count() {
  int count = 0;
  OK(hipGetDeviceCount(&count));
  return count;
}

inline hipStream_t new_stream(unsigned flags = hipStreamNonBlocking) {
  hipStream_t stream;
  OK(hipStreamCreateWithFlags(&stream, flags));
  return stream;
}

inline hipEvent_t new_event(unsigned flags = hipEventDefault) {
  hipEvent_t event;
  OK(hipEventCreateWithFlags(&event, flags));
  return event;
}

// Gives work that is wrongly free to run the chance to do so.
inline void linger() { usleep(50'000); }

// Contents

__global__ void stamp(int* word, int value) { *word = value; }
__global__ void add(int* word, int amount) { *word += amount; }

inline int* stamped(void* at, int value) {
  stamp<<<1, 1>>>(static_cast<int*>(at), value);
  OK(hipStreamSynchronize(nullptr));
  return static_cast<int*>(at);
}

inline int first_word(const void* at) {
  int word = 0;
  OK(hipMemcpy(&word, at, sizeof word, hipMemcpyDeviceToHost));
  return word;
}

inline bool all_bytes_are(const void* at, size_t count, unsigned char value) {
  std::vector<unsigned char> bytes(count, ~value);
  OK(hipMemcpy(bytes.data(), at, count, hipMemcpyDeviceToHost));
  return size_t(std::count(bytes.begin(), bytes.end(), value)) == count;
}

inline int* from_malloc(size_t bytes, int value) {
  void* at;
  OK(hipMalloc(&at, bytes));
  return stamped(at, value);
}

// Virtual memory

using Memory = hipMemGenericAllocationHandle_t;
constexpr size_t kGranule = 2 * MiB;

inline hipMemLocation on_device(int device) { return {hipMemLocationTypeDevice, device}; }

constexpr hipMemLocation kHost{hipMemLocationTypeHost, 0}, kThisNode{hipMemLocationTypeHostNumaCurrent, 0};

// The NUMA node that this thread runs on, by its number.
inline hipMemLocation numbered_node() {
  unsigned node = 0;
  CHECK(syscall(SYS_getcpu, nullptr, &node, nullptr) == 0);
  return {hipMemLocationTypeHostNuma, int(node)};
}

template <class Properties> Properties placed(Properties properties, hipMemLocation location) {
  properties.location = location;
  return properties;
}

inline hipMemAllocationProp memory_properties(hipMemAllocationHandleType type = kDescriptor, int device = 0) {
  hipMemAllocationProp properties{};
  properties.type = hipMemAllocationTypePinned;
  properties.requestedHandleTypes = type;
  properties.location = on_device(device);
  return properties;
}

inline Memory new_memory(size_t bytes = kGranule, hipMemAllocationProp properties = memory_properties()) {
  Memory memory;
  OK(hipMemCreate(&memory, bytes, &properties, 0));
  return memory;
}

inline char* reserved_range(size_t bytes) {
  void* at;
  OK(hipMemAddressReserve(&at, bytes, 0, nullptr, 0));
  return static_cast<char*>(at);
}

inline hipError_t set_access(void* at, size_t bytes, int flags = hipMemAccessFlagsProtReadWrite,
                             int device = 0) {
  const hipMemAccessDesc access{on_device(device), hipMemAccessFlags(flags)};
  return hipMemSetAccess(at, bytes, &access, 1);
}

inline unsigned long long access_of(void* at, int device = 0) {
  const hipMemLocation location = on_device(device);
  unsigned long long flags = ~0ull;
  OK(hipMemGetAccess(&flags, &location, at));
  return flags;
}

inline char* mapped(Memory memory, size_t bytes = kGranule, int flags = hipMemAccessFlagsProtReadWrite) {
  char* at = reserved_range(bytes);
  OK(hipMemMap(at, bytes, 0, memory, 0));
  OK(set_access(at, bytes, flags));
  return at;
}

inline void* as_handle(int descriptor) { return reinterpret_cast<void*>(intptr_t{descriptor}); }

inline int descriptor_of(Memory memory) {
  int descriptor;
  OK(hipMemExportToShareableHandle(&descriptor, memory, kDescriptor, 0));
  return descriptor;
}

// Pools

using Token = hipMemPoolPtrExportData;

inline hipMemPoolProps pool_properties(hipMemAllocationHandleType type = kDescriptor, int device = 0) {
  hipMemPoolProps properties{};
  properties.allocType = hipMemAllocationTypePinned;
  properties.handleTypes = type;
  properties.location = on_device(device);
  return properties;
}

// A pool that keeps its memory until it is trimmed.
inline hipMemPool_t new_pool(hipMemPoolProps properties = pool_properties()) {
  hipMemPool_t pool;
  OK(hipMemPoolCreate(&pool, &properties));
  uint64_t keep = UINT64_MAX;
  OK(hipMemPoolSetAttribute(pool, hipMemPoolAttrReleaseThreshold, &keep));
  return pool;
}

inline int* from_pool(hipMemPool_t pool, size_t bytes, int value) {
  void* at;
  OK(hipMallocFromPoolAsync(&at, bytes, pool, nullptr));
  return stamped(at, value);
}

inline uint64_t counter(hipMemPool_t pool, hipMemPoolAttr attribute) {
  uint64_t bytes = ~0ull;
  OK(hipMemPoolGetAttribute(pool, attribute, &bytes));
  return bytes;
}

inline uint64_t reserved_after_trim(hipMemPool_t pool) {
  OK(hipDeviceSynchronize());
  OK(hipMemPoolTrimTo(pool, 0));
  return counter(pool, hipMemPoolAttrReservedMemCurrent);
}

inline hipMemAccessFlags access_of(hipMemPool_t pool, int device) {
  hipMemLocation location = on_device(device);
  hipMemAccessFlags flags;
  OK(hipMemPoolGetAccess(&flags, pool, &location));
  return flags;
}

inline int descriptor_of(hipMemPool_t pool) {
  int descriptor;
  OK(hipMemPoolExportToShareableHandle(&descriptor, pool, kDescriptor, 0));
  return descriptor;
}

inline hipMemPool_t pool_from(int descriptor) {
  hipMemPool_t pool;
  OK(hipMemPoolImportFromShareableHandle(&pool, as_handle(descriptor), kDescriptor, 0));
  return pool;
}

inline hipMemPool_t send_pool(const Peer& to, hipMemPool_t pool = new_pool()) {
  const int descriptor = descriptor_of(pool);
  to.put_descriptor(descriptor);
  close(descriptor);
  return pool;
}

inline hipMemPool_t receive_pool(const Peer& from) {
  const int descriptor = from.get_descriptor();
  hipMemPool_t pool = pool_from(descriptor);
  close(descriptor);
  return pool;
}

inline Token exported(void* at) {
  Token token;
  OK(hipMemPoolExportPointer(&token, at));
  return token;
}

inline void* imported(hipMemPool_t pool, Token token) {
  void* at;
  OK(hipMemPoolImportPointer(&at, pool, &token));
  return at;
}

// IPC handles

inline hipIpcMemHandle_t ipc_handle(void* at) {
  hipIpcMemHandle_t handle;
  OK(hipIpcGetMemHandle(&handle, at));
  return handle;
}

inline void* opened(hipIpcMemHandle_t handle, unsigned flags = hipIpcMemLazyEnablePeerAccess) {
  void* at;
  OK(hipIpcOpenMemHandle(&at, handle, flags));
  return at;
}

inline hipIpcEventHandle_t handle_of(hipEvent_t event) {
  hipIpcEventHandle_t handle;
  OK(hipIpcGetEventHandle(&handle, event));
  return handle;
}

inline hipEvent_t event_from(hipIpcEventHandle_t handle) {
  hipEvent_t event;
  OK(hipIpcOpenEventHandle(&event, handle));
  return event;
}

inline hipEvent_t receive_event(const Peer& from) { return event_from(from.get<hipIpcEventHandle_t>()); }

// Sends a new event whose record is pending until `gate` opens.
inline void send_pending_event(const Peer& to, Gate& gate) {
  hipEvent_t event = new_event(hipEventInterprocess | hipEventDisableTiming);
  const hipIpcEventHandle_t handle = handle_of(event);
  hipStream_t stream = new_stream();
  gate.block(stream);
  OK(hipEventRecord(event, stream));
  to.put(handle);
}

template <class T> bool same_bytes(const T& one, const T& other) {
  return !std::memcmp(&one, &other, sizeof one);
}

// Calls `attempt` with each copy of a 64-byte handle that differs from it in one bit.
template <class Handle, class Attempt> void for_each_damaged(const Handle& good, Attempt attempt) {
  for (size_t bit = 0; bit < 8 * sizeof good; ++bit) {
    Handle damaged = good;
    damaged.reserved[bit / 8] ^= 1 << bit % 8;
    attempt(damaged);
  }
}

template <class Handle> Handle filled_with(int byte) {
  Handle handle;
  std::memset(&handle, byte, sizeof handle);
  return handle;
}

// The same 64 bytes as another kind of handle.
template <class To, class From> To disguised(const From& from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  std::memcpy(&to, &from, sizeof to);
  return to;
}
