// Long pipelines: nothing grows with the number of hand-offs, and warm calls stay out of the kernel.
#include "support/sharing.hh"

#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/syscall.h>

#include <array>

namespace {

constexpr size_t kBatch = 100;
using Batch = std::array<Token, kBatch>;

// What the kernel counts for this process.
struct Footprint {
  size_t descriptors = open_descriptors(), shared = mapped_shared_bytes(), mappings = 0, resident = 0;

  Footprint() {
    std::ifstream maps("/proc/self/maps"), status("/proc/self/status");
    for (std::string line; std::getline(maps, line);) ++mappings;
    for (std::string word; status >> word;) {
      size_t kib = 0;
      if ((word == "RssAnon:" || word == "RssShmem:") && status >> kib) resident += kib * KiB;
    }
  }
};

// Runs `batch` for a million hand-offs, and compares the end with the first tenth. The slack is for threads
// that come and go: at full length, a leak of five bytes a hand-off exceeds it.
template <class Step> void stay_flat(const char* who, Step batch) {
  const size_t batches = (is_full_length() ? 1'000'000 : 10'000) / kBatch;
  for (size_t i = 0; i < batches / 10; ++i) batch(i);
  const Footprint warm;
  for (size_t i = batches / 10; i < batches; ++i) batch(i);
  const Footprint last;
  std::printf("%s: descriptors %zu -> %zu, mappings %zu -> %zu, resident KiB %zu -> %zu\n", who, warm.descriptors,
              last.descriptors, warm.mappings, last.mappings, warm.resident / KiB, last.resident / KiB);
  CHECK(last.descriptors <= warm.descriptors + 1 && last.shared <= warm.shared);
  CHECK(last.mappings <= warm.mappings + 16 && last.resident <= warm.resident + 4 * MiB);
}

// `Way` makes and takes things. Their owner lets go of every other batch before the importer does.
template <class Way> void hand_off() {
  const Peer importer = Peer::fork_running([](Peer parent) {
    Way way(parent, false);
    stay_flat("importer", [&](size_t round) {
      std::vector<void*> held;
      for (const Token& token : parent.get<Batch>()) held.push_back(way.take(token));
      way.expect(held.back(), round);
      if (round % 2) parent.nudge(), parent.await();
      for (void* thing : held) way.give_back(thing);
      if (round % 2 == 0) parent.nudge(), parent.await();
    });
    parent.nudge();
  });
  Way way(importer, true);
  stay_flat("owner", [&](size_t round) {
    Batch batch;
    std::vector<void*> made;
    for (Token& token : batch) made.push_back(way.make(token));
    way.mark(made.back(), round);
    importer.put(batch);
    importer.await();
    for (void* thing : made) way.destroy(thing);
    OK(hipDeviceSynchronize());
    importer.nudge();
  });
  importer.await();
  importer.join();
}

struct Buffers {
  static void mark(void* at, int value) { stamped(at, value); }
  static void expect(void* at, int value) { CHECK(first_word(at) == value); }
};

struct PoolPointers : Buffers {
  hipMemPool_t pool;

  PoolPointers(const Peer& other, bool owns) : pool(owns ? send_pool(other) : receive_pool(other)) {}
  void* make(Token& token) const {
    void* at;
    OK(hipMallocFromPoolAsync(&at, 1000, pool, nullptr));
    token = exported(at);
    return at;
  }
  void* take(const Token& token) const { return imported(pool, token); }
  static void give_back(void* at) { destroy(at); }
  static void destroy(void* at) { OK(hipFreeAsync(at, nullptr)); }
};

struct IpcHandles : Buffers {
  IpcHandles(const Peer&, bool) {}
  static void* make(Token& token) {
    void* at;
    OK(hipMalloc(&at, 1000));
    token = disguised<Token>(ipc_handle(at));
    return at;
  }
  static void* take(const Token& token) { return opened(disguised<hipIpcMemHandle_t>(token)); }
  static void give_back(void* at) { OK(hipIpcCloseMemHandle(at)); }
  static void destroy(void* at) { OK(hipFree(at)); }
};

struct IpcEvents {
  hipStream_t stream = new_stream();

  IpcEvents(const Peer&, bool) {}
  void* make(Token& token) const {
    hipEvent_t event = new_event(hipEventInterprocess | hipEventDisableTiming);
    OK(hipIpcGetEventHandle(reinterpret_cast<hipIpcEventHandle_t*>(&token), event));
    OK(hipEventRecord(event, stream));
    return event;
  }
  void* take(const Token& token) const {
    hipEvent_t event;
    OK(hipIpcOpenEventHandle(&event, disguised<hipIpcEventHandle_t>(token)));
    OK(hipStreamWaitEvent(stream, event, 0));
    return event;
  }
  // A record that is still pending when the importer waits for it.
  void mark(void* event, int) const {
    OK(hipLaunchHostFunc(stream, [](void*) { usleep(500); }, nullptr));
    OK(hipEventRecord(hipEvent_t(event), stream));
  }
  void expect(void* event, int) const {
    OK(hipStreamSynchronize(stream));
    OK(hipEventQuery(hipEvent_t(event)));
  }
  static void give_back(void* event) { destroy(event); }
  static void destroy(void* event) { OK(hipEventDestroy(hipEvent_t(event))); }
};

// Runs `step` once, and then again where any system call kills the process, and exits. A lock that the
// runtime's own thread holds for a moment may still be waited for.
template <class Step> [[noreturn]] void repeat_without_system_calls(Step step) {
  sock_filter rules[] = {
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_exit_group, 3, 0),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_futex, 2, 0),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_sched_yield, 1, 0),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
  };
  const sock_fprog filter{std::size(rules), rules};
  step();
  CHECK(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 && prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter) == 0);
  for (int i = 0; i < 1000; ++i) step();
  _exit(0);
}

}  // namespace

CASE(hand_offs_of_pool_pointers_leave_everything_flat) { hand_off<PoolPointers>(); }

CASE(hand_offs_of_ipc_handles_leave_everything_flat) { hand_off<IpcHandles>(); }

CASE(hand_offs_of_ipc_events_leave_everything_flat) { hand_off<IpcEvents>(); }

CASE(warm_allocation_export_import_and_free_make_no_system_call) {
  if (prctl(PR_GET_SECCOMP) < 0) SKIP("the kernel has no seccomp");
  const Peer importer = Peer::fork_running([](Peer parent) {
    const PoolPointers way(parent, false);
    const Token token = parent.get<Token>();
    const auto handle = parent.get<hipIpcMemHandle_t>();
    repeat_without_system_calls([&] { way.give_back(way.take(token)), opened(handle); });
  });
  const PoolPointers way(importer, true);
  Token token;
  way.make(token);
  importer.put(token);
  void* plain = IpcHandles::make(token);
  importer.put(token);
  importer.join();
  repeat_without_system_calls([&] { way.destroy(way.make(token)), ipc_handle(plain); });
}
