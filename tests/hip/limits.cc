// The stated limits: each can be reached, and past it comes a clear refusal that loses nothing.
#include "support/users.hh"

#include <array>
#include <functional>

CASE(a_pool_takes_256_importers_and_reuses_the_seats_of_the_dead) {
  std::vector<Peer> importers;
  for (int i = 0; i < 5; ++i) {
    importers.push_back(Peer::fork_running([](Peer parent) {
      const int descriptor = parent.get_descriptor();
      const Token token = parent.get<Token>();
      for (int seat = 0; seat < 64; ++seat) CHECK(first_word(imported(pool_from(descriptor), token)) == 7);
      parent.nudge();
      parent.await();
    }));
  }
  hipMemPool_t pool = new_pool(), refused;
  int* word = from_pool(pool, 4, 7);
  for (const Peer& importer : importers) {
    if (&importer == &importers.back()) importers[1].slay();
    send_pool(importer, pool);
    importer.put(exported(word));
    importer.await();
    if (&importer < &importers[3]) continue;
    FAILS(hipErrorOutOfMemory,
          hipMemPoolImportFromShareableHandle(&refused, as_handle(descriptor_of(pool)), kDescriptor, 0));
    CHECK(message_has("256 importers"));
  }
  OK(hipFree(word));
  for (int i : {0, 2, 3}) importers[i].slay();
  CHECK(reserved_after_trim(pool) > 0);
  importers[4].slay();
  CHECK(eventually([&] { return reserved_after_trim(pool) == 0; }));
}

CASE(a_pool_has_two_million_live_exports_and_refuses_one_more) {
  constexpr size_t kLimit = size_t{1} << 21;
  using Batch = std::array<Token, 512>;
  const size_t count = is_full_length() ? kLimit : kLimit / 32;
  const Peer importer = Peer::fork_running([&](Peer parent) {
    limit_descriptors(256);
    hipMemPool_t pool = receive_pool(parent);
    for (size_t held = 0; held < count; held += Batch().size()) {
      void* last = nullptr;
      for (const Token& token : parent.get<Batch>()) last = imported(pool, token);
      CHECK(first_word(last) == int(held));
    }
    parent.nudge();
    parent.await();
  });
  hipMemPool_t pool = send_pool(importer);
  void* extra = from_pool(pool, 4, 0);
  const uint64_t first_block = reserved_after_trim(pool);
  std::vector<void*> all(count);
  for (void*& at : all) OK(hipMallocFromPoolAsync(&at, 4, pool, nullptr));
  Batch batch;
  for (size_t sent = 0; sent < count; sent += batch.size()) {
    for (size_t i = 0; i < batch.size(); ++i) batch[i] = exported(all[sent + i]);
    stamped(all[sent + batch.size() - 1], sent);
    importer.put(batch);
  }
  importer.await();
  for (size_t i = 0; i < count; ++i) OK(hipFreeAsync(all[i], nullptr));
  if (count == kLimit) {
    FAILS(hipErrorOutOfMemory, hipMemPoolExportPointer(&batch[0], extra));
    CHECK(message_has(std::to_string(kLimit).c_str()));
  }
  importer.slay();
  CHECK(eventually([&] { return reserved_after_trim(pool) == first_block; }));
  exported(extra);
  OK(hipFree(extra));
  CHECK(eventually([&] { return reserved_after_trim(pool) == 0; }));
}

CASE(only_living_streams_count_towards_their_limit) {
  if (!kOnCpu) SKIP("a GPU has no memory for so many streams");
  simulate_devices(2);
  std::vector<hipStream_t> all(65536);
  for (hipStream_t& stream : all) stream = new_stream();
  hipStream_t more;
  FAILS(hipErrorOutOfMemory, hipStreamCreate(&more));
  CHECK(message_has("65536"));
  OK(hipStreamSynchronize(nullptr));

  // A destroyed stream gives way even if it is busy, or has another priority or device than the new one.
  Gate gate;
  gate.block(all[0]);
  OK(hipStreamDestroy(all[0]));
  OK(hipStreamSynchronize(new_stream()));
  OK(hipStreamDestroy(all[1]));
  OK(hipStreamCreateWithPriority(&more, hipStreamDefault, -1));
  OK(hipStreamDestroy(all[2]));
  OK(hipSetDevice(1));
  OK(hipStreamSynchronize(new_stream()));
  FAILS(hipErrorOutOfMemory, hipStreamCreate(&more));
  gate.open();
  OK(hipSetDevice(0));
  OK(hipDeviceSynchronize());
}

CASE(a_shared_pool_can_fill_the_device) {
  const size_t device = is_full_length() ? 4 * GiB : 256 * MiB;
  simulate_devices(1, device);
  const size_t pieces[] = {device, 4 * MiB};
  const Peer importer = Peer::fork_running([&](Peer parent) {
    hipMemPool_t pool = receive_pool(parent);
    for (size_t piece : pieces) {
      for (size_t i = 0; i < device / piece; ++i) {
        auto* at = static_cast<char*>(imported(pool, parent.get<Token>()));
        CHECK(first_word(at + piece - 4) == int(i + 1));
        OK(hipFree(at));
      }
      parent.nudge();
    }
  });
  hipMemPool_t pool = send_pool(importer);
  for (size_t piece : pieces) {
    std::vector<void*> all(device / piece);
    for (size_t i = 0; i < all.size(); ++i) {
      OK(hipMallocFromPoolAsync(&all[i], piece, pool, nullptr));
      stamped(static_cast<char*>(all[i]) + piece - 4, i + 1);
      importer.put(exported(all[i]));
    }
    void* more;
    FAILS(hipErrorOutOfMemory, hipMallocFromPoolAsync(&more, 1, pool, nullptr));
    importer.await();
    for (void* at : all) OK(hipFree(at));
    CHECK(reserved_after_trim(pool) == 0);
  }
  importer.join();
}

// Descriptors in flight count against their user, whichever of the user's programs sent them.
CASE(past_the_budget_of_parked_descriptors_an_export_fails_and_earlier_ones_still_work) {
  if (getenv("AMD_STAND_IN")) SKIP("the stand-in draws on the same budget");
  drop_privileges(kOtherUser + 1);
  hipMemPool_t pool = new_pool();
  const int descriptor = descriptor_of(pool);
  const Token earlier = exported(from_pool(pool, 4, 1));

  const rlim_t limit = open_descriptors() + 32;
  limit_descriptors(limit);
  int ends[2];
  CHECK(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends) == 0);
  const Peer hoard{ends[0], 0};
  const int some_file = open("/dev/null", O_RDONLY);
  for (rlim_t parked = 0; hoard.try_to_put_descriptor(some_file); ++parked) {
    if (parked > limit) SKIP("this process is exempt from the limit");
  }
  int* later = from_pool(pool, 64 * MiB, 2);
  Token token;
  FAILS(hipErrorOutOfMemory, hipMemPoolExportPointer(&token, later));
  CHECK(message_has("RLIMIT_NOFILE") && message_has(std::to_string(limit).c_str()));
  hipMemPool_t view = pool_from(descriptor);
  CHECK(first_word(imported(view, earlier)) == 1);

  close(ends[1]);
  CHECK(eventually([&] { return hipMemPoolExportPointer(&token, later) == hipSuccess; }));
  CHECK(first_word(imported(view, token)) == 2);
}

CASE(an_exporter_with_no_descriptor_left_still_answers) {
  const Peer owner = Peer::fork_running([](Peer parent) {
    const hipIpcMemHandle_t handle = ipc_handle(from_malloc(4, 7));
    limit_descriptors(open_descriptors() + 8);
    while (open("/dev/null", O_RDONLY) >= 0) {}
    parent.put(handle);
    parent.await();
  });
  CHECK(first_word(opened(owner.get<hipIpcMemHandle_t>())) == 7);
}

// Returns the limit as messages give it.
static std::string limit_file_size(rlim_t bytes) {
  const rlimit limit{bytes, RLIM_INFINITY};
  CHECK(setrlimit(RLIMIT_FSIZE, &limit) == 0);
  return std::to_string(bytes);
}

CASE(a_limit_on_file_sizes_gives_errors_that_name_it_and_no_signal) {
  int* word = from_malloc(4, 7);
  hipGraph_t graph;
  OK(hipGraphCreate(&graph, 0));
  char path[] = "/tmp/hipshare-graph-XXXXXX";
  close(mkstemp(path));
  hipIpcMemHandle_t handle;
  hipEvent_t event;
  std::vector<std::function<hipError_t()>> calls{
      [&] { return hipIpcGetMemHandle(&handle, word); },
      [&] { return hipEventCreateWithFlags(&event, hipEventInterprocess | hipEventDisableTiming); },
      [&] { return hipGraphDebugDotPrint(graph, path, 0); },
  };
#ifdef __HIPSHARE_CPU__
  void* at;
  Memory memory;
  const hipMemAllocationProp properties = memory_properties();
  calls.push_back([&] { return hipMalloc(&at, 128 * MiB); });
  calls.push_back([&] { return hipMallocAsync(&at, 4, nullptr); });
  calls.push_back([&] { return hipMemCreate(&memory, kGranule, &properties, 0); });
#endif
  for (const auto& call : calls) {
    const std::string limit = limit_file_size(8);
    const hipError_t outcome = call();
    limit_file_size(RLIM_INFINITY);
    CHECK(outcome != hipSuccess && message_has("ulimit -f") && message_has((limit + " bytes").c_str()));
    OK(call());
  }
  unlink(path);
  sigset_t blocked;
  CHECK(sigprocmask(SIG_BLOCK, nullptr, &blocked) == 0 && !sigismember(&blocked, SIGXFSZ));
}
