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
    REFUSED(hipStreamWaitEvent(bad, event, 0));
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
    REFUSED(hipEventDestroy(bad));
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
