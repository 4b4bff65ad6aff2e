// The last error, its message, and calls at the edges of a process's life.
#include "support/harness.hh"
#include "support/sharing.hh"

#include <thread>

static bool equal(const char* one, const char* other) { return std::strcmp(one, other) == 0; }

// What a child writes to its standard error while it makes a bad call.
static std::string log_of_a_bad_call(const char* level) {
  FILE* log = std::tmpfile();
  const Peer child = Peer::fork_running([=](const Peer&) {
    level ? setenv("HIPSHARE_LOG", level, 1) : unsetenv("HIPSHARE_LOG");
    dup2(fileno(log), STDERR_FILENO);
    FAILS(kInvalid, hipMemRelease(nullptr));
  });
  child.join();
  char text[4096] = {};
  CHECK(pread(fileno(log), text, sizeof text - 1, 0) >= 0);
  return text;
}

CASE(codes_have_names_and_descriptions) {
  CHECK(equal(hipGetErrorName(hipSuccess), "hipSuccess") && equal(hipGetErrorString(hipSuccess), "no error"));
  CHECK(equal(hipGetErrorName(hipErrorMemoryAllocation), "hipErrorOutOfMemory"));
  const auto unknown = hipError_t(1000);
  CHECK(equal(hipGetErrorName(unknown), "hipErrorUnknown") &&
        equal(hipGetErrorString(unknown), "unknown error"));
  const char* text;
  OK(hipDrvGetErrorName(hipErrorNotReady, &text));
  CHECK(equal(text, "hipErrorNotReady"));
  OK(hipDrvGetErrorString(kInvalid, &text));
  CHECK(equal(text, "invalid argument"));
  FAILS(kInvalid, hipDrvGetErrorName(unknown, &text));
  FAILS(kInvalid, hipDrvGetErrorString(hipSuccess, nullptr));
}

CASE(the_library_has_the_version_of_its_headers) {
  for (auto get_version : {hipRuntimeGetVersion, hipDriverGetVersion}) {
    int version = 0;
    OK(get_version(&version));
    CHECK(version == HIP_VERSION);
    FAILS(kInvalid, get_version(nullptr));
  }
}

CASE(the_last_error_stays_until_it_is_read) {
  OK(hipGetLastError());
  CHECK(equal(hipshareGetLastErrorMessage(), ""));
  FAILS(kInvalid, hipMalloc(nullptr, 1));
  FAILS(hipErrorInvalidDevice, hipSetDevice(-1));
  OK(hipDeviceSynchronize());
  FAILS(hipErrorInvalidDevice, hipPeekAtLastError());
  FAILS(hipErrorInvalidDevice, hipGetLastError());
  OK(hipGetLastError());
  CHECK(message_has("-1"));
}

CASE(not_ready_is_not_an_error_to_remember) {
  Gate gate;
  gate.block(nullptr);
  FAILS(hipErrorNotReady, hipStreamQuery(nullptr));
  OK(hipGetLastError());
  gate.open();
  OK(hipDeviceSynchronize());
}

CASE(each_thread_has_its_own_error_and_message) {
  FAILS(hipErrorInvalidDevice, hipSetDevice(4242));
  std::thread([] {
    OK(hipPeekAtLastError());
    FAILS(kInvalid, hipMalloc(nullptr, 1));
    CHECK(message_has("null") && !message_has("4242"));
  }).join();
  CHECK(message_has("4242"));
  FAILS(hipErrorInvalidDevice, hipGetLastError());
}

CASE(a_message_gives_the_numbers_at_fault) {
  void* at;
  FAILS(kInvalid, hipMemAddressReserve(&at, 12345, 0, nullptr, 0));
  CHECK(message_has("12345") && message_has("granularity"));
}

CASE(messages_are_logged_only_on_request) {
  CHECK(log_of_a_bad_call(nullptr).empty());
  CHECK(log_of_a_bad_call("warn").find("hipMemRelease") != std::string::npos);
}

CASE(a_call_that_is_not_implemented_says_so) {
  FAILS(hipErrorNotSupported, hipGraphicsUnregisterResource(nullptr));
  CHECK(message_has("hipGraphicsUnregisterResource"));
}

CASE(a_bad_launch_sets_the_last_error_and_does_not_run) {
  int* word = from_malloc(KiB, 7);
  stamp<<<1, 4096>>>(word, 0);
  FAILS(hipErrorInvalidConfiguration, hipGetLastError());
  stamp<<<0, 1>>>(word, 0);
  FAILS(hipErrorInvalidConfiguration, hipGetLastError());
  stamp<<<1, 1, GiB>>>(word, 0);
  REFUSED(hipGetLastError());
  FAILS(hipErrorInvalidDeviceFunction, hipLaunchKernel(nullptr, 1, 1, nullptr, 0, nullptr));
  CHECK(first_word(word) == 7);
}

CASE(a_kernel_that_another_compiler_built_is_told_to_be_recompiled) {
  // To the library, the host stub of AMD GPU code is a function that it has no kernel for.
  void (*stub)() = [] {};
  REFUSED(hipLaunchKernel(reinterpret_cast<void*>(stub), 1, 1, nullptr, 0, nullptr));
  CHECK(message_has("hipshare cc"));
}

CASE(running_out_of_descriptors_is_named_and_passes) {
  limit_descriptors(128);
  Memory memory = new_memory();
  hipMemPool_t pool = new_pool();
  int *pooled = from_pool(pool, MiB, 7), *plain = from_malloc(MiB, 8), descriptor;
  const size_t before = open_descriptors();
  std::vector<int> hogs;
  while ((descriptor = open("/dev/null", O_RDONLY)) >= 0) hogs.push_back(descriptor);
  hipIpcMemHandle_t handle;
  REFUSED(hipMemExportToShareableHandle(&descriptor, memory, kDescriptor, 0));
  CHECK(message_has("descriptor"));
  REFUSED(hipMemPoolExportToShareableHandle(&descriptor, pool, kDescriptor, 0));
  CHECK(message_has("descriptor"));
  REFUSED(hipIpcGetMemHandle(&handle, plain));
  CHECK(message_has("descriptor"));
  for (int hog : hogs) close(hog);
  CHECK(open_descriptors() == before);
  descriptor_of(memory);
  CHECK(first_word(imported(pool_from(descriptor_of(pool)), exported(pooled))) == 7);
  CHECK(first_word(opened(ipc_handle(plain), 0)) == 8);
}

CASE(nothing_starts_before_the_first_call_that_needs_it) {
  int version;
  OK(hipRuntimeGetVersion(&version));
  OK(hipGetLastError());
  CHECK(entries_in("/proc/self/task") == 1);
  Peer::fork_running([](const Peer&) { CHECK(first_word(from_malloc(KiB, 7)) == 7); }).join();
}

CASE(calls_in_a_child_forked_later_fail_and_harm_nothing) {
  hipStream_t stream = new_stream();
  hipMemPool_t pool = new_pool();
  int *word = from_malloc(KiB, 7), *pooled = from_pool(pool, KiB, 8);
  const hipIpcMemHandle_t handle = ipc_handle(word);
  const Peer child = Peer::fork_running([&](const Peer&) {
    void* at;
    REFUSED(hipMalloc(&at, KiB));
    CHECK(message_has("fork"));
    REFUSED(hipMemset(word, 0, KiB));
    REFUSED(hipFree(word));
    REFUSED(hipFreeAsync(pooled, stream));
    REFUSED(hipMemPoolDestroy(pool));
    REFUSED(hipIpcOpenMemHandle(&at, handle, 0));
    REFUSED(hipStreamSynchronize(stream));
    REFUSED(hipDeviceSynchronize());
    hipGetLastError();
    stamp<<<1, 1>>>(word, 0);
    REFUSED(hipGetLastError());
    CHECK(mapped_shared_bytes() == 0);
  });
  child.join();
  CHECK(first_word(word) == 7 && first_word(pooled) == 8 && first_word(opened(handle, 0)) == 7);
}

CASE(a_fork_while_other_threads_are_in_calls_does_not_hang_the_child) {
  OK(hipFree(from_malloc(KiB, 0)));
  std::atomic<bool> done{false};
  std::thread busy([&] {
    while (!done) OK(hipFree(from_malloc(KiB, 0)));
  });
  for (int i = 0; i < 50; ++i) {
    const Peer child = Peer::fork_running([](const Peer&) { REFUSED(hipDeviceSynchronize()); });
    child.join();
    close(child.socket);
  }
  done = true;
  busy.join();
}

CASE(a_process_exits_cleanly_with_work_queued_and_frees_in_its_destructors) {
  const Peer child = Peer::fork_running([](const Peer&) {
    // Made before the runtime starts, and so destroyed after whatever the runtime does at exit.
    static struct Owner {
      int* word = nullptr;
      ~Owner() {
        const hipError_t result = hipFree(word);
        CHECK(result == hipSuccess || result == hipErrorDeinitialized);
      }
    } owner;
    owner.word = from_malloc(KiB, 0);
    hipStream_t stream = new_stream();
    for (int i = 0; i < 1000; ++i) add<<<1, 1, 0, stream>>>(owner.word, 1);
  });
  child.join();
}
