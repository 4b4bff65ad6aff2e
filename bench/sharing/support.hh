// Timing, and the few steps that every part of the benchmark takes.
#pragma once
#define HARNESS_WITHOUT_MAIN
#include "../../tests/hip/support/peers.hh"

#include <algorithm>
#include <random>
#include <string>

constexpr int kRounds = 42, kBatch = 64;
constexpr auto kDescriptor = hipMemHandleTypePosixFileDescriptor;
struct Size {
  std::string name;
  size_t bytes;
};
static const Size kSizes[] = {{"16K", 16 * KiB}, {"16M", 16 * MiB}};
static hipStream_t stream;

__global__ void nothing() {}
__global__ void stamp(int* word, int value) { *word = value; }

// The nanoseconds of one operation.
struct Figures {
  double median, p99;
};

// Timings of one kind of operation. Reading the clock takes about as long as the quickest of them, so
// rounds alternate: one is timed whole, for the median, and the next one by one, for the 99th percentile.
class Timings {
 public:
  template <class Body> void time(int operations, Body body) {
    const bool one_by_one = operations == 1 || rounds_++ % 2;
    double began = now();
    for (int i = 0; i < operations; ++i) {
      body(i);
      if (!one_by_one) continue;
      singles_.push_back(now() - began);
      began = operations == 1 ? began : now();
    }
    if (operations == 1) means_.push_back(singles_.back());
    if (!one_by_one) means_.push_back((now() - began) / operations);
  }
  Figures figures() { return {percentile(means_, 50), percentile(singles_, 99)}; }

 private:
  static double now() {
    return std::chrono::duration<double, std::nano>(std::chrono::steady_clock::now().time_since_epoch()).count();
  }
  static double percentile(std::vector<double>& samples, size_t percent) {
    std::sort(samples.begin(), samples.end());
    return samples[samples.size() * percent / 100];
  }
  std::vector<double> means_, singles_;
  int rounds_ = 0;
};

inline void report(const std::string& name, Figures figures) {
  std::printf("%s %.1f %.1f\n", name.c_str(), figures.median, figures.p99);
  std::fflush(stdout);
}

// Reports the slowest of several threads or processes.
inline void report_worst(const std::string& name, const std::vector<Figures>& all) {
  Figures worst{};
  for (Figures one : all) worst = {std::max(worst.median, one.median), std::max(worst.p99, one.p99)};
  report(name, worst);
}

// Timings that report themselves when they go out of scope.
struct Row : Timings {
  explicit Row(std::string name) : name(std::move(name)) {}
  ~Row() { report(name, figures()); }
  std::string name;
};

// A pool that can be exported, and that keeps its memory between uses.
inline hipMemPool_t new_pool() {
  hipMemPoolProps properties{};
  properties.location.type = hipMemLocationTypeDevice;
  properties.handleTypes = kDescriptor;
  properties.allocType = hipMemAllocationTypePinned;
  hipMemPool_t pool;
  uint64_t everything = UINT64_MAX;
  OK(hipMemPoolCreate(&pool, &properties));
  OK(hipMemPoolSetAttribute(pool, hipMemPoolAttrReleaseThreshold, &everything));
  return pool;
}

inline void* allocate(hipMemPool_t pool, size_t bytes, hipStream_t on = stream) {
  void* at;
  OK(hipMallocFromPoolAsync(&at, bytes, pool, on));
  return at;
}

inline void send_pool(const Peer& to, hipMemPool_t pool) {
  int descriptor;
  OK(hipMemPoolExportToShareableHandle(&descriptor, pool, kDescriptor, 0));
  to.put_descriptor(descriptor);
  close(descriptor);
}

inline hipMemPool_t receive_pool(const Peer& from) {
  hipMemPool_t pool;
  const intptr_t descriptor = from.get_descriptor();
  OK(hipMemPoolImportFromShareableHandle(&pool, reinterpret_cast<void*>(descriptor), kDescriptor, 0));
  close(descriptor);
  return pool;
}

inline void expect_word(const void* device, int wanted) {
  int word = ~wanted;
  OK(hipMemcpy(&word, device, sizeof word, hipMemcpyDeviceToHost));
  CHECK(word == wanted);
}
