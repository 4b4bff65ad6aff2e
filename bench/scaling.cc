// What each step of sharing costs as the live allocations, and the importers, grow tenfold.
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

// A batch's whole life. `view` is the pool as imported, so it goes through the ledger like any peer.
void measure(const std::string& size, hipMemPool_t pool, hipMemPool_t view) {
  std::vector<void*> own(kBatch), held(kBatch);
  std::vector<Token> tokens(kBatch);
  Step steps[] = {
      {"allocate", [&](size_t i) { OK(hipMallocFromPoolAsync(&own[i], kBytes, pool, nullptr)); }},
      {"export", [&](size_t i) { tokens[i] = exported(own[i]); }},
      {"import", [&](size_t i) { held[i] = imported(view, tokens[i]); }},
      {"free_while_held", [&](size_t i) { OK(hipFreeAsync(own[i], nullptr)); }},
      {"release_and_reclaim", [&](size_t i) { OK(hipFree(held[i])); }},
  };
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
}
