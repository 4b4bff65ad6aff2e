// Short ways to build, capture and launch graphs.
#pragma once
#include "sharing.hh"

using Node = hipGraphNode_t;
using Nodes = std::vector<Node>;

constexpr hipStreamCaptureMode kGlobal = hipStreamCaptureModeGlobal, kLocal = hipStreamCaptureModeThreadLocal,
                               kRelaxed = hipStreamCaptureModeRelaxed;

inline hipStreamCaptureStatus status_of(hipStream_t stream) {
  hipStreamCaptureStatus status;
  OK(hipStreamIsCapturing(stream, &status));
  return status;
}

template <class Work>
inline hipGraph_t captured(hipStream_t stream, Work work, hipStreamCaptureMode mode = kGlobal) {
  OK(hipStreamBeginCapture(stream, mode));
  work();
  CHECK(status_of(stream) == hipStreamCaptureStatusActive);
  hipGraph_t graph;
  OK(hipStreamEndCapture(stream, &graph));
  CHECK(status_of(stream) == hipStreamCaptureStatusNone);
  return graph;
}

// Consumes the graph.
inline hipGraphExec_t executable(hipGraph_t graph) {
  hipGraphExec_t result;
  OK(hipGraphInstantiate(&result, graph, nullptr, nullptr, 0));
  OK(hipGraphDestroy(graph));
  return result;
}

inline void replay(hipGraphExec_t graph, hipStream_t stream, int times = 1) {
  for (int i = 0; i < times; ++i) OK(hipGraphLaunch(graph, stream));
  OK(hipStreamSynchronize(stream));
}

inline size_t node_count(hipGraph_t graph) {
  size_t count = 99;
  OK(hipGraphGetNodes(graph, nullptr, &count));
  return count;
}

inline hipGraph_t new_graph() {
  hipGraph_t graph;
  OK(hipGraphCreate(&graph, 0));
  return graph;
}

// Leaves the graph alive.
inline hipGraphExec_t instance_of(hipGraph_t graph, unsigned long long flags = 0) {
  hipGraphExec_t result;
  OK(hipGraphInstantiateWithFlags(&result, graph, flags));
  return result;
}

// Adds a node with one of the hipGraphAdd calls.
template <class Call, class... Rest>
Node added(Call call, hipGraph_t graph, const Nodes& after, Rest... rest) {
  Node node;
  OK(call(&node, graph, after.data(), after.size(), rest...));
  return node;
}

// Appends a digit to a number, which so shows the order in which kernels ran.
__global__ void append(int* word, int digit) { *word = *word * 10 + digit; }

// One thread of a kernel that takes a word and a value.
struct Launch {
  Launch(void (*kernel)(int*, int), int* word, int value) : word(word), value(value) {
    parameters.func = reinterpret_cast<void*>(kernel);
    parameters.gridDim = parameters.blockDim = dim3(1);
    parameters.kernelParams = arguments;
  }
  Launch(const Launch&) = delete;
  operator const hipKernelNodeParams*() const { return &parameters; }

  int* word;
  int value;
  void* arguments[2] = {&word, &value};
  hipKernelNodeParams parameters{};
};

inline Node kernel_node(hipGraph_t graph, const Nodes& after, const hipKernelNodeParams* launch) {
  return added(hipGraphAddKernelNode, graph, after, launch);
}

// What one of the calls that list nodes gives.
template <class Call, class Subject> Nodes listed(Call call, Subject subject) {
  size_t count = 99;
  OK(call(subject, nullptr, &count));
  Nodes nodes(count);
  OK(call(subject, nodes.data(), &count));
  return nodes;
}

inline hipGraphNodeType type_of(Node node) {
  hipGraphNodeType type;
  OK(hipGraphNodeGetType(node, &type));
  return type;
}
