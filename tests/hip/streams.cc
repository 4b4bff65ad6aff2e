// Streams, events and host functions within one process.
#include "support/harness.hh"
#include "support/sharing.hh"

#include <thread>

// Checks whether work on `second` waits for earlier work on `first`. `link` runs between the two.
template <class Link> static void check_order(bool waits, hipStream_t first, hipStream_t second, Link link) {
  int* word = from_malloc(KiB, 0);
  Gate gate;
  gate.block(first);
  stamp<<<1, 1, 0, first>>>(word, 1);
  link();
  stamp<<<1, 1, 0, second>>>(word, 2);
  if (waits) {
    linger();
    FAILS(hipErrorNotReady, hipStreamQuery(second));
  } else {
    OK(hipStreamSynchronize(second));
  }
  gate.open();
  OK(hipDeviceSynchronize());
  CHECK(first_word(word) == (waits ? 2 : 1));
}

static void check_order(bool waits, hipStream_t first, hipStream_t second) {
  check_order(waits, first, second, [] {});
}

// Queues slow work that ends by setting `done`.
static void queue_slow_work(hipStream_t stream, std::atomic<bool>& done) {
  const auto work = [](void* flag) {
    linger();
    *static_cast<std::atomic<bool>*>(flag) = true;
  };
  done = false;
  OK(hipLaunchHostFunc(stream, work, &done));
}

CASE(creation_checks_its_arguments_and_flags_come_back) {
  hipStream_t stream;
  hipEvent_t event;
  FAILS(kInvalid, hipStreamCreate(nullptr));
  FAILS(kInvalid, hipStreamCreateWithFlags(&stream, 0xff));
  FAILS(kInvalid, hipEventCreate(nullptr));
  FAILS(kInvalid, hipEventCreateWithFlags(&event, 0x100));
  for (unsigned flags : {hipStreamDefault, hipStreamNonBlocking}) {
    unsigned got = 9;
    OK(hipStreamGetFlags(new_stream(flags), &got));
    CHECK(got == flags);
  }
  unsigned flags;
  FAILS(kInvalid, hipStreamGetFlags(nullptr, &flags));
  FAILS(kInvalid, hipStreamGetFlags(new_stream(), nullptr));
  FAILS(kInvalid, hipLaunchHostFunc(nullptr, nullptr, nullptr));
}

CASE(priorities_are_clamped_to_the_devices_range) {
  int least, greatest, got;
  OK(hipDeviceGetStreamPriorityRange(&least, &greatest));
  CHECK(greatest <= least);
  for (int wanted : {greatest - 5, greatest, least, least + 5}) {
    hipStream_t stream;
    OK(hipStreamCreateWithPriority(&stream, hipStreamDefault, wanted));
    OK(hipStreamGetPriority(stream, &got));
    CHECK(got == std::clamp(wanted, greatest, least));
  }
}

CASE(stale_wild_and_wrong_kind_streams_are_refused) {
  hipStream_t stale = new_stream();
  OK(hipStreamDestroy(stale));
  hipStream_t live = new_stream();
  hipEvent_t event = new_event();
  int* word = from_malloc(KiB, 7);
  for (auto bad : {stale, wild<hipStream_t>(), hipStream_t(event), hipStream_t(new_pool())}) {
    void* at;
    REFUSED(hipStreamQuery(bad));
    REFUSED(hipStreamSynchronize(bad));
    FAILS(hipErrorInvalidHandle, hipStreamWaitEvent(bad, event, 0));
    REFUSED(hipEventRecord(event, bad));
    REFUSED(hipMemsetAsync(word, 0, 4, bad));
    REFUSED(hipMemcpyAsync(word, word + 1, 4, hipMemcpyDeviceToDevice, bad));
    REFUSED(hipMallocAsync(&at, KiB, bad));
    REFUSED(hipLaunchHostFunc(bad, [](void*) { CHECK(false); }, nullptr));
    REFUSED(hipStreamBeginCapture(bad, hipStreamCaptureModeGlobal));
    REFUSED(hipStreamDestroy(bad));
    hipGetLastError();
    stamp<<<1, 1, 0, bad>>>(word, 0);
    REFUSED(hipGetLastError());
  }
  for (hipStream_t built_in : {hipStream_t{}, hipStreamLegacy, hipStreamPerThread})
    REFUSED(hipStreamDestroy(built_in));
  OK(hipStreamDestroy(live));
  OK(hipDeviceSynchronize());
  CHECK(first_word(word) == 7);
}

CASE(null_stale_wild_and_wrong_kind_events_are_refused) {
  hipEvent_t stale = new_event();
  OK(hipEventDestroy(stale));
  hipEvent_t live = new_event();
  OK(hipEventRecord(live));
  for (auto bad : {hipEvent_t{}, stale, wild<hipEvent_t>(), hipEvent_t(new_stream())}) {
    float milliseconds;
    REFUSED(hipEventRecord(bad));
    REFUSED(hipEventQuery(bad));
    REFUSED(hipEventSynchronize(bad));
    REFUSED(hipStreamWaitEvent(nullptr, bad, 0));
    REFUSED(hipEventElapsedTime(&milliseconds, live, bad));
    FAILS(bad ? hipErrorContextIsDestroyed : hipErrorInvalidHandle, hipEventDestroy(bad));
  }
  OK(hipEventDestroy(live));
}

CASE(a_stream_runs_its_work_in_order_and_later) {
  hipStream_t stream = new_stream();
  check_order(true, stream, stream);
  check_order(true, nullptr, hipStreamLegacy);
}

CASE(the_null_stream_and_blocking_streams_wait_for_each_other) {
  hipStream_t blocking = new_stream(hipStreamDefault);
  check_order(true, nullptr, blocking);
  check_order(true, blocking, nullptr);
  check_order(true, hipStreamPerThread, nullptr);
}

CASE(other_streams_are_independent) {
  hipStream_t apart = new_stream(), one = new_stream(hipStreamDefault), two = new_stream(hipStreamDefault);
  check_order(false, nullptr, apart);
  check_order(false, apart, nullptr);
  check_order(false, one, two);
  check_order(false, hipStreamPerThread, one);
}

CASE(an_event_orders_two_streams_even_if_it_is_recorded_again_or_destroyed) {
  hipStream_t first = new_stream(), second = new_stream(), idle = new_stream();
  hipEvent_t event = new_event();
  check_order(false, first, second, [&] { OK(hipStreamWaitEvent(second, event, 0)); });
  check_order(true, first, second, [&] {
    OK(hipEventRecord(event, first));
    OK(hipStreamWaitEvent(second, event, 0));
    OK(hipEventRecord(event, idle));
    OK(hipEventSynchronize(event));
    OK(hipEventDestroy(event));
  });
}

CASE(an_event_is_not_ready_until_the_work_before_it_ends) {
  hipStream_t stream = new_stream();
  hipEvent_t start = new_event(), stop = new_event(), untimed = new_event(hipEventDisableTiming);
  float milliseconds = -1;
  OK(hipEventQuery(stop));
  FAILS(hipErrorInvalidHandle, hipEventElapsedTime(&milliseconds, start, stop));
  Gate gate;
  OK(hipEventRecord(start, stream));
  OK(hipEventSynchronize(start));
  gate.block(stream);
  OK(hipEventRecord(untimed, stream));
  OK(hipEventRecord(stop, stream));
  linger();
  FAILS(hipErrorNotReady, hipEventQuery(stop));
  FAILS(hipErrorNotReady, hipEventElapsedTime(&milliseconds, start, stop));
  gate.open();
  OK(hipEventSynchronize(stop));
  OK(hipEventQuery(untimed));
  OK(hipEventElapsedTime(&milliseconds, start, stop));
  CHECK(milliseconds > 0);
  FAILS(hipErrorInvalidHandle, hipEventElapsedTime(&milliseconds, start, untimed));
  FAILS(kInvalid, hipEventElapsedTime(nullptr, start, stop));
}

CASE(calls_that_synchronise_wait_for_earlier_work) {
  hipStream_t blocking = new_stream(hipStreamDefault), apart = new_stream();
  int *word = from_malloc(KiB, 0), *pooled = from_pool(new_pool(), KiB, 0);
  std::atomic<bool> done;
  queue_slow_work(blocking, done);
  first_word(word);
  CHECK(done);
  queue_slow_work(blocking, done);
  OK(hipStreamSynchronize(nullptr));
  CHECK(done);
  for (int* to_free : {(int*)nullptr, word, pooled}) {
    queue_slow_work(apart, done);
    OK(to_free ? hipFree(to_free) : hipDeviceSynchronize());
    CHECK(done);
  }
}

CASE(a_destroyed_stream_finishes_its_work) {
  hipStream_t stream = new_stream();
  int* word = from_malloc(KiB, 0);
  std::atomic<bool> done;
  queue_slow_work(stream, done);
  stamp<<<1, 1, 0, stream>>>(word, 7);
  OK(hipStreamDestroy(stream));
  OK(hipDeviceSynchronize());
  CHECK(done && first_word(word) == 7);
}

CASE(host_functions_and_callbacks_run_between_kernels) {
  hipStream_t stream = new_stream();
  int* word;
  OK(hipHostMalloc(&word, sizeof(int)));
  const auto twice = [](void* at) { *static_cast<int*>(at) *= 2; };
  const auto thrice = [](hipStream_t, hipError_t status, void* at) {
    *static_cast<int*>(at) *= status == hipSuccess ? 3 : 0;
  };
  stamp<<<1, 1, 0, stream>>>(word, 1);
  OK(hipLaunchHostFunc(stream, twice, word));
  add<<<1, 1, 0, stream>>>(word, 5);
  OK(hipStreamAddCallback(stream, thrice, word, 0));
  add<<<1, 1, 0, stream>>>(word, 1);
  OK(hipStreamSynchronize(stream));
  CHECK(*word == 22);
}

CASE(each_thread_has_a_stream_of_its_own) {
  int* word = from_malloc(KiB, 0);
  Gate gate;
  std::thread([&] { OK(hipStreamSynchronize(hipStreamPerThread)); }).join();
  gate.block(hipStreamPerThread);
  std::thread([&] {
    stamp<<<1, 1, 0, hipStreamPerThread>>>(word, 7);
    OK(hipStreamSynchronize(hipStreamPerThread));
  }).join();
  gate.open();
  CHECK(first_word(word) == 7);
}

CASE(threads_can_feed_one_stream) {
  hipStream_t stream = new_stream();
  int* total = from_malloc(KiB, 0);
  std::vector<std::thread> threads(4);
  for (std::thread& thread : threads) {
    thread = std::thread([=] {
      for (int i = 1; i <= 2000; ++i) {
        add<<<1, 1, 0, stream>>>(total, 1);
        if (i % 100 == 0) OK(hipStreamSynchronize(stream));
      }
    });
  }
  for (std::thread& thread : threads) thread.join();
  CHECK(first_word(total) == 8000);
}

CASE(streams_that_come_and_go_leave_no_threads_behind) {
  int* total = from_malloc(KiB, 0);
  const size_t before = entries_in("/proc/self/task");
  for (int i = 0; i < 500; ++i) {
    hipStream_t stream = new_stream();
    add<<<1, 1, 0, stream>>>(total, 1);
    OK(hipStreamSynchronize(stream));
    OK(hipStreamDestroy(stream));
  }
  CHECK(first_word(total) == 500);
  CHECK(eventually([&] { return entries_in("/proc/self/task") < before + 50; }));
}

CASE(a_streams_id_and_hints_are_its_own) {
  const auto id_of = [](hipStream_t stream) {
    unsigned long long id;
    OK(hipStreamGetId(stream, &id));
    return id;
  };
  std::vector<uint32_t> all(32), some(32), seen(32);
  OK(hipExtStreamGetCUMask(nullptr, all.size(), all.data()));
  some[0] = 1;
  hipStream_t stream;
  OK(hipExtStreamCreateWithCUMask(&stream, some.size(), some.data()));
  hipStreamAttrValue value;
  value.syncPolicy = hipSyncPolicyYield;
  OK(hipStreamSetAttribute(stream, hipStreamAttributeSynchronizationPolicy, &value));
  const unsigned long long first = id_of(stream);
  for (bool hinted : {true, false}) {
    OK(hipExtStreamGetCUMask(stream, seen.size(), seen.data()));
    OK(hipStreamGetAttribute(stream, hipStreamAttributeSynchronizationPolicy, &value));
    CHECK(seen == (hinted ? some : all));
    CHECK(value.syncPolicy == (hinted ? hipSyncPolicyYield : hipSyncPolicyAuto));
    CHECK((id_of(stream) == first) == hinted && id_of(stream) != id_of(nullptr));
    OK(hipStreamDestroy(stream));
    stream = new_stream();
  }
  FAILS(kInvalid, hipExtStreamGetCUMask(stream, 0, seen.data()));
  CHECK(hipGetStreamDeviceId(stream) == 0 && hipGetStreamDeviceId(wild<hipStream_t>()) == -1);
}

// A wait that `blocks` does not end and `passes` does.
struct Wait {
  unsigned comparison;
  uint64_t value, mask, blocks, passes;
};

template <class Word> static void check_waits(Word* word) {
  constexpr uint64_t kAll = Word(-1), kTop = kAll / 2 + 1;
  const Wait waits[] = {
      {hipStreamWaitValueGte, 5, kAll, 4, 6},
      {hipStreamWaitValueGte, 1, kAll, 0, kAll},
      {hipStreamWaitValueGte, kTop + 1, kAll, 0, kTop + 1},
      {hipStreamWaitValueGte, 5, 0xf, 0x14, 0x15},
      {hipStreamWaitValueEq, kTop, kAll, kTop + 1, kTop},
      {hipStreamWaitValueEq, 0x20, 0xf0, 0x30, kTop + 0x2f},
      {hipStreamWaitValueAnd, 0x110, 0xff, 0x100, 0x10},
      {hipStreamWaitValueNor, 0x0f, 0xff, 0xf0, 0xe0},
  };
  const auto write = [&](hipStream_t stream, uint64_t value) {
    OK(sizeof(Word) == 8 ? hipStreamWriteValue64(stream, word, value, 0)
                         : hipStreamWriteValue32(stream, word, value, 0));
  };
  hipStream_t waiter = new_stream(), writer = new_stream();
  for (const Wait& wait : waits) {
    write(writer, wait.blocks);
    OK(hipStreamSynchronize(writer));
    OK(sizeof(Word) == 8 ? hipStreamWaitValue64(waiter, word, wait.value, wait.comparison, wait.mask)
                         : hipStreamWaitValue32(waiter, word, wait.value, wait.comparison, wait.mask));
    usleep(5000);
    FAILS(hipErrorNotReady, hipStreamQuery(waiter));
    write(writer, wait.passes);
    OK(hipStreamSynchronize(waiter));
  }
}

CASE(a_stream_waits_for_a_value_with_each_comparison_in_each_kind_of_memory) {
  void *pinned, *managed;
  OK(hipHostMalloc(&pinned, KiB));
  OK(hipMallocManaged(&managed, KiB));
  for (void* at : {static_cast<void*>(from_malloc(KiB, 0)), pinned, managed}) {
    check_waits(static_cast<uint32_t*>(at) + 1);
    check_waits(static_cast<uint64_t*>(at) + 1);
  }
}

CASE(a_batch_runs_in_order_and_a_plain_store_ends_its_wait) {
  uint32_t* words;
  OK(hipHostMalloc(&words, KiB));
  std::fill_n(words, 4, 0);
  hipStreamBatchMemOpParams batch[3];
  std::memset(batch, 0xff, sizeof batch);
  for (int index : {0, 1, 2}) {
    batch[index].operation = index == 1 ? hipStreamMemOpWaitValue32 : hipStreamMemOpWriteValue32;
    batch[index].waitValue.address = words + index;
    batch[index].waitValue.value = 7;
    batch[index].waitValue.flags = 0;
  }
  hipStream_t stream = new_stream();
  OK(hipStreamBatchMemOp(stream, 3, batch, 0));
  CHECK(eventually([&] { return __atomic_load_n(words, __ATOMIC_ACQUIRE) == 7; }));
  linger();
  CHECK(words[2] == 0);
  __atomic_store_n(words + 1, 7, __ATOMIC_RELEASE);
  OK(hipStreamSynchronize(stream));
  CHECK(words[2] == 7 && words[3] == 0);

  batch[0].writeValue.value = 8;
  batch[2].writeValue.address = nullptr;
  FAILS(kInvalid, hipStreamBatchMemOp(stream, 3, batch, 0));
  OK(hipStreamSynchronize(stream));
  CHECK(words[0] == 7);
}

CASE(bad_words_are_refused) {
  uint64_t pageable = 0;
  char* at = reinterpret_cast<char*>(from_malloc(12, 0));
  char* read_only = mapped(new_memory(), kGranule, hipMemAccessFlagsProtRead);
  for (void* bad : std::initializer_list<void*>{nullptr, &pageable, at + 4, at + 8, read_only}) {
    FAILS(kInvalid, hipStreamWriteValue64(nullptr, bad, 1, 0));
  }
  FAILS(kInvalid, hipStreamWaitValue32(nullptr, at, 0, 4));
  hipStream_t stream = new_stream();
  OK(hipStreamBeginCapture(stream, hipStreamCaptureModeRelaxed));
  FAILS(hipErrorStreamCaptureUnsupported, hipStreamWriteValue32(stream, at, 1, 0));
}
