// Stream capture, and the graphs that it makes.
#include "support/harness.hh"
#include "support/graphs.hh"

#include <functional>
#include <thread>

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
  for (auto mode : {kGlobal, kRelaxed})
    check_invalidates(stream, hipErrorStreamCaptureUnsupported, hipDeviceSynchronize, mode);
}

CASE(waiting_for_another_stream_spoils_a_capture_unless_it_is_relaxed) {
  hipStream_t stream = new_stream(), other = new_stream();
  for (auto wait : {hipStreamSynchronize, hipStreamQuery}) {
    for (auto mode : {kGlobal, kLocal})
      check_invalidates(stream, hipErrorStreamCaptureUnsupported, [&] { return wait(other); }, mode);
    captured(stream, [&] { OK(wait(other)); }, kRelaxed);
  }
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

CASE(captured_nodes_describe_their_work) {
  hipStream_t stream = new_stream();
  int *word = from_malloc(KiB, 0), seen = 0;
  const hipHostFn_t nothing = [](void*) {};
  const Nodes nodes = listed(hipGraphGetNodes, captured(stream, [&] {
    add<<<2, 3, 0, stream>>>(word, 7);
    OK(hipMemsetAsync(word, 5, 8, stream));
    OK(hipMemcpyAsync(&seen, word, sizeof seen, hipMemcpyDefault, stream));
    OK(hipLaunchHostFunc(stream, nothing, &seen));
  }));
  hipKernelNodeParams kernel;
  OK(hipGraphKernelNodeGetParams(nodes[0], &kernel));
  CHECK(kernel.func == reinterpret_cast<void*>(add) && kernel.gridDim.x == 2 && kernel.blockDim.x == 3);
  CHECK(*static_cast<int*>(kernel.kernelParams[1]) == 7);
  hipMemsetParams fill;
  OK(hipGraphMemsetNodeGetParams(nodes[1], &fill));
  CHECK(fill.dst == word && fill.value == 5 && fill.width == 8 && fill.height == 1);
  hipMemcpy3DParms copy;
  OK(hipGraphMemcpyNodeGetParams(nodes[2], &copy));
  CHECK(copy.dstPtr.ptr == &seen && copy.extent.width == 4 && copy.kind == hipMemcpyDeviceToHost);
  OK(hipGraphMemcpyNodeSetParams(nodes[2], &copy));
  hipHostNodeParams host;
  OK(hipGraphHostNodeGetParams(nodes[3], &host));
  CHECK(host.fn == nothing && host.userData == &seen);
}

CASE(a_program_adds_its_own_nodes_to_a_capture) {
  hipStream_t stream = new_stream();
  int* word = from_malloc(KiB, 0);
  hipGraph_t inside = nullptr;
  hipGraph_t graph = captured(stream, [&] {
    append<<<1, 1, 0, stream>>>(word, 1);
    hipStreamCaptureStatus status;
    const Node* tails;
    size_t count;
    OK(hipStreamGetCaptureInfo_v2(stream, &status, nullptr, &inside, &tails, &count));
    CHECK(count == 1);
    Node own = kernel_node(inside, {tails[0]}, Launch(append, word, 2));
    Node foreign = added(hipGraphAddEmptyNode, new_graph(), {});
    FAILS(kInvalid, hipStreamUpdateCaptureDependencies(stream, &foreign, 1, 0));
    FAILS(hipErrorIllegalState, hipGraphDestroy(inside));
    OK(hipStreamUpdateCaptureDependencies(stream, &own, 1, hipStreamSetCaptureDependencies));
    append<<<1, 1, 0, stream>>>(word, 3);
    CHECK(listed(hipGraphNodeGetDependentNodes, own).size() == 1);
  });
  CHECK(graph == inside);
  replay(executable(graph), stream);
  CHECK(first_word(word) == 123);
  FAILS(hipErrorIllegalState, hipStreamUpdateCaptureDependencies(stream, nullptr, 0, 0));
}

CASE(a_capture_can_extend_a_graph_which_outlives_its_failure) {
  hipStream_t stream = new_stream();
  int* word = from_malloc(KiB, 0);
  hipGraph_t graph = new_graph(), out;
  Node first = kernel_node(graph, {}, Launch(append, word, 1));
  OK(hipStreamBeginCaptureToGraph(stream, graph, &first, nullptr, 1, kGlobal));
  append<<<1, 1, 0, stream>>>(word, 2);
  OK(hipStreamEndCapture(stream, nullptr));
  OK(hipStreamBeginCaptureToGraph(stream, graph, nullptr, nullptr, 0, kGlobal));
  FAILS(hipErrorStreamCaptureUnsupported, hipStreamSynchronize(stream));
  FAILS(hipErrorStreamCaptureInvalidated, hipStreamEndCapture(stream, &out));
  CHECK(listed(hipGraphGetRootNodes, graph) == Nodes{first});
  replay(executable(graph), stream);
  CHECK(first_word(word) == 12);
}

CASE(a_graph_launched_into_a_capture_becomes_a_child) {
  hipStream_t stream = new_stream();
  int* word = from_malloc(KiB, 0);
  hipGraphExec_t inner = executable(captured(stream, [&] { append<<<1, 1, 0, stream>>>(word, 2); }));
  hipGraph_t outer = captured(stream, [&] {
    append<<<1, 1, 0, stream>>>(word, 1);
    OK(hipGraphLaunch(inner, stream));
    append<<<1, 1, 0, stream>>>(word, 3);
  });
  OK(hipGraphExecDestroy(inner));
  CHECK(type_of(listed(hipGraphGetNodes, outer)[1]) == hipGraphNodeTypeGraph && first_word(word) == 0);
  replay(executable(outer), stream, 2);
  CHECK(first_word(word) == 123123);
}

CASE(the_per_thread_forms_capture_the_threads_own_stream) {
  int* word = from_malloc(KiB, 0);
  hipStreamCaptureStatus status;
  unsigned long long id = 0, again = 1;
  hipGraph_t graph;
  OK(hipStreamBeginCapture_spt(nullptr, kGlobal));
  add<<<1, 1, 0, hipStreamPerThread>>>(word, 7);
  OK(hipStreamGetCaptureInfo_spt(nullptr, &status, &id));
  OK(hipStreamGetCaptureInfo_v2_spt(nullptr, &status, &again));
  OK(hipStreamIsCapturing_spt(nullptr, &status));
  CHECK(status == hipStreamCaptureStatusActive && id == again);
  OK(hipStreamEndCapture_spt(nullptr, &graph));
  OK(hipGraphLaunch_spt(executable(graph), nullptr));
  CHECK(first_word(word) == 7);
}

CASE(external_events_become_nodes) {
  hipStream_t stream = new_stream(), other = new_stream();
  hipEvent_t in = new_event(), out = new_event();
  OK(hipEventRecord(in, other));
  check_invalidates(stream, hipErrorStreamCaptureIsolation,
                    [&] { return hipStreamWaitEvent(stream, in, 0); });
  hipGraphExec_t graph = executable(captured(stream, [&] {
    OK(hipStreamWaitEvent(stream, in, hipEventWaitExternal));
    OK(hipEventRecordWithFlags(out, stream, hipEventRecordExternal));
  }));
  Gate gate;
  gate.block(other);
  OK(hipEventRecord(in, other));
  OK(hipGraphLaunch(graph, stream));
  linger();
  FAILS(hipErrorNotReady, hipEventQuery(out));
  gate.open();
  OK(hipEventSynchronize(out));
}

// Two processes take turns at one word, each with a graph that waits for the other's event.
CASE(captured_interprocess_events_order_launches_across_processes) {
  constexpr int kRounds = 3;
  const auto take_turns = [](const Peer& peer, int* word, int digit, auto before, auto after) {
    hipEvent_t own = new_event(hipEventInterprocess | hipEventDisableTiming), other;
    hipIpcEventHandle_t handle;
    OK(hipIpcGetEventHandle(&handle, own));
    peer.put(handle);
    OK(hipIpcOpenEventHandle(&other, peer.get<hipIpcEventHandle_t>()));
    hipStream_t stream = new_stream();
    hipGraphExec_t graph = executable(captured(stream, [&] {
      OK(hipStreamWaitEvent(stream, other, 0));
      OK(hipLaunchHostFunc(stream, [](void*) { linger(); }, nullptr));
      append<<<1, 1, 0, stream>>>(word, digit);
      OK(hipEventRecord(own, stream));
    }));
    for (int round = 0; round < kRounds; ++round) {
      before();
      OK(hipGraphLaunch(graph, stream));
      after();
    }
    OK(hipStreamSynchronize(stream));
  };
  const Peer child = Peer::fork_running([&](const Peer& parent) {
    int* word = static_cast<int*>(opened(parent.get<hipIpcMemHandle_t>()));
    take_turns(parent, word, 2, [&] { parent.await(); }, [&] { parent.nudge(); });
  });
  int* word = from_malloc(KiB, 0);
  child.put(ipc_handle(word));
  take_turns(child, word, 1, [] {}, [&] { child.nudge(), child.await(); });
  child.join();
  CHECK(first_word(word) == 121212);
}

CASE(a_capture_goes_on_after_its_last_node_is_destroyed) {
  hipStream_t stream = new_stream();
  int* word = from_malloc(KiB, 0);
  hipGraph_t graph = captured(stream, [&] {
    append<<<1, 1, 0, stream>>>(word, 1);
    hipStreamCaptureStatus status;
    const Node* last;
    size_t count;
    OK(hipStreamGetCaptureInfo_v2(stream, &status, nullptr, nullptr, &last, &count));
    CHECK(count == 1);
    OK(hipGraphDestroyNode(last[0]));
    OK(hipStreamGetCaptureInfo_v2(stream, &status, nullptr, nullptr, &last, &count));
    CHECK(count == 0);
    append<<<1, 1, 0, stream>>>(word, 2);
    append<<<1, 1, 0, stream>>>(word, 3);
  });
  replay(executable(graph), stream);
  CHECK(first_word(word) == 23);
}
