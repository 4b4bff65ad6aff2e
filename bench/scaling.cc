// What single operations cost as the live allocations, importers, destroyed streams and graph nodes grow tenfold.
// Prints `row nanoseconds` lines: the best of several rounds, for one operation.
#define HARNESS_WITHOUT_MAIN
#include "../tests/hip/support/sharing.hh"

#include <functional>

namespace {

constexpr size_t kBatch = 1000, kBytes = 256;
constexpr int kRounds = 25;

struct Step {
  const char* name;
  std::function<void(size_t)> run;
  double best = 1e18;
};

void time_steps(const std::string& size, std::vector<Step> steps) {
  for (int round = 0; round < kRounds; ++round) {
    for (Step& step : steps) {
      const auto began = std::chrono::steady_clock::now();
      for (size_t i = 0; i < kBatch; ++i) step.run(i);
      const std::chrono::duration<double, std::nano> took = std::chrono::steady_clock::now() - began;
      step.best = std::min(step.best, took.count() / kBatch);
    }
  }
  for (const Step& step : steps) std::printf("%s_%s %.1f\n", step.name, size.c_str(), step.best);
}

// A batch's whole life. `view` is the pool as imported, so it goes through the ledger like any peer.
void measure(const std::string& size, hipMemPool_t pool, hipMemPool_t view) {
  std::vector<void*> own(kBatch), held(kBatch);
  std::vector<Token> tokens(kBatch);
  time_steps(size, {
      {"allocate", [&](size_t i) { OK(hipMallocFromPoolAsync(&own[i], kBytes, pool, nullptr)); }},
      {"export", [&](size_t i) { tokens[i] = exported(own[i]); }},
      {"import", [&](size_t i) { held[i] = imported(view, tokens[i]); }},
      {"free_while_held", [&](size_t i) { OK(hipFreeAsync(own[i], nullptr)); }},
      {"release_and_reclaim", [&](size_t i) { OK(hipFree(held[i])); }},
  });
}

void measure_after_streams(size_t count) {
  std::vector<hipStream_t> streams(count);
  for (hipStream_t& stream : streams) OK(hipStreamCreate(&stream));
  for (hipStream_t stream : streams) OK(hipStreamDestroy(stream));
  time_steps(std::to_string(count) + "_destroyed_streams", {{"malloc_and_free", [](size_t) {
    void* at;
    OK(hipMalloc(&at, kBytes));
    OK(hipFree(at));
  }}});
}

// All of the graph's nodes follow one root.
void measure_edits(size_t count) {
  hipGraph_t graph;
  hipGraphNode_t root, other;
  OK(hipGraphCreate(&graph, 0));
  OK(hipGraphAddEmptyNode(&root, graph, nullptr, 0));
  for (size_t i = 0; i < count; ++i) OK(hipGraphAddEmptyNode(&other, graph, &root, 1));
  std::vector<hipGraphNode_t> nodes(kBatch);
  time_steps(std::to_string(count) + "_nodes", {
      {"add_node", [&](size_t i) { OK(hipGraphAddEmptyNode(&nodes[i], graph, nullptr, 0)); }},
      {"add_edge", [&](size_t i) { OK(hipGraphAddDependencies(graph, &root, &nodes[i], 1)); }},
      {"destroy_node", [&](size_t i) { OK(hipGraphDestroyNode(nodes[i])); }},
  });
  OK(hipGraphDestroy(graph));
}

}  // namespace

int main() {
  hipMemPool_t pool = new_pool();
  const int descriptor = descriptor_of(pool);
  hipMemPool_t view = pool_from(descriptor);
  Token token;
  size_t live = 0, importers = 1;
  for (size_t wanted = 1000; wanted <= 1'000'000; wanted *= 10) {
    for (void* at; live < wanted; ++live) {
      OK(hipMallocFromPoolAsync(&at, kBytes, pool, nullptr));
      imported(view, token = exported(at));
    }
    measure(std::to_string(live) + "_live", pool, view);
  }
  for (size_t wanted : {2, 25, 250}) {
    for (; importers < wanted; ++importers) imported(view = pool_from(descriptor), token);
    measure(std::to_string(importers) + "_importers", pool, view);
  }
  for (size_t count : {100, 1000, 10'000}) measure_after_streams(count);
  for (size_t count : {1000, 10'000, 100'000}) measure_edits(count);
}
