// Stream capture, and the graphs that it makes.
#include "support/harness.hh"
#include "support/sharing.hh"

#include <functional>
#include <thread>

constexpr hipStreamCaptureMode kGlobal = hipStreamCaptureModeGlobal, kLocal = hipStreamCaptureModeThreadLocal,
                               kRelaxed = hipStreamCaptureModeRelaxed;

static hipStreamCaptureStatus status_of(hipStream_t stream) {
  hipStreamCaptureStatus status;
  OK(hipStreamIsCapturing(stream, &status));
  return status;
}

template <class Work>
static hipGraph_t captured(hipStream_t stream, Work work, hipStreamCaptureMode mode = kGlobal) {
  OK(hipStreamBeginCapture(stream, mode));
  work();
  CHECK(status_of(stream) == hipStreamCaptureStatusActive);
  hipGraph_t graph;
  OK(hipStreamEndCapture(stream, &graph));
  CHECK(status_of(stream) == hipStreamCaptureStatusNone);
  return graph;
}

// Checks that `call` fails with `error` and spoils the capture, and that the stream is usable afterwards.
template <class Call>
static void check_invalidates(hipStream_t stream, hipError_t error, Call call,
                              hipStreamCaptureMode mode = kGlobal) {
  OK(hipStreamBeginCapture(stream, mode));
  FAILS(error, call());
  CHECK(status_of(stream) == hipStreamCaptureStatusInvalidated);
  FAILS(hipErrorStreamCaptureInvalidated, hipLaunchHostFunc(stream, [](void*) { CHECK(false); }, nullptr));
  hipGraph_t graph = wild<hipGraph_t>();
  FAILS(hipErrorStreamCaptureInvalidated, hipStreamEndCapture(stream, &graph));
  CHECK(graph == nullptr);
  OK(hipStreamSynchronize(stream));
}

// Consumes the graph.
static hipGraphExec_t executable(hipGraph_t graph) {
  hipGraphExec_t result;
  OK(hipGraphInstantiate(&result, graph, nullptr, nullptr, 0));
  OK(hipGraphDestroy(graph));
  return result;
}

static void replay(hipGraphExec_t graph, hipStream_t stream, int times = 1) {
  for (int i = 0; i < times; ++i) OK(hipGraphLaunch(graph, stream));
  OK(hipStreamSynchronize(stream));
}

static size_t node_count(hipGraph_t graph) {
  size_t count = 99;
  OK(hipGraphGetNodes(graph, nullptr, &count));
  return count;
}

CASE(begin_and_end_check_their_arguments) {
  hipStream_t stream = new_stream();
  hipGraph_t graph;
  FAILS(hipErrorStreamCaptureUnsupported, hipStreamBeginCapture(nullptr, kGlobal));
  FAILS(kInvalid, hipStreamBeginCapture(stream, hipStreamCaptureMode(3)));
  FAILS(kInvalid, hipStreamIsCapturing(stream, nullptr));
  FAILS(hipErrorIllegalState, hipStreamEndCapture(stream, &graph));
  captured(stream, [&] { FAILS(hipErrorIllegalState, hipStreamBeginCapture(stream, kGlobal)); });
}

CASE(an_empty_graph_instantiates_and_launches) {
  hipStream_t stream = new_stream();
  hipGraph_t graph = captured(stream, [] {});
  CHECK(node_count(graph) == 0);
  replay(executable(graph), stream);
}

CASE(captured_work_runs_at_each_launch_and_not_before) {
  hipStream_t stream = new_stream();
  for (auto mode : {kGlobal, kLocal, kRelaxed}) {
    int *total = from_malloc(KiB, 0), *scratch = from_malloc(KiB, 0), *seen;
    OK(hipHostMalloc(&seen, 2 * sizeof(int)));
    seen[0] = seen[1] = 0;
    const auto work = [&] {
      OK(hipMemsetAsync(scratch, 3, KiB, stream));
      // Each launch keeps the arguments that it had when it was captured.
      for (int amount = 1; amount <= 4; ++amount) add<<<1, 1, 0, stream>>>(total, amount);
      OK(hipMemcpyAsync(seen, total, sizeof(int), hipMemcpyDeviceToHost, stream));
      OK(hipLaunchHostFunc(
          stream, [](void* at) { static_cast<int*>(at)[1] += *static_cast<int*>(at); }, seen));
    };
    hipGraph_t graph = captured(stream, work, mode);
    OK(hipDeviceSynchronize());
    CHECK(node_count(graph) == 7 && first_word(total) == 0 && first_word(scratch) == 0 && seen[1] == 0);
    replay(executable(graph), stream, 3);
    CHECK(first_word(total) == 30 && seen[1] == 10 + 20 + 30 && all_bytes_are(scratch, KiB, 3));
  }
}

CASE(an_executable_graph_may_be_destroyed_in_flight) {
  hipStream_t stream = new_stream();
  int* word = from_malloc(KiB, 0);
  hipGraphExec_t graph = executable(captured(stream, [&] { add<<<1, 1, 0, stream>>>(word, 7); }));
  replay(graph, stream);
  Gate gate;
  gate.block(stream);
  OK(hipGraphLaunch(graph, stream));
  OK(hipGraphExecDestroy(graph));
  CHECK(first_word(word) == 7);
  gate.open();
  OK(hipStreamSynchronize(stream));
  CHECK(first_word(word) == 14);
}

CASE(null_stale_wild_and_wrong_kind_graphs_are_refused) {
  hipStream_t stream = new_stream();
  hipGraph_t stale_graph = captured(stream, [] {});
  hipGraphExec_t stale = executable(stale_graph), live = executable(captured(stream, [] {})), out;
  OK(hipGraphExecDestroy(stale));
  hipGraph_t live_graph = captured(stream, [] {});
  for (auto bad : {hipGraph_t{}, stale_graph, wild<hipGraph_t>(), hipGraph_t(live)}) {
    FAILS(kInvalid, hipGraphInstantiate(&out, bad, nullptr, nullptr, 0));
    FAILS(kInvalid, hipGraphDestroy(bad));
  }
  for (auto bad : {hipGraphExec_t{}, stale, wild<hipGraphExec_t>(), hipGraphExec_t(live_graph)}) {
    FAILS(kInvalid, hipGraphLaunch(bad, stream));
    FAILS(kInvalid, hipGraphExecDestroy(bad));
  }
  FAILS(kInvalid, hipGraphInstantiate(nullptr, live_graph, nullptr, nullptr, 0));
  replay(live, stream);
}

CASE(events_fork_a_capture_into_other_streams_which_must_rejoin) {
  hipStream_t origin = new_stream(), branch = new_stream();
  hipEvent_t event = new_event();
  int* word = from_malloc(KiB, 0);
  const auto link = [&](hipStream_t from, hipStream_t to) {
    OK(hipEventRecord(event, from));
    OK(hipStreamWaitEvent(to, event, 0));
  };
  hipGraph_t graph = captured(origin, [&] {
    stamp<<<1, 1, 0, origin>>>(word, 100);
    link(origin, branch);
    CHECK(status_of(branch) == hipStreamCaptureStatusActive);
    add<<<1, 1, 0, branch>>>(word, 20);
    link(branch, origin);
    add<<<1, 1, 0, origin>>>(word, 3);
  });
  CHECK(status_of(branch) == hipStreamCaptureStatusNone);
  replay(executable(graph), origin, 2);
  CHECK(first_word(word) == 123);

  OK(hipStreamBeginCapture(origin, kGlobal));
  link(origin, branch);
  add<<<1, 1, 0, branch>>>(word, 20);
  FAILS(hipErrorStreamCaptureUnjoined, hipStreamEndCapture(origin, &graph));
}

CASE(allocation_and_free_become_nodes) {
  hipStream_t stream = new_stream();
  int* result = from_malloc(KiB, 0);
  hipGraph_t graph = captured(stream, [&] {
    int* scratch;
    OK(hipMallocAsync(&scratch, MiB, stream));
    stamp<<<1, 1, 0, stream>>>(scratch, 7);
    OK(hipMemcpyAsync(result, scratch, sizeof(int), hipMemcpyDeviceToDevice, stream));
    OK(hipFreeAsync(scratch, stream));
  });
  CHECK(node_count(graph) == 4);
  hipGraphExec_t runnable = executable(graph);
  for (int round = 0; round < 3; ++round) {
    int* bystander;
    OK(hipMallocAsync(&bystander, MiB, nullptr));
    stamped(bystander, 99);
    stamped(result, 0);
    replay(runnable, stream);
    CHECK(first_word(result) == 7 && first_word(bystander) == 99);
  }
}

CASE(free_and_pool_calls_spoil_a_capture_unless_it_is_relaxed) {
  hipStream_t stream = new_stream();
  hipMemPool_t pool = new_pool(), other;
  void *word = from_malloc(KiB, 7), *pooled = from_pool(pool, KiB, 0), *at;
  const auto properties = pool_properties();
  hipMemAccessDesc access{on_device(0), hipMemAccessFlagsProtReadWrite};
  Token token = exported(pooled);
  uint64_t value = 0;
  int descriptor = descriptor_of(pool);
  const std::function<hipError_t()> calls[] = {
      [&] { return hipFree(word); },
      [&] { return hipMemPoolCreate(&other, &properties); },
      [&] { return hipMemPoolTrimTo(pool, 0); },
      [&] { return hipMemPoolSetAttribute(pool, hipMemPoolAttrReleaseThreshold, &value); },
      [&] { return hipMemPoolGetAttribute(pool, hipMemPoolAttrReleaseThreshold, &value); },
      [&] { return hipMemPoolSetAccess(pool, &access, 1); },
      [&] { return hipMemPoolGetAccess(&access.flags, pool, &access.location); },
      [&] { return hipMemPoolExportToShareableHandle(&descriptor, pool, kDescriptor, 0); },
      [&] { return hipMemPoolImportFromShareableHandle(&other, as_handle(descriptor), kDescriptor, 0); },
      [&] { return hipMemPoolExportPointer(&token, pooled); },
      [&] { return hipMemPoolImportPointer(&at, pool, &token); },
      [&] { return hipMemPoolDestroy(pool); },
  };
  for (const auto& call : calls) {
    for (auto mode : {kGlobal, kLocal})
      check_invalidates(stream, hipErrorStreamCaptureUnsupported, call, mode);
    captured(stream, [&] { OK(call()); }, kRelaxed);
  }
}

CASE(only_a_global_capture_restricts_other_threads) {
  hipStream_t stream = new_stream();
  hipMemPool_t pool = new_pool();
  const auto trim_elsewhere = [&](hipStreamCaptureMode thread_mode) {
    hipError_t result;
    std::thread([&] {
      OK(hipThreadExchangeStreamCaptureMode(&thread_mode));
      CHECK(thread_mode == kGlobal);
      result = hipMemPoolTrimTo(pool, 0);
    }).join();
    return result;
  };
  check_invalidates(stream, hipErrorStreamCaptureUnsupported, [&] { return trim_elsewhere(kGlobal); });
  captured(stream, [&] { OK(trim_elsewhere(kRelaxed)); }, kGlobal);
  captured(stream, [&] { OK(trim_elsewhere(kGlobal)); }, kLocal);
}

CASE(another_thread_may_end_only_a_relaxed_capture) {
  hipStream_t relaxed = new_stream(), local = new_stream();
  OK(hipStreamBeginCapture(relaxed, kRelaxed));
  OK(hipStreamBeginCapture(local, kLocal));
  std::thread([&] {
    hipGraph_t graph;
    OK(hipStreamEndCapture(relaxed, &graph));
    FAILS(hipErrorStreamCaptureWrongThread, hipStreamEndCapture(local, &graph));
  }).join();
}

CASE(synchronous_copies_and_fills_spoil_a_capture_and_do_not_run) {
  hipStream_t stream = new_stream(hipStreamDefault);
  int *word = from_malloc(KiB, 7), zero = 0;
  check_invalidates(stream, hipErrorStreamCaptureImplicit, [&] { return hipMemset(word, 0, KiB); });
  check_invalidates(stream, hipErrorStreamCaptureImplicit,
                    [&] { return hipMemcpy(word, &zero, sizeof zero, hipMemcpyHostToDevice); });
  CHECK(first_word(word) == 7);
}

CASE(waiting_for_a_capturing_stream_spoils_its_capture) {
  hipStream_t stream = new_stream();
  check_invalidates(stream, hipErrorStreamCaptureUnsupported, [&] { return hipStreamSynchronize(stream); });
  check_invalidates(stream, hipErrorStreamCaptureUnsupported, [&] { return hipStreamQuery(stream); });
  check_invalidates(stream, hipErrorStreamCaptureUnsupported, hipDeviceSynchronize);
}

CASE(virtual_memory_calls_run_at_once_and_leave_a_capture_valid) {
  hipStream_t stream = new_stream();
  char* at = nullptr;
  hipGraph_t graph = captured(stream, [&] {
    Memory memory = new_memory(), again;
    close(descriptor_of(memory));
    char* spare = mapped(memory);
    at = mapped(memory);
    OK(hipMemRetainAllocationHandle(&again, at));
    OK(hipMemUnmap(spare, kGranule));
    OK(hipMemAddressFree(spare, kGranule));
    OK(hipMemRelease(again));
    OK(hipMemsetAsync(at, 5, kGranule, stream));
  });
  CHECK(node_count(graph) == 1);
  replay(executable(graph), stream);
  CHECK(all_bytes_are(at, kGranule, 5));
}
