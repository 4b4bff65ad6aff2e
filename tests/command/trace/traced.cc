// The programs whose traces the tests read.
#include "../../hip/support/sharing.hh"

#include <dlfcn.h>

#include <thread>

namespace math {
template <class T> __global__ void scale(T* values, T factor) { values[threadIdx.x] *= factor; }
}  // namespace math

struct Handles {
  Token pointer;
  hipIpcMemHandle_t memory;
  hipIpcEventHandle_t event;
};

static void import_everything(const Peer& from, const Peer* pass_to) {
  const hipMemPool_t pool = receive_pool(from);
  const auto handles = from.get<Handles>();
  void* pointer = imported(pool, handles.pointer);
  void* memory = opened(handles.memory);
  hipEvent_t event;
  OK(hipIpcOpenEventHandle(&event, handles.event));
  Memory physical;
  OK(hipMemImportFromShareableHandle(&physical, as_handle(from.get_descriptor()), kDescriptor));
  CHECK(first_word(pointer) == 1 && first_word(memory) == 2);
  if (pass_to) {
    send_pool(*pass_to, pool);
    pass_to->put(Handles{exported(pointer), ipc_handle(memory), handles.event});
    pass_to->put_descriptor(descriptor_of(physical));
    pass_to->join();
  }
}

// The owner gives the same things to two readers, of which the second passes them on to a third.
CASE(shares) {
  const Peer first = Peer::fork_running([](Peer owner) { import_everything(owner, nullptr); });
  const Peer second = Peer::fork_running([](Peer owner) {
    const Peer third = Peer::fork_running([](Peer second) { import_everything(second, nullptr); });
    std::printf("third %d\n", third.pid);
    import_everything(owner, &third);
  });
  std::printf("owner %d\nfirst %d\nsecond %d\n", getpid(), first.pid, second.pid);
  const hipMemPool_t pool = new_pool();
  Handles handles{exported(from_pool(pool, 4096, 1)), ipc_handle(from_malloc(4096, 2)), {}};
  OK(hipIpcGetEventHandle(&handles.event, new_event(hipEventInterprocess | hipEventDisableTiming)));
  const int descriptors[] = {descriptor_of(pool), descriptor_of(new_memory())};
  // Later exports of other things, which nobody imports.
  exported(from_pool(pool, 4096, 3));
  descriptor_of(new_memory());
  for (const Peer& reader : {first, second}) {
    reader.put_descriptor(descriptors[0]);
    reader.put(handles);
    reader.put_descriptor(descriptors[1]);
    reader.join();
  }
  std::ofstream("handles", std::ios::binary).write(reinterpret_cast<char*>(&handles), sizeof handles);
}

// All the work is queued while its stream stands still, and runs after the call to hipStreamQuery.
CASE(works) {
  const hipStream_t stream = new_stream(), other = new_stream();
  const hipEvent_t event = new_event();
  int *values = from_malloc(4096, 0), *pinned;
  OK(hipHostMalloc(&pinned, 4096));
  hipGraph_t graph;
  hipGraphExec_t replay;
  OK(hipStreamBeginCapture(stream, hipStreamCaptureModeGlobal));
  add<<<1, 1, 0, stream>>>(values, 1);
  OK(hipStreamEndCapture(stream, &graph));
  OK(hipGraphInstantiate(&replay, graph, nullptr, nullptr, 0));
  // A driver may wait for every stream when it first fills.
  OK(hipMemset(values, 0, 1024));
  OK(hipDeviceSynchronize());

  Gate gate;
  gate.block(stream);
  OK(hipMemsetAsync(values, 1, 1024, stream));
  math::scale<<<dim3(1, 1, 1), dim3(32, 1, 1), 16, stream>>>(values, 2);
  OK(hipGraphLaunch(replay, stream));
  OK(hipEventRecord(event, stream));
  OK(hipStreamWaitEvent(other, event, 0));
  OK(hipMemcpyAsync(pinned, values, 512, hipMemcpyDeviceToHost, other));
  FAILS(hipErrorNotReady, hipStreamQuery(other));
  linger();
  gate.open();
  OK(hipStreamSynchronize(other));
  CHECK(*pinned == 0x02020203);
  FAILS(kInvalid, hipFree(wild()));
  harness::leave(0);
}

CASE(shares_a_stream_among_threads) {
  const hipStream_t stream = new_stream();
  int* sum = from_malloc(4096, 0);
  const auto launch = [=] {
    for (int i = 0; i < 500; ++i) add<<<1, 1, 0, stream>>>(sum, 1);
  };
  std::thread one(launch), other(launch);
  one.join();
  other.join();
  OK(hipStreamSynchronize(stream));
  CHECK(first_word(sum) == 1000);
}

CASE(hangs) {
  const hipStream_t stream = new_stream();
  stamped(from_malloc(4096, 0), 1);
  Gate gate;
  gate.block(stream);
  OK(hipStreamSynchronize(stream));
}

CASE(allocates_often) {
  for (int i = 0; i < 5000; ++i) {
    void* at;
    OK(hipMallocAsync(&at, 256, nullptr));
    OK(hipFreeAsync(at, nullptr));
  }
  CHECK(first_word(from_malloc(4096, 7)) == 7);
}

// Each allocation's size says who made it.
CASE(allocates_once) { from_malloc(5, 0); }

CASE(forks_and_execs) {
  int version;
  OK(hipRuntimeGetVersion(&version));
  Peer::fork_running([](Peer) { from_malloc(6, 0); }).join();
  from_malloc(7, 0);
  Peer::fork_running([](Peer) {
    void* at;
    FAILS(hipErrorNotInitialized, hipMalloc(&at, 8));
  }).join();
  from_malloc(9, 0);
  execl("/proc/self/exe", "again", "allocates_once", nullptr);
  CHECK(false);
}

CASE(loads_a_second_runtime) {
  from_malloc(5, 0);
  Dl_info library;
  CHECK(dladdr(dlsym(RTLD_NEXT, "hipMalloc"), &library));
  std::ofstream("second.so", std::ios::binary) << std::ifstream(library.dli_fname, std::ios::binary).rdbuf();
  // The last flag would hide the stand-in, which is preloaded.
  void* second = dlopen("./second.so", RTLD_NOW | RTLD_LOCAL | (getenv("AMD_STAND_IN") ? 0 : RTLD_DEEPBIND));
  CHECK(second);
  void* at;
  CHECK(reinterpret_cast<hipError_t (*)(void**, size_t)>(dlsym(second, "hipMalloc"))(&at, 6) == hipSuccess);
}

CASE(lowers_its_file_size_limit) {
  void* at;
  for (int round = 0; round < 5000; ++round) {
    OK(hipMallocAsync(&at, 4, nullptr));
    OK(hipFreeAsync(at, nullptr));
    // The trace is past this size already.
    const rlimit limit{KiB, KiB};
    if (round == 100) CHECK(setrlimit(RLIMIT_FSIZE, &limit) == 0);
  }
}
