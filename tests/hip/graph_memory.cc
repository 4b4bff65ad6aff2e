// Memory that graphs allocate and free.
#include "support/harness.hh"
#include "support/graphs.hh"

constexpr size_t kSize = 8 * MiB;

static uint64_t graph_bytes(hipGraphMemAttributeType attribute) {
  uint64_t bytes = ~0ull;
  OK(hipDeviceGetGraphMemAttribute(0, attribute, &bytes));
  return bytes;
}

static uint64_t used() { return graph_bytes(hipGraphMemAttrUsedMemCurrent); }
static uint64_t reserved() { return graph_bytes(hipGraphMemAttrReservedMemCurrent); }

struct Allocation {
  Node node;
  int* at;
};

static Allocation allocation_node(hipGraph_t graph, const Nodes& after = {}, size_t bytes = kSize) {
  hipMemAllocNodeParams parameters{};
  parameters.poolProps = pool_properties(hipMemHandleTypeNone);
  parameters.bytesize = bytes;
  Node node = added(hipGraphAddMemAllocNode, graph, after, &parameters);
  return {node, static_cast<int*>(parameters.dptr)};
}

// A graph that leaves `value` in memory that it allocates.
static hipGraph_t producer(int*& at, int value, size_t bytes = kSize) {
  hipGraph_t graph = new_graph();
  const Allocation memory = allocation_node(graph, {}, bytes);
  kernel_node(graph, {memory.node}, Launch(stamp, at = memory.at, value));
  return graph;
}

// A graph that passes `value` to `result` through memory that it allocates and frees, pausing at `gate`.
static hipGraphExec_t relay(int* result, int value, Gate* gate = nullptr, size_t bytes = kSize) {
  hipStream_t stream = new_stream();
  return executable(captured(stream, [&] {
    int* scratch;
    OK(hipMallocAsync(&scratch, bytes, stream));
    stamp<<<1, 1, 0, stream>>>(scratch, value);
    if (gate) gate->block(stream);
    OK(hipMemcpyAsync(result, scratch, sizeof(int), hipMemcpyDeviceToDevice, stream));
    OK(hipFreeAsync(scratch, stream));
  }));
}

CASE(an_allocation_lives_from_a_launch_until_any_kind_of_free) {
  hipStream_t stream = new_stream();
  int *at, word;
  hipGraph_t graph = producer(at, 7), freeing = new_graph();
  added(hipGraphAddMemFreeNode, freeing, {}, at);
  hipGraphExec_t make = executable(graph), unmake = executable(freeing);
  for (int way = 0; way < 3; ++way) {
    FAILS(kInvalid, hipMemcpy(&word, at, sizeof word, hipMemcpyDeviceToHost));
    FAILS(kInvalid, hipFree(at));
    FAILS(kInvalid, hipGraphLaunch(unmake, stream));
    replay(make, stream);
    FAILS(kInvalid, hipGraphLaunch(make, stream));
    CHECK(first_word(at) == 7 && used() == kSize);
    OK(way == 0 ? hipFree(at) : way == 1 ? hipFreeAsync(at, stream) : hipGraphLaunch(unmake, stream));
    CHECK(used() == 0);
  }
}

CASE(an_allocation_outlives_its_graph_and_a_trim_but_not_a_reset) {
  int* at;
  hipGraphExec_t exec = instance_of(producer(at, 7), hipGraphInstantiateFlagAutoFreeOnLaunch);
  replay(exec, nullptr, 3);
  OK(hipGraphExecDestroy(exec));
  OK(hipDeviceGraphMemTrim(0));
  CHECK(first_word(at) == 7 && used() == kSize && graph_bytes(hipGraphMemAttrUsedMemHigh) == kSize);
  OK(hipDeviceReset());
  CHECK(used() == 0 && reserved() == 0);
}

CASE(an_allocation_takes_the_place_only_of_one_that_is_freed_before_it) {
  hipGraph_t graph = new_graph();
  const Allocation first = allocation_node(graph);
  Node freed = added(hipGraphAddMemFreeNode, graph, {first.node}, first.at), out;
  FAILS(kInvalid, hipGraphAddMemFreeNode(&out, graph, &freed, 1, first.at));
  CHECK(allocation_node(graph, {first.node}).at != first.at);
  const Allocation later = allocation_node(graph, {added(hipGraphAddEmptyNode, graph, {freed})});
  CHECK(later.at == first.at && allocation_node(graph, {freed}).at != first.at);
  FAILS(hipErrorNotSupported, hipGraphRemoveDependencies(graph, &first.node, &freed, 1));
  replay(executable(graph), nullptr);
  CHECK(used() == 3 * kSize);
}

CASE(small_allocations_share_a_block) {
  hipGraph_t graph = new_graph();
  std::vector<int*> words;
  for (int i = 0; i < 100; ++i) {
    const Allocation memory = allocation_node(graph, {}, 1000);
    kernel_node(graph, {memory.node}, Launch(stamp, words.emplace_back(memory.at), i));
  }
  replay(executable(graph), nullptr);
  CHECK(reserved() == kGranule && used() == 100 * 1000);
  for (int i = 0; i < 100; ++i) {
    CHECK(first_word(words[i]) == i);
    OK(hipFree(words[i]));
  }
  CHECK(reserved() == 0);
}

CASE(a_graph_keeps_its_memory_from_its_second_launch_until_a_trim) {
  int* result = from_malloc(KiB, 0);
  hipGraphExec_t exec = relay(result, 7);
  CHECK(reserved() == 0);
  replay(exec, nullptr);
  CHECK(reserved() == 0 && graph_bytes(hipGraphMemAttrReservedMemHigh) == kSize);
  replay(exec, nullptr);
  CHECK(reserved() == kSize && used() == 0);
  OK(hipDeviceGraphMemTrim(0));
  uint64_t zero = 0;
  OK(hipDeviceSetGraphMemAttribute(0, hipGraphMemAttrReservedMemHigh, &zero));
  CHECK(graph_bytes(hipGraphMemAttrReservedMemHigh) == 0);
  stamped(result, 0);
  replay(exec, nullptr);
  CHECK(first_word(result) == 7);
  OK(hipGraphExecDestroy(exec));
  CHECK(reserved() == 0);
}

CASE(graphs_share_memory_on_one_stream_and_part_on_two) {
  hipStream_t one = new_stream(), other = new_stream();
  int* results = from_malloc(KiB, 0);
  Gate gate;
  hipGraphExec_t slow = relay(results, 1, &gate), quick = relay(results + 1, 2);
  OK(hipGraphUpload(slow, one));
  OK(hipGraphUpload(quick, one));
  replay(quick, one);
  CHECK(reserved() == kSize);
  OK(hipGraphLaunch(slow, one));
  linger();
  replay(quick, other);
  CHECK(reserved() == 2 * kSize);
  gate.open();
  OK(hipStreamSynchronize(one));
  CHECK(first_word(results) == 1 && first_word(results + 1) == 2);
}

CASE(launches_of_one_graph_on_two_streams_take_turns_at_its_memory) {
  hipStream_t one = new_stream(), other = new_stream();
  hipGraphExec_t exec = relay(from_malloc(KiB, 0), 1);
  Gate gate;
  gate.block(one);
  OK(hipGraphLaunch(exec, one));
  OK(hipGraphLaunch(exec, other));
  OK(hipGraphExecDestroy(exec));
  OK(hipDeviceGraphMemTrim(0));
  linger();
  FAILS(hipErrorNotReady, hipStreamQuery(other));
  CHECK(reserved() == kSize);
  gate.open();
  OK(hipDeviceSynchronize());
  CHECK(reserved() == 0);
}

CASE(kept_memory_yields_before_an_allocation_fails_and_the_reverse) {
  const size_t bytes = simulate_small_device();
  int* result = from_malloc(KiB, 0);
  hipGraphExec_t exec = relay(result, 7, nullptr, bytes);
  replay(exec, nullptr, 2);
  int* large = from_malloc(bytes, 0);
  FAILS(hipErrorOutOfMemory, hipGraphLaunch(exec, nullptr));
  OK(hipFree(large));
  stamped(result, 0);
  replay(exec, nullptr);
  CHECK(first_word(result) == 7);
}

CASE(a_copy_of_another_graphs_allocation_needs_that_launched_first) {
  int *at, *result = from_malloc(KiB, 0);
  hipGraphExec_t make = executable(producer(at, 7));
  hipGraph_t graph = new_graph();
  Node node;
  OK(hipGraphAddMemcpyNode1D(&node, graph, nullptr, 0, result, at, sizeof(int), hipMemcpyDefault));
  hipGraphExec_t read = executable(graph);
  FAILS(kInvalid, hipGraphLaunch(read, nullptr));
  OK(hipGraphLaunch(make, nullptr));
  replay(read, nullptr);
  CHECK(first_word(result) == 7);
}

CASE(during_its_capture_an_allocation_serves_only_captured_work_and_questions) {
  hipStream_t stream = new_stream(), other = new_stream();
  void* at;
  hipGraph_t graph = captured(stream, [&] {
    OK(hipMallocAsync(&at, KiB, stream));
    OK(hipMemset3DAsync(make_hipPitchedPtr(at, 64, 64, 4), 5, make_hipExtent(64, 4, 4), stream));
    FAILS(kInvalid, hipMemsetAsync(at, 0, KiB, other));
    hipPointerAttribute_t attributes;
    OK(hipPointerGetAttributes(&attributes, at));
    CHECK(attributes.type == hipMemoryTypeDevice);
  });
  replay(executable(graph), stream);
  CHECK(all_bytes_are(at, KiB, 5));
}

CASE(a_graphs_allocation_cannot_be_exported) {
  hipStream_t stream = new_stream();
  hipMemPool_t pool = new_pool();
  void* at;
  replay(executable(captured(stream, [&] { OK(hipMallocFromPoolAsync(&at, KiB, pool, stream)); })), stream);
  Token token;
  hipIpcMemHandle_t handle;
  FAILS(kInvalid, hipMemPoolExportPointer(&token, at));
  FAILS(kInvalid, hipIpcGetMemHandle(&handle, at));
  CHECK(message_has("cannot be shared"));
}

CASE(a_captured_free_of_pool_memory_happens_once_at_the_launch) {
  hipStream_t stream = new_stream();
  hipMemPool_t pool = new_pool();
  int* at = from_pool(pool, KiB, 7);
  hipGraphExec_t exec = executable(captured(stream, [&] { OK(hipFreeAsync(at, stream)); }));
  CHECK(first_word(at) == 7);
  replay(exec, stream);
  CHECK(counter(pool, hipMemPoolAttrUsedMemCurrent) == 0);
  FAILS(kInvalid, hipGraphLaunch(exec, stream));
}

CASE(a_graph_with_memory_nodes_has_no_copies_and_one_instance) {
  int* at;
  hipGraph_t graph = producer(at, 7), clone;
  hipGraphExec_t first = instance_of(graph), second;
  Node node;
  FAILS(hipErrorNotSupported, hipGraphInstantiate(&second, graph, nullptr, nullptr, 0));
  FAILS(hipErrorNotSupported, hipGraphClone(&clone, graph));
  FAILS(hipErrorNotSupported, hipGraphAddChildGraphNode(&node, new_graph(), nullptr, 0, graph));
  FAILS(hipErrorNotSupported, hipGraphDestroyNode(listed(hipGraphGetRootNodes, graph)[0]));
  FAILS(kInvalid, hipGraphAddMemFreeNode(&node, graph, nullptr, 0, from_malloc(KiB, 0)));
  OK(hipGraphExecDestroy(first));
  replay(executable(graph), nullptr);
  CHECK(first_word(at) == 7);
}

CASE(an_allocation_node_that_is_refused_has_no_address) {
  hipGraph_t graph = new_graph();
  hipGraphNodeParams any{};
  any.type = hipGraphNodeTypeMemAlloc;
  any.alloc.poolProps = pool_properties(hipMemHandleTypeNone);
  any.alloc.bytesize = size_t{1} << 50;
  any.alloc.dptr = &graph;
  hipMemAllocNodeParams plain = any.alloc;
  Node node;
  FAILS(hipErrorOutOfMemory, hipGraphAddNode(&node, graph, nullptr, 0, &any));
  FAILS(hipErrorOutOfMemory, hipGraphAddMemAllocNode(&node, graph, nullptr, 0, &plain));
  CHECK(any.alloc.dptr == nullptr && plain.dptr == nullptr);
}
