// What the speed costs in memory. These rows are one number each, in the unit that ends the name.
#pragma once
#include <dlfcn.h>

#include <cmath>
#include <fstream>

#include "support.hh"

// The memory in use as the driver or the kernel counts it, not as the runtime under test does.
inline double device_mebibytes_in_use() {
#ifdef __CUDACC__
  void *driver = dlopen("libcuda.so.1", RTLD_NOW), *context;
  size_t available, total;
  // hipshare leaves the thread with no context, and the other rows are measured so.
  CHECK(((int (*)(void**, int))dlsym(driver, "cuDevicePrimaryCtxRetain"))(&context, 0) == 0);
  CHECK(((int (*)(void*))dlsym(driver, "cuCtxPushCurrent_v2"))(context) == 0);
  CHECK(((int (*)(size_t*, size_t*))dlsym(driver, "cuMemGetInfo_v2"))(&available, &total) == 0);
  CHECK(((int (*)(void**))dlsym(driver, "cuCtxPopCurrent_v2"))(&context) == 0);
  return double(total - available) / MiB;
#elif defined(__HIPSHARE_AMD__)
  // Only differences are used, so this is less what is free, in all the GPUs. A processor refuses the question.
  static void* rocr = dlopen("libhsa-runtime64.so.1", RTLD_NOW);
  int (*subtract_free)(uint64_t, double*) = [](uint64_t agent, double* sum) {
    constexpr int kMemoryAvailable = 0xa015;
    uint64_t bytes = 0;
    ((int (*)(uint64_t, int, uint64_t*))dlsym(rocr, "hsa_agent_get_info"))(agent, kMemoryAvailable, &bytes);
    *sum -= double(bytes) / MiB;
    return 0;
  };
  double sum = 0;
  CHECK(((int (*)(decltype(subtract_free), double*))dlsym(rocr, "hsa_iterate_agents"))(subtract_free, &sum) == 0);
  return sum;
#else
  std::ifstream lines("/proc/meminfo");
  double kibibytes = 0;
  for (std::string word; lines >> word && !(word == "Shmem:" && lines >> kibibytes);) {}
  return kibibytes / KiB;
#endif
}

// Sizes from 4 KiB to 32 MiB, evenly spread over the powers of two.
inline size_t any_size(std::mt19937& random) {
  return std::exp2(std::uniform_real_distribution<>(12, 25)(random));
}

inline void measure_reserve_under_churn() {
  for (size_t target : {1100 * MiB, 3000 * MiB}) {
    hipMemPool_t pool = new_pool();
    std::mt19937 random(2);
    std::vector<std::pair<void*, size_t>> held;
    size_t live = 0;
    for (int step = 0; step < 50000; ++step) {
      for (size_t bytes; live < target; live += bytes) {
        bytes = any_size(random);
        held.emplace_back(allocate(pool, bytes), bytes);
      }
      std::swap(held[random() % held.size()], held.back());
      OK(hipFreeAsync(held.back().first, stream));
      live -= held.back().second;
      held.pop_back();
      if (step % 100 == 0) nothing<<<1, 1, 0, stream>>>();
      if (step % 1000 == 0) OK(hipStreamSynchronize(stream));
    }
    uint64_t reserved;
    OK(hipMemPoolGetAttribute(pool, hipMemPoolAttrReservedMemHigh, &reserved));
    std::printf("pool_reserved_for_%zuM_live_percent %.0f\n", target / MiB, 100.0 * reserved / target);
    for (auto& allocation : held) OK(hipFreeAsync(allocation.first, stream));
    OK(hipStreamSynchronize(stream));
    OK(hipMemPoolDestroy(pool));
  }
}

// What stays in use after about 2 GiB from hipMalloc has all been freed. It must run before any other hipMalloc.
inline void measure_malloc_cache() {
  nothing<<<1, 1, 0, stream>>>();
  OK(hipStreamSynchronize(stream));
  const double before = device_mebibytes_in_use();
  std::mt19937 random(3);
  std::vector<void*> held(600);
  for (void*& at : held) OK(hipMalloc(&at, any_size(random)));
  for (void* at : held) OK(hipFree(at));
  std::printf("malloc_idle_cache_MiB %.0f\n", std::max(device_mebibytes_in_use() - before, 0.0));
}
