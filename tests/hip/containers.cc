// Who can share with whom: containers, other users, strangers and other releases.
#include "support/users.hh"

#include <sys/un.h>

namespace {

// HIPSHARE_DIR, for as long as the case runs. It must be empty by then.
struct SharedFolder {
  char path[32] = "/tmp/hipshare-test-XXXXXX";

  SharedFolder() { CHECK(mkdtemp(path) && setenv("HIPSHARE_DIR", path, 1) == 0); }
  ~SharedFolder() { CHECK(rmdir(path) == 0); }
};

void relay_descriptor(const Peer& from, const Peer& to) {
  const int descriptor = from.get_descriptor();
  to.put_descriptor(descriptor);
  close(descriptor);
}

void export_handle(Peer parent) {
  parent.put(ipc_handle(from_malloc(4, 7)));
  parent.await();
}

hipError_t try_to_open(hipIpcMemHandle_t handle) {
  void* at;
  return hipIpcOpenMemHandle(&at, handle, hipIpcMemLazyEnablePeerAccess);
}

}  // namespace

CASE(a_pool_crosses_containers_and_outlives_its_importer) {
  require_containers();
  const Peer owner = contained([](Peer parent) {
    hipMemPool_t pool = send_pool(parent);
    int* word = from_pool(pool, 4, 7);
    parent.put(exported(word));
    parent.await();
    OK(hipFree(word));
    parent.put(reserved_after_trim(pool) > 0);
    CHECK(eventually([&] { return reserved_after_trim(pool) == 0; }));
  });
  const Peer importer = contained([](Peer parent) {
    hipMemPool_t pool = receive_pool(parent);
    parent.put(first_word(imported(pool, parent.get<Token>())));
    parent.await();
  });
  relay_descriptor(owner, importer);
  importer.put(owner.get<Token>());
  CHECK(importer.get<int>() == 7);
  owner.nudge();
  CHECK(owner.get<bool>());
  tear_down(importer);
  owner.join();
}

CASE(virtual_memory_crosses_containers_and_outlives_its_creator) {
  require_containers();
  const Peer creator = contained([](Peer parent) {
    const Memory memory = new_memory();
    stamped(mapped(memory), 7);
    parent.put_descriptor(descriptor_of(memory));
    parent.await();
  });
  const Peer importer = contained([](Peer parent) {
    parent.await();
    Memory memory;
    OK(hipMemImportFromShareableHandle(&memory, as_handle(parent.get_descriptor()), kDescriptor));
    CHECK(first_word(mapped(memory)) == 7);
  });
  const int descriptor = creator.get_descriptor();
  tear_down(creator);
  importer.nudge();
  importer.put_descriptor(descriptor);
  importer.join();
}

CASE(ipc_handles_cross_containers_through_a_folder_that_the_next_exporter_sweeps) {
  require_containers();
  const SharedFolder folder;
  const Peer owner = contained([](Peer parent) {
    parent.put(ipc_handle(from_malloc(4, 7)));
    Gate never;
    send_pending_event(parent, never);
    parent.await();
  });
  const Peer importer = contained([](Peer parent) {
    void* word = opened(parent.get<hipIpcMemHandle_t>());
    hipEvent_t event = receive_event(parent);
    FAILS(hipErrorNotReady, hipEventQuery(event));
    parent.nudge();
    FAILS(hipErrorLaunchFailure, hipEventSynchronize(event));
    CHECK(first_word(word) == 7);
  });
  importer.put(owner.get<hipIpcMemHandle_t>());
  importer.put(owner.get<hipIpcEventHandle_t>());
  importer.await();
  tear_down(owner);
  importer.join();
  // Its two sockets for handles, and its socket for `hipshare ps`.
  CHECK(entries_in(folder.path) == 3);
  // The kernel may close a dead process's sockets a moment after its other descriptors.
  CHECK(eventually([&] {
    contained([](Peer) { ipc_handle(from_malloc(4, 0)); }).join();
    return entries_in(folder.path) == 0;
  }));
}

CASE(without_a_folder_another_container_is_told_to_set_one) {
  require_containers();
  unsetenv("HIPSHARE_DIR");
  const Peer owner = contained(export_handle);
  FAILS(hipErrorInvalidHandle, try_to_open(owner.get<hipIpcMemHandle_t>()));
  CHECK(message_has("HIPSHARE_DIR"));
}

CASE(another_user_is_refused_even_with_the_handle) {
  if (geteuid() != 0) SKIP("only root can be two users");
  unsetenv("HIPSHARE_DIR");
  const Peer owner = Peer::fork_running([](Peer parent) { drop_privileges(kOtherUser), export_handle(parent); });
  drop_privileges();
  FAILS(hipErrorInvalidHandle, try_to_open(owner.get<hipIpcMemHandle_t>()));
  CHECK(message_has(std::to_string(kOtherUser).c_str()));
  owner.nudge();
  owner.join();
}

// The importer's own check of the user proves nothing about the exporter, so this speaks the protocol itself.
CASE(an_exporter_answers_only_its_own_user_with_the_secret) {
  unsetenv("HIPSHARE_DIR");
  const Peer owner = Peer::fork_running(export_handle);
  const auto handle = owner.get<hipIpcMemHandle_t>();
  const auto is_granted = [&](char change) {
    uint64_t heap;
    std::memcpy(&heap, handle.reserved + 8, sizeof heap);
    sockaddr_un address{AF_UNIX, {}};
    const int length = 3 + std::sprintf(address.sun_path + 1, "hipshare-%016lx", heap);
    const int visit = socket(AF_UNIX, SOCK_SEQPACKET, 0);
    CHECK(connect(visit, reinterpret_cast<sockaddr*>(&address), length) == 0);
    char request[32] = {'h', 'i', 'p', 's', 'h', 'r', handle.reserved[2], 2}, answer[128];
    std::memcpy(request + 8, handle.reserved + 36, 4);
    std::memcpy(request + 16, handle.reserved + 40, 16);
    request[31] ^= change;
    send(visit, request, sizeof request, MSG_NOSIGNAL);
    iovec body{answer, sizeof answer};
    msghdr message{nullptr, 0, &body, 1, nullptr, 0, 0};
    return recvmsg(visit, &message, 0) > 0 && message.msg_flags & MSG_CTRUNC;
  };
  CHECK(is_granted(0) && !is_granted(1));
  if (geteuid() != 0) SKIP("only root can become another user");
  drop_privileges();
  CHECK(!is_granted(0));
}

CASE(sharing_needs_no_right_to_trace) {
  drop_privileges();
  CHECK(prctl(PR_SET_DUMPABLE, 0) == 0);
  const Peer owner = Peer::fork_running([](Peer parent) {
    parent.put(exported(from_pool(send_pool(parent), 4, 6)));
    export_handle(parent);
  });
  CHECK(open(("/proc/" + std::to_string(owner.pid) + "/mem").c_str(), O_RDONLY) < 0);
  hipMemPool_t pool = receive_pool(owner);
  CHECK(first_word(imported(pool, owner.get<Token>())) == 6);
  CHECK(first_word(opened(owner.get<hipIpcMemHandle_t>())) == 7);
}

CASE(a_hidden_device_is_named_in_every_way_to_share) {
  simulate_devices(1);
  const Peer owner = Peer::fork_running([](Peer parent) {
    simulate_devices(2);
    OK(hipSetDevice(1));
    send_pool(parent, new_pool(pool_properties(kDescriptor, 1)));
    parent.put_descriptor(descriptor_of(new_memory(kGranule, memory_properties(kDescriptor, 1))));
    export_handle(parent);
  });
  // The end of the second device's UUID. A GPU's descriptor does not carry that.
  const auto names_it = [] { return message_has(kOnCpu ? "2d303031" : "VISIBLE_DEVICES"); };
  hipMemPool_t pool;
  REFUSED(hipMemPoolImportFromShareableHandle(&pool, as_handle(owner.get_descriptor()), kDescriptor, 0));
  CHECK(names_it());
  Memory memory;
  REFUSED(hipMemImportFromShareableHandle(&memory, as_handle(owner.get_descriptor()), kDescriptor));
  CHECK(names_it());
  REFUSED(try_to_open(owner.get<hipIpcMemHandle_t>()));
  CHECK(names_it());
}

CASE(another_format_version_is_refused_with_both_numbers) {
  auto handle = ipc_handle(from_malloc(4, 0));
  const std::string ours = "version " + std::to_string(handle.reserved[2]) + ";";
  handle.reserved[2] = 99;
  REFUSED(try_to_open(handle));
  CHECK(message_has("version 99") && message_has(ours.c_str()));

  int ends[2];
  const char snapshot[64] = {'h', 'i', 'p', 's', 'h', 'r', 98, 1};
  CHECK(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends) == 0 && write(ends[0], snapshot, sizeof snapshot) > 0);
  hipMemPool_t pool;
  REFUSED(hipMemPoolImportFromShareableHandle(&pool, as_handle(ends[1]), kDescriptor, 0));
  CHECK(message_has("version 98") && message_has(ours.c_str()));
}
