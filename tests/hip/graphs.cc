// Graphs that are built node by node, and changes to executable ones.
#include "support/harness.hh"
#include "support/graphs.hh"

#include <atomic>
#include <sstream>
#include <utility>

__device__ int variable[2];

static Node empty_node(hipGraph_t graph, const Nodes& after = {}) {
  return added(hipGraphAddEmptyNode, graph, after);
}

// What a launch leaves in a word that was 0.
static int outcome(hipGraphExec_t exec, int* word) {
  stamped(word, 0);
  replay(exec, nullptr);
  return first_word(word);
}

// Kernels that append the digits, one after another.
static hipGraph_t chain(int* word, std::initializer_list<int> digits) {
  hipGraph_t graph = new_graph();
  Nodes last;
  for (int digit : digits) last = {kernel_node(graph, last, Launch(append, word, digit))};
  return graph;
}

CASE(nodes_run_in_the_order_of_their_edges_whatever_the_order_of_adding) {
  int* word = from_malloc(KiB, 0);
  hipGraph_t graph = new_graph();
  Node third = kernel_node(graph, {}, Launch(append, word, 3));
  Node second = kernel_node(graph, {}, Launch(append, word, 2));
  Node first = kernel_node(graph, {}, Launch(append, word, 1));
  Node join = empty_node(graph, {empty_node(graph, {first}), second});
  const Node from[] = {first, join}, to[] = {second, third};
  OK(hipGraphAddDependencies(graph, from, to, 2));
  CHECK(outcome(executable(graph), word) == 123);
}

CASE(copies_fills_and_host_nodes_of_every_form_run) {
  int *words = from_malloc(KiB, 0), *seen;
  OK(hipHostMalloc(&seen, KiB));
  hipGraph_t graph = new_graph();
  const hipMemsetParams rows{words, 4, 2, 16, 7, 2};
  Node last = added(hipGraphAddMemsetNode, graph, {}, &rows);
  hipMemcpy3DParms box{};
  box.srcPtr = make_hipPitchedPtr(words, 16, 8, 2);
  box.dstPtr = make_hipPitchedPtr(words + 8, 4, 4, 2);
  box.extent = make_hipExtent(4, 2, 1);
  box.kind = hipMemcpyDeviceToDevice;
  last = added(hipGraphAddMemcpyNode, graph, {last}, &box);
  OK(hipGraphAddMemcpyNodeToSymbol(&last, graph, Nodes{last}.data(), 1, HIP_SYMBOL(variable), words + 9, 4, 4,
                                   hipMemcpyDefault));
  OK(hipGraphAddMemcpyNodeFromSymbol(&last, graph, Nodes{last}.data(), 1, words + 10, HIP_SYMBOL(variable), 8,
                                     0, hipMemcpyDefault));
  HIP_MEMCPY3D driver{};
  driver.srcMemoryType = driver.dstMemoryType = hipMemoryTypeDevice;
  driver.srcDevice = words + 11, driver.dstDevice = words + 12;
  driver.WidthInBytes = driver.srcPitch = driver.dstPitch = 4;
  driver.Height = driver.Depth = driver.srcHeight = driver.dstHeight = 1;
  hipCtx_t context;
  OK(hipCtxGetCurrent(&context));
  last = added(hipDrvGraphAddMemcpyNode, graph, {last}, &driver, context);
  OK(hipGraphAddMemcpyNode1D(&last, graph, Nodes{last}.data(), 1, seen, words + 8, 20, hipMemcpyDefault));
  hipGraphNodeParams host{};
  host.type = hipGraphNodeTypeHost;
  host.host = {[](void* at) { static_cast<int*>(at)[4] += 100; }, seen};
  CHECK(type_of(added(hipGraphAddNode, graph, {last}, &host)) == hipGraphNodeTypeHost);
  replay(executable(graph), new_stream());
  CHECK(std::vector<int>(seen, seen + 5) == std::vector<int>{7, 7, 0, 7, 107});
}

CASE(bad_work_is_refused_when_its_node_is_added) {
  int* word = from_malloc(KiB, 0);
  hipGraph_t graph = new_graph();
  Node node;
  const hipMemsetParams fills[] = {{word, 3, 1, 0, 0, 1}, {word, 1, 0, 0, 0, 1}, {word, 4, 1, 0, 0, KiB},
                                   {word, 4, 2, 4, 0, 2}, {nullptr, 1, 1, 0, 0, 1}};
  for (hipMemsetParams fill : fills) FAILS(kInvalid, hipGraphAddMemsetNode(&node, graph, nullptr, 0, &fill));
  for (size_t n : {size_t{0}, 2 * KiB})
    FAILS(kInvalid, hipGraphAddMemcpyNode1D(&node, graph, nullptr, 0, word, word + 1, n, hipMemcpyDefault));
  Launch launch(add, word, 1);
  launch.parameters.blockDim.x = 0;
  FAILS(hipErrorInvalidConfiguration, hipGraphAddKernelNode(&node, graph, nullptr, 0, launch));
  launch.parameters.blockDim.x = 1;
  launch.parameters.kernelParams = nullptr;
  FAILS(kInvalid, hipGraphAddKernelNode(&node, graph, nullptr, 0, launch));
  FAILS(kInvalid, hipGraphAddEventWaitNode(&node, graph, nullptr, 0, wild<hipEvent_t>()));
  CHECK(node_count(graph) == 0);
}

CASE(null_stale_wild_foreign_and_repeated_nodes_are_refused) {
  hipGraph_t graph = new_graph(), gone = new_graph();
  Node good = empty_node(graph), destroyed = empty_node(graph, {good}), orphan = empty_node(gone), out;
  OK(hipGraphDestroyNode(destroyed));
  OK(hipGraphDestroy(gone));
  Node foreign = empty_node(new_graph());
  for (Node bad : {Node{}, destroyed, orphan, wild<Node>(), Node(graph), foreign, good}) {
    const Node both[] = {good, bad};
    FAILS(kInvalid, hipGraphAddEmptyNode(&out, graph, both, 2));
    FAILS(kInvalid, hipGraphAddDependencies(graph, &good, &bad, 1));
    if (bad != good && bad != foreign) FAILS(kInvalid, hipGraphDestroyNode(bad));
  }
  hipMemsetParams fill;
  FAILS(kInvalid, hipGraphMemsetNodeGetParams(good, &fill));
  CHECK(message_has("an empty node"));
  CHECK(node_count(graph) == 1 && listed(hipGraphNodeGetDependentNodes, good).empty());
}

CASE(edges_change_all_together_or_not_at_all_and_a_cycle_does_not_instantiate) {
  hipGraph_t graph = new_graph();
  Node a = empty_node(graph), b = empty_node(graph, {a}), c = empty_node(graph, {b});
  const Node from[] = {c, a}, to[] = {a, b};
  FAILS(kInvalid, hipGraphAddDependencies(graph, from, to, 2));
  CHECK(listed(hipGraphGetRootNodes, graph) == Nodes{a});
  OK(hipGraphAddDependencies(graph, from, to, 1));
  hipGraphExec_t exec;
  FAILS(kInvalid, hipGraphInstantiate(&exec, graph, nullptr, nullptr, 0));
  CHECK(message_has("cycle"));
  OK(hipGraphRemoveDependencies(graph, from, to, 2));
  FAILS(kInvalid, hipGraphRemoveDependencies(graph, from, to, 1));
  Node sources[] = {a, a}, targets[] = {a, a};
  size_t count = 2;
  OK(hipGraphGetEdges(graph, sources, targets, &count));
  CHECK(count == 1 && sources[0] == b && targets[0] == c && !sources[1] && !targets[1]);
  replay(executable(graph), nullptr);
}

CASE(clones_children_and_executable_graphs_are_independent_of_their_source) {
  int* word = from_malloc(KiB, 0);
  hipGraph_t source = chain(word, {2, 3}), parent = chain(word, {1}), clone, embedded;
  Node original = listed(hipGraphGetNodes, source)[0], twin;
  hipGraphExec_t before = instance_of(source);
  OK(hipGraphClone(&clone, source));
  Node child = added(hipGraphAddChildGraphNode, parent, listed(hipGraphGetNodes, parent), source);
  Node hollow = added(hipGraphAddChildGraphNode, parent, {child}, new_graph());
  kernel_node(parent, {hollow}, Launch(append, word, 5));
  OK(hipGraphKernelNodeSetParams(original, Launch(append, word, 9)));
  OK(hipGraphNodeFindInClone(&twin, original, clone));
  OK(hipGraphKernelNodeSetParams(twin, Launch(append, word, 8)));
  OK(hipGraphChildGraphNodeGetGraph(child, &embedded));
  FAILS(kInvalid, hipGraphDestroy(embedded));
  kernel_node(embedded, listed(hipGraphGetNodes, embedded), Launch(append, word, 4));
  CHECK(outcome(before, word) == 23 && outcome(executable(source), word) == 93);
  CHECK(outcome(executable(clone), word) == 83 && outcome(executable(parent), word) == 12345);
  size_t count;
  FAILS(kInvalid, hipGraphGetNodes(embedded, nullptr, &count));
}

CASE(children_nest_up_to_a_limit) {
  int* word = from_malloc(KiB, 0);
  hipGraph_t graph = chain(word, {7});
  for (int depth = 0; depth < 256; ++depth) {
    hipGraph_t parent = new_graph();
    added(hipGraphAddChildGraphNode, parent, {}, graph);
    OK(hipGraphDestroy(std::exchange(graph, parent)));
  }
  Node node;
  FAILS(hipErrorNotSupported, hipGraphAddChildGraphNode(&node, new_graph(), nullptr, 0, graph));
  CHECK(outcome(executable(graph), word) == 7);
}

CASE(a_change_to_an_executable_graph_reaches_only_its_later_launches) {
  int* word = from_malloc(KiB, 0);
  hipStream_t stream = new_stream();
  hipGraph_t graph = chain(word, {1, 2});
  const Nodes nodes = listed(hipGraphGetNodes, graph);
  hipGraphExec_t exec = instance_of(graph);
  Gate gate;
  gate.block(stream);
  OK(hipGraphLaunch(exec, stream));
  OK(hipGraphExecKernelNodeSetParams(exec, nodes[1], Launch(append, word, 3)));
  OK(hipGraphLaunch(exec, stream));
  OK(hipGraphNodeSetEnabled(exec, nodes[0], 0));
  gate.open();
  replay(exec, stream);
  CHECK(first_word(word) == 12133 && outcome(instance_of(graph), word) == 12);
  unsigned enabled = 1;
  OK(hipGraphNodeGetEnabled(exec, nodes[0], &enabled));
  CHECK(enabled == 0);
  FAILS(kInvalid, hipGraphNodeSetEnabled(exec, kernel_node(graph, {}, Launch(add, word, 1)), 0));
}

CASE(an_update_takes_new_work_in_the_same_shape_and_nothing_else) {
  int* word = from_malloc(KiB, 0);
  hipGraphExec_t exec = executable(chain(word, {1, 2}));
  Node culprit;
  hipGraphExecUpdateResult result;
  OK(hipGraphExecUpdate(exec, chain(word, {3, 4}), &culprit, &result));
  CHECK(result == hipGraphExecUpdateSuccess && outcome(exec, word) == 34);
  const auto refused = [&](hipGraph_t graph, hipGraphExecUpdateResult reason, Node node) {
    FAILS(hipErrorGraphExecUpdateFailure, hipGraphExecUpdate(exec, graph, &culprit, &result));
    CHECK(result == reason && culprit == node && outcome(exec, word) == 34);
  };
  refused(chain(word, {5, 6, 7}), hipGraphExecUpdateErrorTopologyChanged, nullptr);
  hipGraph_t apart = chain(word, {5}), other_kind = chain(word, {5});
  refused(apart, hipGraphExecUpdateErrorTopologyChanged, kernel_node(apart, {}, Launch(append, word, 6)));
  refused(other_kind, hipGraphExecUpdateErrorNodeTypeChanged,
          empty_node(other_kind, listed(hipGraphGetNodes, other_kind)));
}

CASE(an_executable_copy_keeps_its_direction_and_a_fill_its_rows) {
  int* words = from_malloc(KiB, 0);
  hipGraph_t graph = new_graph();
  hipMemsetParams rows{words, 4, 2, 16, 7, 2};
  Node fill = added(hipGraphAddMemsetNode, graph, {}, &rows), copy;
  OK(hipGraphAddMemcpyNode1D(&copy, graph, &fill, 1, words + 8, words, 4, hipMemcpyDeviceToDevice));
  hipGraphExec_t exec = instance_of(graph);
  for (auto kind : {hipMemcpyDefault, hipMemcpyHostToDevice})
    FAILS(kInvalid, hipGraphExecMemcpyNodeSetParams1D(exec, copy, words + 9, words, 4, kind));
  OK(hipGraphExecMemcpyNodeSetParams1D(exec, copy, words + 9, words, 4, hipMemcpyDeviceToDevice));
  rows.value = 8;
  OK(hipGraphExecMemsetNodeSetParams(exec, fill, &rows));
  rows.width = 3;
  FAILS(kInvalid, hipGraphExecMemsetNodeSetParams(exec, fill, &rows));
  CHECK(outcome(exec, words + 9) == 8);
}

CASE(a_child_is_updated_whole_or_node_by_node) {
  int* word = from_malloc(KiB, 0);
  hipGraph_t graph = new_graph(), embedded;
  Node child = added(hipGraphAddChildGraphNode, graph, {}, chain(word, {1, 2}));
  hipGraphExec_t exec = instance_of(graph);
  FAILS(kInvalid, hipGraphExecChildGraphNodeSetParams(exec, child, chain(word, {3})));
  OK(hipGraphExecChildGraphNodeSetParams(exec, child, chain(word, {3, 4})));
  OK(hipGraphChildGraphNodeGetGraph(child, &embedded));
  OK(hipGraphExecKernelNodeSetParams(exec, listed(hipGraphGetNodes, embedded)[1], Launch(append, word, 5)));
  CHECK(outcome(exec, word) == 35);
}

CASE(a_record_is_not_held_up_by_a_wait_that_it_does_not_follow) {
  int* word = from_malloc(KiB, 0);
  hipStream_t stream = new_stream(), blocked = new_stream();
  hipEvent_t in = new_event(), out = new_event();
  hipGraph_t graph = new_graph();
  Node wait = added(hipGraphAddEventWaitNode, graph, {}, in);
  Node first = kernel_node(graph, {}, Launch(append, word, 1));
  kernel_node(graph, {wait, added(hipGraphAddEventRecordNode, graph, {first}, out)}, Launch(append, word, 2));
  hipGraphExec_t exec = executable(graph);
  Gate gate;
  gate.block(blocked);
  OK(hipEventRecord(in, blocked));
  OK(hipGraphLaunch(exec, stream));
  OK(hipEventSynchronize(out));
  linger();
  CHECK(first_word(word) == 1);
  gate.open();
  OK(hipStreamSynchronize(stream));
  OK(hipEventDestroy(in));
  FAILS(hipErrorInvalidHandle, hipGraphLaunch(exec, stream));
  OK(hipStreamSynchronize(stream));
  CHECK(first_word(word) == 12);
}

CASE(a_graph_runs_each_kernel_on_its_own_device) {
  simulate_devices(2);
  int* word;
  OK(hipHostMalloc(&word, sizeof *word));
  hipStream_t near = new_stream();
  hipEvent_t there = new_event();
  OK(hipSetDevice(1));
  hipStream_t far = new_stream();
  hipEvent_t back = new_event();
  hipGraphExec_t exec = executable(captured(near, [&] {
    append<<<1, 1, 0, near>>>(word, 1);
    OK(hipEventRecord(there, near));
    OK(hipStreamWaitEvent(far, there, 0));
    append<<<1, 1, 0, far>>>(word, 2);
    OK(hipEventRecord(back, far));
    OK(hipStreamWaitEvent(near, back, 0));
    append<<<1, 1, 0, near>>>(word, 3);
  }));
  for (hipStream_t stream : {near, far}) {
    *word = 0;
    OK(hipGraphLaunch(exec, stream));
    OK(hipStreamSynchronize(stream));
    CHECK(*word == 123);
  }
}

CASE(a_graph_records_another_devices_event) {
  simulate_devices(2);
  OK(hipSetDevice(1));
  hipEvent_t event = new_event();
  OK(hipSetDevice(0));
  hipGraph_t graph = new_graph();
  added(hipGraphAddEventRecordNode, graph, {}, event);
  hipStream_t stream = new_stream();
  Gate gate;
  gate.block(stream);
  OK(hipGraphLaunch(executable(graph), stream));
  FAILS(hipErrorNotReady, hipEventQuery(event));
  gate.open();
  OK(hipEventSynchronize(event));
}

CASE(a_user_object_lasts_until_its_last_graph_and_launch_are_gone) {
  static std::atomic<int> deaths;
  hipUserObject_t object;
  OK(hipUserObjectCreate(&object, nullptr, [](void*) { ++deaths; }, 1, hipUserObjectNoDestructorSync));
  hipGraph_t graph = chain(from_malloc(KiB, 0), {1}), clone;
  OK(hipGraphRetainUserObject(graph, object, 2, 0));
  OK(hipUserObjectRelease(object, 1));
  OK(hipGraphReleaseUserObject(graph, object, 1));
  OK(hipGraphClone(&clone, graph));
  OK(hipGraphDestroy(graph));
  hipGraphExec_t exec = executable(clone);
  hipStream_t stream = new_stream();
  Gate gate;
  gate.block(stream);
  OK(hipGraphLaunch(exec, stream));
  OK(hipGraphExecDestroy(exec));
  CHECK(deaths == 0);
  gate.open();
  CHECK(eventually([] { return deaths == 1; }));
}

CASE(kernel_attributes_are_checked_kept_and_copied) {
  const Nodes nodes = listed(hipGraphGetNodes, chain(from_malloc(KiB, 0), {1, 2}));
  hipLaunchAttributeValue value{}, read{};
  value.accessPolicyWindow.hitRatio = 1.5f;
  FAILS(kInvalid, hipGraphKernelNodeSetAttribute(nodes[0], hipLaunchAttributeAccessPolicyWindow, &value));
  value.accessPolicyWindow.hitRatio = 0.5f;
  OK(hipGraphKernelNodeSetAttribute(nodes[0], hipLaunchAttributeAccessPolicyWindow, &value));
  OK(hipGraphKernelNodeCopyAttributes(nodes[0], nodes[1]));
  OK(hipGraphKernelNodeGetAttribute(nodes[1], hipLaunchAttributeAccessPolicyWindow, &read));
  CHECK(read.accessPolicyWindow.hitRatio == 0.5f);
}

CASE(a_drawing_shows_nodes_edges_and_children) {
  hipGraph_t graph = new_graph();
  added(hipGraphAddChildGraphNode, graph, {empty_node(graph)}, chain(from_malloc(KiB, 0), {1}));
  FILE* file = std::tmpfile();
  const std::string path = "/proc/self/fd/" + std::to_string(fileno(file));
  OK(hipGraphDebugDotPrint(graph, path.c_str(), hipGraphDebugDotFlagsVerbose));
  std::ostringstream text;
  text << std::ifstream(path).rdbuf();
  for (const char* part : {"digraph", "EMPTY", "CHILD", "KERNEL", "append", "grid [1, 1, 1]", "n0_0 -> n0_1"})
    CHECK(text.str().find(part) != std::string::npos);
  FAILS(hipErrorOperatingSystem, hipGraphDebugDotPrint(graph, "", 0));
}

CASE(destroyed_nodes_leave_the_others_in_order_and_have_no_clone) {
  hipGraph_t graph = new_graph(), clone;
  const Node root = added(hipGraphAddEmptyNode, graph, {});
  Nodes leaves;
  for (int i = 0; i < 6; ++i) leaves.push_back(added(hipGraphAddEmptyNode, graph, {root}));
  OK(hipGraphClone(&clone, graph));
  Node twin;
  OK(hipGraphNodeFindInClone(&twin, leaves[1], clone));
  OK(hipGraphDestroyNode(twin));
  FAILS(kInvalid, hipGraphNodeFindInClone(&twin, leaves[1], clone));
  OK(hipGraphDestroyNode(leaves[0]));
  OK(hipGraphDestroyNode(leaves[3]));
  OK(hipGraphRemoveDependencies(graph, &root, &leaves[2], 1));
  CHECK(listed(hipGraphGetNodes, graph) == (Nodes{root, leaves[1], leaves[2], leaves[4], leaves[5]}));
  CHECK(listed(hipGraphNodeGetDependentNodes, root) == (Nodes{leaves[1], leaves[4], leaves[5]}));
  CHECK(listed(hipGraphGetRootNodes, graph) == (Nodes{root, leaves[2]}));
  CHECK(node_count(clone) == 6);
}
