// hipIpc handles of memory.
#include "support/harness.hh"
#include "support/sharing.hh"

#include <set>

using Handle = hipIpcMemHandle_t;

static hipError_t try_open(Handle handle, unsigned flags = hipIpcMemLazyEnablePeerAccess) {
  void* at;
  return hipIpcOpenMemHandle(&at, handle, flags);
}

// Sends the handles of allocations that hold 0, 1, 2 and so on.
static auto exporting(int count, size_t bytes) {
  return [=](const Peer& importer) {
    for (int i = 0; i < count; ++i) importer.put(ipc_handle(from_malloc(bytes, i)));
    await_dismissal(importer);
  };
}

// Shares an allocation that holds 7, frees it once `holder` has it, and overwrites whatever is free.
static void lend(const Peer& holder) {
  from_malloc(4 * KiB, 1);
  int* shared = from_malloc(4 * KiB, 7);
  holder.put(ipc_handle(shared));
  holder.await();
  OK(hipFree(shared));
  for (int i = 0; i < 8; ++i) from_malloc(4 * KiB, 99);
  holder.nudge();
  await_dismissal(holder);
}

static void* borrow(const Peer& owner, Handle handle) {
  void* at = opened(handle);
  owner.nudge();
  owner.await();
  return at;
}

CASE(calls_check_their_arguments) {
  int* at = from_malloc(KiB, 7);
  const Handle handle = ipc_handle(at);
  FAILS(kInvalid, hipIpcGetMemHandle(nullptr, at));
  FAILS(kInvalid, hipIpcOpenMemHandle(nullptr, handle, 0));
  for (unsigned flags : {2u, 3u, ~0u}) FAILS(kInvalid, try_open(handle, flags));
  for (void* bad : {(void*)nullptr, wild(), (void*)at}) FAILS(kInvalid, hipIpcCloseMemHandle(bad));
  CHECK(first_word(at) == 7);
}

CASE(an_interior_pointer_is_refused_and_the_message_names_the_setting) {
  Handle handle;
  FAILS(hipErrorInvalidDevicePointer, hipIpcGetMemHandle(&handle, from_malloc(KiB, 7) + 1));
  CHECK(message_has("HIPSHARE_IPC_INTERIOR"));
}

CASE(a_setting_makes_an_interior_pointer_open_at_the_base) {
  setenv("HIPSHARE_IPC_INTERIOR", "base", 1);
  const Peer importer =
      Peer::fork_running([](const Peer& owner) { CHECK(first_word(opened(owner.get<Handle>())) == 7); });
  importer.put(ipc_handle(from_malloc(KiB, 7) + 100));
  importer.join();
}

CASE(the_exporter_may_open_its_own_handle_without_flags) {
  int* original = from_malloc(KiB, 7);
  const Handle handle = ipc_handle(original);
  FAILS(hipErrorInvalidContext, try_open(handle));
  void* again = opened(handle, 0);
  CHECK(opened(handle, 0) == again && first_word(again) == 7);
  OK(hipIpcCloseMemHandle(again));
  OK(hipIpcCloseMemHandle(again));
  FAILS(kInvalid, hipIpcCloseMemHandle(again));
  CHECK(first_word(original) == 7);
  OK(hipFree(original));
}

CASE(all_64_bytes_serve_as_a_cache_key) {
  std::set<std::string> keys;
  for (int round = 0; round < 500; ++round) {
    int* at = from_malloc(KiB, 0);
    auto handle = filled_with<Handle>(round);
    OK(hipIpcGetMemHandle(&handle, at));
    CHECK(same_bytes(handle, ipc_handle(at)) && keys.emplace(handle.reserved, sizeof handle).second);
    OK(hipFree(at));
  }
}

CASE(opens_give_one_pointer_and_are_counted) {
  const Peer exporter = Peer::fork_running(exporting(2, KiB));
  exporter.get<Handle>();
  const auto handle = exporter.get<Handle>();
  void* at = opened(handle, 0);
  CHECK(opened(handle) == at);
  FAILS(kInvalid, hipIpcCloseMemHandle(static_cast<char*>(at) + 4));
  OK(hipIpcCloseMemHandle(at));
  CHECK(first_word(at) == 1);
  OK(hipIpcCloseMemHandle(at));
  FAILS(kInvalid, hipIpcCloseMemHandle(at));
  CHECK(first_word(opened(handle)) == 1);
}

CASE(pool_memory_can_be_shared_by_handle_too) {
  const Peer owner = Peer::fork_running([](const Peer& holder) {
    hipMemPool_t pool = new_pool(pool_properties(hipMemHandleTypeNone));
    int* shared = from_pool(pool, MiB, 7);
    holder.put(ipc_handle(shared));
    holder.await();
    OK(hipFreeAsync(shared, nullptr));
    from_pool(pool, MiB, 99);
    holder.nudge();
    await_dismissal(holder);
  });
  CHECK(first_word(borrow(owner, owner.get<Handle>())) == 7);
}

CASE(close_waits_for_the_importers_writes) {
  const Peer importer = Peer::fork_running([](const Peer& exporter) {
    int* at = static_cast<int*>(opened(exporter.get<Handle>()));
    hipStream_t stream = new_stream();
    OK(hipLaunchHostFunc(stream, [](void*) { linger(); }, nullptr));
    add<<<1, 1, 0, stream>>>(at, 1);
    OK(hipIpcCloseMemHandle(at));
    _exit(0);
  });
  int* shared = from_malloc(KiB, 7);
  importer.put(ipc_handle(shared));
  importer.join();
  CHECK(first_word(shared) == 8);
}

CASE(a_stale_handle_is_refused_whether_or_not_its_block_is_mapped) {
  const Peer exporter = Peer::fork_running([](const Peer& importer) {
    int* first = from_malloc(KiB, 7);
    const Handle stale = ipc_handle(first);
    OK(hipFree(first));
    importer.put(ipc_handle(from_malloc(KiB, 99)));
    importer.put(stale);
    await_dismissal(importer);
  });
  const Handle fresh = exporter.get<Handle>(), stale = exporter.get<Handle>();
  FAILS(hipErrorInvalidHandle, try_open(stale));
  CHECK(first_word(opened(fresh)) == 99);
  FAILS(hipErrorInvalidHandle, try_open(stale));
}

CASE(damaged_and_wrong_kind_handles_are_refused) {
  const Peer exporter = Peer::fork_running(exporting(8, KiB));
  Handle good;
  for (int i = 0; i < 8; ++i) good = exporter.get<Handle>();
  hipIpcEventHandle_t event;
  OK(hipIpcGetEventHandle(&event, new_event(hipEventInterprocess | hipEventDisableTiming)));
  const Token token = exported(from_pool(new_pool(), KiB, 0));
  // The second round finds the block mapped.
  for (int round = 0; round < 2; ++round) {
    for_each_damaged(good, [](Handle bad) { REFUSED(try_open(bad)); });
    for (Handle bad : {filled_with<Handle>(0), filled_with<Handle>(255), disguised<Handle>(event),
                       disguised<Handle>(token)})
      REFUSED(try_open(bad));
    CHECK(first_word(opened(good)) == 7);
  }
}

CASE(a_holder_keeps_its_bytes_when_the_exporter_frees_and_departs) {
  for_each_departure(lend, [](const Peer& owner, Departure departure) {
    void* at = borrow(owner, owner.get<Handle>());
    CHECK(first_word(at) == 7);
    dismiss(owner, departure);
    CHECK(first_word(at) == 7);
    OK(hipIpcCloseMemHandle(at));
  });
}

CASE(a_holder_can_pass_on_what_the_exporter_has_freed) {
  const Peer owner = Peer::fork_running(lend);
  const Peer third =
      Peer::fork_running([](const Peer& holder) { CHECK(first_word(opened(holder.get<Handle>())) == 7); });
  const auto handle = owner.get<Handle>();
  borrow(owner, handle);
  third.put(handle);
  third.join();
}

CASE(the_handle_of_an_exporter_that_departed_is_refused) {
  for_each_departure(exporting(1, KiB), [](const Peer& exporter, Departure departure) {
    const auto handle = exporter.get<Handle>();
    dismiss(exporter, departure);
    FAILS(hipErrorInvalidHandle, try_open(handle));
  });
}

CASE(an_open_gives_up_on_a_stopped_exporter_unless_the_block_is_mapped) {
  const Peer exporter = Peer::fork_running(exporting(2, 128 * MiB));
  const Handle known = exporter.get<Handle>(), unknown = exporter.get<Handle>();
  opened(known);
  exporter.stop();
  CHECK(first_word(opened(known)) == 0);
  FAILS(hipErrorInvalidHandle, try_open(unknown));
  exporter.resume();
  CHECK(first_word(opened(unknown)) == 1);
}

CASE(a_holder_that_departs_gives_its_memory_back) {
  const size_t bytes = simulate_small_device();
  const auto holder = [](const Peer& owner) {
    opened(owner.get<Handle>());
    owner.nudge();
    await_dismissal(owner);
  };
  for_each_departure(holder, [=](const Peer& child, Departure departure) {
    void* at = from_malloc(bytes, 7);
    child.put(ipc_handle(at));
    child.await();
    OK(hipFree(at));
    FAILS(hipErrorOutOfMemory, hipMalloc(&at, bytes));
    dismiss(child, departure);
    CHECK(eventually([&] { return hipMalloc(&at, bytes) == hipSuccess; }));
    OK(hipFree(at));
  });
}

CASE(thousands_of_handles_fit_in_256_descriptors) {
  limit_descriptors(256);
  const Peer exporter = Peer::fork_running(exporting(5000, 64 * KiB));
  for (int i = 0; i < 5000; ++i) CHECK(first_word(opened(exporter.get<Handle>())) == i);
  dismiss(exporter);
}

CASE(a_shared_folder_carries_handles_and_is_left_empty) {
  char folder[] = "/tmp/hip share.XXXXXX";
  CHECK(mkdtemp(folder));
  setenv("HIPSHARE_DIR", folder, 1);
  const Peer killed = Peer::fork_running(exporting(1, KiB));
  const Peer next = Peer::fork_running([](const Peer& importer) {
    importer.await();
    exporting(1, KiB)(importer);
  });
  // An importer has a socket there too, for `hipshare ps`.
  const Peer importer = Peer::fork_running([&](const Peer& parent) {
    for (int i = 0; i < 2; ++i) parent.put(first_word(opened(parent.get<Handle>())));
  });
  importer.put(killed.get<Handle>());
  CHECK(importer.get<int>() == 0 && entries_in(folder) > 0);
  killed.slay();
  next.nudge();
  importer.put(next.get<Handle>());
  CHECK(importer.get<int>() == 0);
  importer.join();
  dismiss(next);
  CHECK(rmdir(folder) == 0);
}

CASE(another_user_is_refused) {
  if (geteuid() != 0) SKIP("only root can become another user");
  const Peer stranger = Peer::fork_running([](const Peer& exporter) {
    OK(hipFree(nullptr));
    CHECK(setgid(65534) == 0 && setuid(65534) == 0);
    REFUSED(try_open(exporter.get<Handle>()));
  });
  stranger.put(ipc_handle(from_malloc(KiB, 7)));
  stranger.join();
}
