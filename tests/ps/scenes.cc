// HIP processes for `hipshare ps` to look at. A scene stands still at each `pose` until it reads a line.
#include "../hip/support/users.hh"

#include <dlfcn.h>

#include <filesystem>

namespace {

void pose(std::initializer_list<pid_t> cast = {}) {
  for (const pid_t pid : cast) std::printf("%d ", pid);
  std::puts("");
  std::fflush(stdout);
  if (std::getchar() == EOF) harness::leave(0);
}

// Waits for the next message, or for the scene's end.
bool has_more(const Peer& parent) {
  char byte;
  return recv(parent.socket, &byte, 1, MSG_PEEK) > 0;
}

// Owns 8, 4 and 2 MiB of a pool and 6 MiB from hipMalloc, and frees the first two when it is nudged.
void owner(Peer parent) {
  hipMemPool_t pool = send_pool(parent);
  int *eight = from_pool(pool, 8 * MiB, 8), *four = from_pool(pool, 4 * MiB, 4);
  from_pool(pool, 2 * MiB, 2);
  parent.put(exported(eight));
  parent.put(exported(four));
  parent.put(ipc_handle(from_malloc(6 * MiB, 6)));
  parent.await();
  OK(hipFree(eight));
  OK(hipFree(four));
  parent.nudge();
  has_more(parent);
}

// Imports the tokens that it is sent, and opens the handles.
void importer(Peer parent) {
  hipMemPool_t pool = receive_pool(parent);
  while (has_more(parent)) {
    const bool is_handle = parent.get<bool>();
    void* at = is_handle ? opened(parent.get<hipIpcMemHandle_t>()) : imported(pool, parent.get<Token>());
    parent.put(first_word(at));
  }
}

Peer named(const char* name, void (*body)(Peer)) {
  return Peer::fork_running([=](Peer parent) { prctl(PR_SET_NAME, name), body(parent); });
}

template <class Handle> int hand(const Peer& to, const Handle& handle) {
  to.put(std::is_same_v<Handle, hipIpcMemHandle_t>);
  to.put(handle);
  return to.get<int>();
}

// The first importer holds 8 and 4 MiB, which the owner frees. The second holds the 4 MiB, and perhaps the 6.
void share(const Peer& owner, const Peer& first, const Peer& second, bool handle_too) {
  const int pool = owner.get_descriptor();
  first.put_descriptor(pool);
  second.put_descriptor(pool);
  close(pool);
  const Token eight = owner.get<Token>(), four = owner.get<Token>();
  const auto six = owner.get<hipIpcMemHandle_t>();
  CHECK(hand(first, eight) == 8 && hand(first, four) == 4 && hand(second, four) == 4);
  if (handle_too) CHECK(hand(second, six) == 6);
  owner.nudge();
  owner.await();
}

}  // namespace

CASE(importer_then_owner_dies) {
  const Peer producer = named("producer", owner);
  const Peer first = named("encoder", importer), second = named("viewer", importer);
  share(producer, first, second, true);
  pose({producer.pid, first.pid, second.pid});
  first.slay();
  pose();
  producer.slay();
  pose();
  second.slay();
  pose();
}

CASE(each_is_stopped) {
  const Peer producer = named("producer", owner);
  const Peer first = named("encoder", importer), second = named("viewer", importer);
  share(producer, first, second, false);
  first.stop();
  pose({producer.pid, first.pid, second.pid});
  first.resume();
  producer.stop();
  pose();
  first.stop();
  producer.slay();
  pose();
}

// One importer listens elsewhere, as one of an earlier release listens nowhere. The other is another user's.
CASE(strangers) {
  const Peer producer = named("producer", owner);
  const Peer elsewhere = named("elsewhere", [](Peer parent) {
    setenv("HIPSHARE_DIR", "no such folder", 1);
    importer(parent);
  });
  const Peer stranger = named("stranger", [](Peer parent) {
    if (geteuid() == 0) drop_privileges();
    unsetenv("HIPSHARE_DIR");
    importer(parent);
  });
  share(producer, elsewhere, stranger, false);
  pose({producer.pid, elsewhere.pid, stranger.pid});
}

CASE(containers) {
  const Peer producer = contained(owner), first = contained(importer), second = named("viewer", importer);
  share(producer, first, second, false);
  pose({second.pid});
}

CASE(every_kind_of_memory) {
  from_malloc(3 * MiB, 0);
  pose({getpid()});

  hipMemPool_t pool = new_pool();
  from_pool(pool, 5 * MiB, 0);
  OK(hipMemPoolDestroy(pool));
  void *pinned, *pending;
  OK(hipHostMalloc(&pinned, 7 * KiB));
  const Memory memory = new_memory(2 * kGranule);
  Memory again;
  OK(hipMemImportFromShareableHandle(&again, as_handle(descriptor_of(memory)), kDescriptor));
  mapped(again, 2 * kGranule);
  OK(hipMemRelease(again));

  // A copy of the library is a second runtime.
  Dl_info library;
  CHECK(dladdr(dlsym(RTLD_NEXT, "hipMalloc"), &library));
  std::filesystem::copy_file(library.dli_fname, "copy.so");
  // The second flag would hide the stand-in, which is preloaded.
  void* copy = dlopen("./copy.so", RTLD_NOW | (getenv("AMD_STAND_IN") ? 0 : RTLD_DEEPBIND));
  CHECK(copy);
  OK(reinterpret_cast<hipError_t (*)(void**, size_t)>(dlsym(copy, "hipMalloc"))(&pinned, 9 * MiB));

  pending = from_pool(new_pool(), MiB, 0);
  exported(pending);
  hipStream_t stream = new_stream();
  (new Gate)->block(stream);
  OK(hipFreeAsync(pending, stream));
  pose();

  // The child stays, and must not keep its parent's sockets.
  if (fork()) harness::leave(0);
  pose();
}

CASE(memory_on_the_host) {
  from_pool(new_pool(placed(pool_properties(), kHost)), 2 * MiB, 0);
  const hipMemLocation node = numbered_node();
  new_memory(kGranule, placed(memory_properties(), node));
  pose({getpid(), node.id});
}

CASE(virtual_memory_outlives_its_creator) {
  const Peer creator = named("creator", [](Peer parent) {
    for (const size_t size : {2 * kGranule, kGranule}) parent.put_descriptor(descriptor_of(new_memory(size)));
    has_more(parent);
  });
  const auto importer = [](Peer parent) {
    while (has_more(parent)) {
      const int descriptor = parent.get_descriptor();
      Memory memory;
      OK(hipMemImportFromShareableHandle(&memory, as_handle(descriptor), kDescriptor));
      mapped(memory, parent.get<size_t>());
      CHECK(close(descriptor) == 0);
      parent.nudge();
    }
  };
  const Peer first = named("encoder", importer), second = named("viewer", importer);
  const int large = creator.get_descriptor(), small = creator.get_descriptor();
  const auto pass = [](const Peer& to, int descriptor, size_t size) {
    to.put_descriptor(descriptor);
    to.put(size);
    to.await();
  };
  pass(first, large, 2 * kGranule);
  pass(second, large, 2 * kGranule);
  pass(second, small, kGranule);
  pose({creator.pid, first.pid, second.pid});
  creator.slay();
  pose();
}

CASE(event_waits) {
  const Peer recorder = named("recorder", [](Peer parent) {
    Gate gate;
    send_pending_event(parent, gate);
    parent.await();
    gate.open();
    has_more(parent);
  });
  const Peer waiter = named("waiter", [](Peer parent) {
    hipEvent_t event = receive_event(parent);
    hipStream_t stream = new_stream();
    for (int i = 0; i < 3; ++i) OK(hipStreamWaitEvent(stream, event, 0));
    OK(hipEventSynchronize(event));
    parent.nudge();
    has_more(parent);
  });
  waiter.put(recorder.get<hipIpcEventHandle_t>());
  pose({recorder.pid, waiter.pid});
  recorder.nudge();
  waiter.await();
  pose();
}

CASE(open_waits) {
  const Peer exporter = Peer::fork_running([](Peer parent) {
    parent.put(ipc_handle(from_malloc(4, 0)));
    has_more(parent);
  });
  const Peer opener = Peer::fork_running([](Peer parent) {
    const auto handle = parent.get<hipIpcMemHandle_t>();
    for (void* at; hipIpcOpenMemHandle(&at, handle, hipIpcMemLazyEnablePeerAccess) != hipSuccess;) {}
  });
  const auto handle = exporter.get<hipIpcMemHandle_t>();
  exporter.stop();
  opener.put(handle);
  pose({exporter.pid, opener.pid});
}

// Holds every third of many allocations, of which the owner frees every second.
CASE(many_allocations) {
  constexpr int kCount = 30'000;
  const Peer holder = Peer::fork_running([](Peer parent) {
    hipMemPool_t pool = receive_pool(parent);
    for (int i = 0; i < kCount; i += 3) imported(pool, parent.get<Token>());
    parent.nudge();
    has_more(parent);
  });
  hipMemPool_t pool = send_pool(holder);
  std::vector<void*> all(kCount);
  for (int i = 0; i < kCount; ++i) {
    OK(hipMallocFromPoolAsync(&all[i], 100, pool, nullptr));
    const Token token = exported(all[i]);
    if (i % 3 == 0) holder.put(token);
  }
  holder.await();
  for (int i = 0; i < kCount; i += 2) OK(hipFreeAsync(all[i], nullptr));
  OK(hipDeviceSynchronize());
  pose({getpid(), holder.pid});
}
