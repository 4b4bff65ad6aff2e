// Allocating and freeing, in one process.
#pragma once
#include <thread>

#include "support.hh"

inline void time_pairs() {
  for (const auto& size : kSizes) {
    Row plain("malloc_free_" + size.name), pooled("pool_alloc_free_" + size.name);
    hipMemPool_t pool = new_pool();
    for (int round = 0; round < kRounds; ++round) {
      plain.time(8, [&](int) {
        void* at;
        OK(hipMalloc(&at, size.bytes));
        OK(hipFree(at));
      });
      pooled.time(1000, [&](int) { OK(hipFreeAsync(allocate(pool, size.bytes), stream)); });
      OK(hipStreamSynchronize(stream));
    }
    OK(hipMemPoolDestroy(pool));
  }
}

// Each operation frees one of `live` allocations at random, and makes another of up to 128 KiB.
inline void churn(Timings& timings, hipMemPool_t pool, hipStream_t on, int live) {
  std::mt19937 random(1);
  const auto another = [&] { return allocate(pool, 256 + random() % (128 * KiB), on); };
  std::vector<void*> held(live);
  std::generate(held.begin(), held.end(), another);
  for (int round = 0; round < kRounds; ++round) {
    timings.time(1000, [&](int) {
      void*& at = held[random() % live];
      OK(hipFreeAsync(at, on));
      at = another();
    });
    OK(hipStreamSynchronize(on));
  }
  for (void* at : held) OK(hipFreeAsync(at, on));
  OK(hipStreamSynchronize(on));
}

inline void time_churn() {
  for (int live : {1000, 10000}) {
    Row row("pool_churn_" + std::to_string(live) + "_live");
    hipMemPool_t pool = new_pool();
    churn(row, pool, stream, live);
    OK(hipMemPoolDestroy(pool));
  }
}

inline void time_threads() {
  hipMemPool_t pool = new_pool();
  std::vector<Figures> figures(8);
  std::vector<std::thread> threads;
  std::atomic<size_t> ready{0};
  for (Figures& own : figures) {
    threads.emplace_back([&, result = &own] {
      hipStream_t on;
      OK(hipStreamCreateWithFlags(&on, hipStreamNonBlocking));
      for (++ready; ready < figures.size();) std::this_thread::yield();
      Timings timings;
      churn(timings, pool, on, 100);
      *result = timings.figures();
      OK(hipStreamDestroy(on));
    });
  }
  for (auto& thread : threads) thread.join();
  report_worst("pool_churn_8_threads", figures);
  OK(hipMemPoolDestroy(pool));
}

// Each operation allocates on one busy stream and frees on another, which an event keeps behind it.
inline void time_frees_across_streams() {
  Row row("pool_free_across_streams");
  hipMemPool_t pool = new_pool();
  hipStream_t other;
  hipEvent_t allocated;
  OK(hipStreamCreateWithFlags(&other, hipStreamNonBlocking));
  OK(hipEventCreateWithFlags(&allocated, hipEventDisableTiming));
  std::vector<void*> held(kBatch, nullptr);
  for (void*& at : held) at = allocate(pool, 64 * KiB);
  for (int round = 0; round < 10 * kRounds; ++round) {
    nothing<<<1, 1, 0, stream>>>();
    OK(hipEventRecord(allocated, stream));
    OK(hipStreamWaitEvent(other, allocated, 0));
    nothing<<<1, 1, 0, other>>>();
    row.time(kBatch, [&](int i) {
      OK(hipFreeAsync(held[i], other));
      held[i] = allocate(pool, 64 * KiB);
    });
  }
  for (void* at : held) OK(hipFreeAsync(at, stream));
  OK(hipDeviceSynchronize());
  OK(hipEventDestroy(allocated));
  OK(hipStreamDestroy(other));
  OK(hipMemPoolDestroy(pool));
}
