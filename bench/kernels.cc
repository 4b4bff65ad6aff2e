// Times kernels through the HIP API alone, beside plain loops on all the host's cores. Prints
// `row nanoseconds`, each the median time of one operation. Every result is checked.
//
// Arguments, if any, name the groups of rows to run.
#include <hip/hip_runtime.h>

#include <sched.h>
#include <sys/mman.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <functional>
#include <string>
#include <thread>
#include <vector>

static void require(bool holds, const char* what) {
  if (holds) return;
  std::fprintf(stderr, "failed: %s\n", what);
  std::_Exit(1);
}
#define HIP(call) require((call) == hipSuccess, #call)

constexpr int kBlock = 256, kTile = 16;
constexpr int kSmall = 256 << 10, kLarge = 16 << 20;
static hipStream_t stream;

// Prints the median over `rounds` of the time of `body`, divided by the operations in it.
template <class Body>
static void row(const std::string& name, int rounds, double operations, Body body) {
  using Clock = std::chrono::steady_clock;
  std::vector<double> samples;
  body();
  for (int round = 0; round < rounds; ++round) {
    const auto began = Clock::now();
    body();
    samples.push_back(std::chrono::duration<double, std::nano>(Clock::now() - began).count() / operations);
  }
  std::sort(samples.begin(), samples.end());
  const double median = samples[samples.size() / 2];
  std::printf("%s %.*f\n", name.c_str(), median < 100 ? 1 : 0, median);
  std::fflush(stdout);
}

// Times launches in batches, each followed by one wait.
template <class Launch>
static void kernel_row(const std::string& name, int rounds, int batch, Launch launch, double operations = 1) {
  row(name, rounds, batch * operations, [&] {
    for (int i = 0; i < batch; ++i) launch();
    HIP(hipStreamSynchronize(stream));
  });
}

// The baseline: one thread for each core, which takes an equal share of a loop and never sleeps.
class Team {
 public:
  Team() {
    cpu_set_t cores;
    require(sched_getaffinity(0, sizeof cores, &cores) == 0, "sched_getaffinity");
    size_ = CPU_COUNT(&cores);
    for (int member = 1; member < size_; ++member) {
      threads_.emplace_back([this, member] {
        for (long seen = 0; !leaving_; std::this_thread::yield()) {
          if (started_ > seen) ++seen, take_share(member);
        }
      });
    }
  }
  ~Team() {
    leaving_ = true;
    for (std::thread& thread : threads_) thread.join();
  }

  // Calls `loop(begin, end)` on each share of `count`.
  void run(size_t count, const std::function<void(size_t, size_t)>& loop) {
    count_ = count, loop_ = &loop, unfinished_ = size_;
    ++started_;
    take_share(0);
    while (unfinished_ > 0) std::this_thread::yield();
  }

 private:
  void take_share(int member) {
    (*loop_)(count_* member / size_, count_ * (member + 1) / size_);
    --unfinished_;
  }

  int size_;
  size_t count_ = 0;
  const std::function<void(size_t, size_t)>* loop_ = nullptr;
  std::atomic<long> started_{0}, unfinished_{0};
  std::atomic<bool> leaving_{false};
  std::vector<std::thread> threads_;
};

static void loop_row(const std::string& name, int rounds, int batch, size_t count,
                     const std::function<void(size_t, size_t)>& loop) {
  Team team;
  row(name, rounds, batch, [&] {
    for (int i = 0; i < batch; ++i) team.run(count, loop);
  });
}

// The baselines are vectorised whatever the flags, with the instructions that kernels get.
#if defined(__x86_64__) && !defined(__clang__)
#define PLAIN_LOOP __attribute__((target_clones("avx2", "default"), optimize("O3"))) static void
#elif defined(__x86_64__) && !defined(__HIP_DEVICE_COMPILE__)
#define PLAIN_LOOP __attribute__((target("avx2"), noinline)) static void
#else
#define PLAIN_LOOP static void
#endif

// The same values in device memory and in page-aligned host memory.
template <class T>
struct Array {
  size_t count;
  T *host, *device = nullptr;
  Array(size_t elements, int period) : count(elements), host(static_cast<T*>(aligned_alloc(4096, bytes()))) {
    for (size_t i = 0; i < count; ++i) host[i] = static_cast<T>(i % period);
    HIP(hipMalloc(reinterpret_cast<void**>(&device), bytes()));
    HIP(hipMemcpy(device, host, bytes(), hipMemcpyHostToDevice));
  }
  Array(const Array&) = delete;
  ~Array() {
    std::free(host);
    HIP(hipFree(device));
  }
  size_t bytes() const { return count * sizeof(T); }
  void compare(const char* what) const {
    std::vector<T> copy(count);
    HIP(hipMemcpy(copy.data(), device, bytes(), hipMemcpyDeviceToHost));
    require(std::equal(copy.begin(), copy.end(), host), what);
  }
};

__global__ void square(unsigned* words) {
  const size_t i = size_t{blockIdx.x} * blockDim.x + threadIdx.x;
  words[i] *= words[i];
}
PLAIN_LOOP square_loop(unsigned* words, size_t begin, size_t end) {
  for (size_t i = begin; i < end; ++i) words[i] *= words[i];
}

static void squares(const std::string& size, int count, int batch) {
  Array<unsigned> words(count, 1000);
  kernel_row("square_" + size, 21, batch,
             [&] { hipLaunchKernelGGL(square, count / kBlock, kBlock, 0, stream, words.device); });
  loop_row("square_" + size + "_loop", 21, batch, count,
           [&](size_t begin, size_t end) { square_loop(words.host, begin, end); });
  words.compare("square");
}

__global__ void triad(float* a, const float* b, const float* c, float scale, int count) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < count) a[i] = b[i] + scale * c[i];
}
__global__ void strided_triad(float* a, const float* b, const float* c, float scale, int count) {
  for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < count; i += blockDim.x * gridDim.x) {
    a[i] = b[i] + scale * c[i];
  }
}
PLAIN_LOOP triad_loop(float* a, const float* b, const float* c, float scale, size_t begin, size_t end) {
  for (size_t i = begin; i < end; ++i) a[i] = b[i] + scale * c[i];
}

static void triads(const std::string& name, decltype(&triad) kernel, int blocks, int count, int rounds,
                   int batch) {
  Array<float> a(count, 1), b(count, 100), c(count, 7);
  const int guard = count - 5;
  kernel_row(name, rounds, batch, [&] {
    hipLaunchKernelGGL(kernel, blocks, kBlock, 0, stream, a.device, b.device, c.device, 3.0f, guard);
  });
  loop_row(name + "_loop", rounds, batch, guard,
           [&](size_t begin, size_t end) { triad_loop(a.host, b.host, c.host, 3.0f, begin, end); });
  a.compare(name.c_str());
}

// Each thread carries a sum from step to step.
__global__ void strided_sums(int* sums, const int* values, int count) {
  const int first = blockIdx.x * blockDim.x + threadIdx.x, stride = blockDim.x * gridDim.x;
  int sum = 0;
  for (int i = first; i < count; i += stride) sum += values[i];
  sums[first] = sum;
}

static void sums() {
  constexpr int blocks = 1024;
  Array<int> values(kLarge, 1000), totals(blocks * kBlock, 1);
  kernel_row("grid_stride_sum_16M", 7, 1, [&] {
    hipLaunchKernelGGL(strided_sums, blocks, kBlock, 0, stream, totals.device, values.device, kLarge);
  });
  for (int i = 0; i < kLarge; ++i) totals.host[i % totals.count] += values.host[i];
  totals.compare("grid-stride sum");
}

__global__ void tiled_product(float* out, const float* left, const float* right, int size) {
  __shared__ float left_tile[kTile][kTile];
  __shared__ float right_tile[kTile][kTile];
  const int x = threadIdx.x, y = threadIdx.y, column = blockIdx.x * kTile + x, line = blockIdx.y * kTile + y;
  float sum = 0;
  for (int first = 0; first < size; first += kTile) {
    left_tile[y][x] = left[line * size + first + x];
    right_tile[y][x] = right[(first + y) * size + column];
    __syncthreads();
    for (int k = 0; k < kTile; ++k) sum += left_tile[y][k] * right_tile[k][x];
    __syncthreads();
  }
  out[line * size + column] = sum;
}
PLAIN_LOOP product_loop(float* out, const float* left, const float* right, size_t size, size_t begin,
                        size_t end) {
  for (size_t line = begin; line < end; ++line) {
    std::fill_n(out + line * size, size, 0.0f);
    for (size_t k = 0; k < size; ++k) {
      const float factor = left[line * size + k];
      for (size_t column = 0; column < size; ++column)
        out[line * size + column] += factor * right[k * size + column];
    }
  }
}

static void product() {
  constexpr int size = 512;
  Array<float> out(size * size, 1), left(size * size, 13), right(size * size, 7);
  const dim3 grid(size / kTile, size / kTile), block(kTile, kTile);
  kernel_row("tiled_product_512", 7, 1, [&] {
    hipLaunchKernelGGL(tiled_product, grid, block, 0, stream, out.device, left.device, right.device, size);
  });
  loop_row("tiled_product_512_loop", 7, 1, size, [&](size_t begin, size_t end) {
    product_loop(out.host, left.host, right.host, size, begin, end);
  });
  out.compare("tiled product");
}

// Passes each thread's value to its neighbour, with two barriers for each step.
__global__ void rotate(int* values, int steps) {
  __shared__ int ring[kBlock];
  int own = values[blockIdx.x * kBlock + threadIdx.x];
  for (int step = 0; step < steps; ++step) {
    ring[threadIdx.x] = own;
    __syncthreads();
    own = ring[(threadIdx.x + 1) % kBlock];
    __syncthreads();
  }
  values[blockIdx.x * kBlock + threadIdx.x] = own;
}

static void barriers() {
  constexpr int blocks = 64;
  Array<int> values(blocks * kBlock, 1000);
  const auto launch = [&] { hipLaunchKernelGGL(rotate, blocks, kBlock, 0, stream, values.device, kBlock); };
  kernel_row("barrier_per_thread", 7, 1, launch, 2.0 * kBlock * values.count);
  values.compare("barrier");
}

// Short threads, for which the cost of starting and ending counts as much as the barrier's.
__global__ void reverse(int* values) {
  __shared__ int tile[kBlock];
  tile[threadIdx.x] = values[blockIdx.x * kBlock + threadIdx.x];
  __syncthreads();
  values[blockIdx.x * kBlock + threadIdx.x] = tile[kBlock - 1 - threadIdx.x];
}

static void one_barrier() {
  Array<int> values(kSmall, 1000);
  const auto launch = [&] { hipLaunchKernelGGL(reverse, kSmall / kBlock, kBlock, 0, stream, values.device); };
  kernel_row("one_barrier_per_thread", 21, 2, launch, kSmall);
  values.compare("one barrier");
}

__global__ void nothing(int) {}

static void launches() {
  row("empty_launch_and_wait", 21, 200, [] {
    for (int i = 0; i < 200; ++i) {
      hipLaunchKernelGGL(nothing, 1, 1, 0, stream, i);
      HIP(hipStreamSynchronize(stream));
    }
  });
}

static void copies() {
  Array<int> from(64 << 20, 1000), to(64 << 20, 1);
  kernel_row("copy_256M", 7, 1, [&] {
    HIP(hipMemcpyAsync(to.device, from.device, to.bytes(), hipMemcpyDeviceToDevice, stream));
  });
  row("copy_256M_memcpy", 7, 1, [&] { std::memcpy(to.host, from.host, to.bytes()); });
  loop_row("copy_256M_loop", 7, 1, to.count, [&](size_t begin, size_t end) {
    std::memcpy(to.host + begin, from.host + begin, (end - begin) * sizeof(int));
  });
  to.compare("copy");
}

// Allocates and fills. Nothing is freed meanwhile, so that no cache can hand back touched memory.
static void first_touch() {
  constexpr size_t bytes = 64 << 20;
  std::vector<void*> held;
  kernel_row("first_touch_64M", 7, 1, [&] {
    held.push_back(nullptr);
    HIP(hipMalloc(&held.back(), bytes));
    HIP(hipMemsetAsync(held.back(), 1, bytes, stream));
  });
  for (void* memory : held) HIP(hipFree(memory));
  held.clear();
  {
    Team team;
    row("first_touch_64M_loop", 7, 1, [&] {
      held.push_back(mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0));
      require(held.back() != MAP_FAILED, "mmap");
      char* memory = static_cast<char*>(held.back());
      team.run(bytes, [&](size_t begin, size_t end) { std::memset(memory + begin, 1, end - begin); });
    });
  }
  for (void* memory : held) munmap(memory, bytes);
}

int main(int count, char** arguments) {
  const std::vector<std::string> chosen(arguments + 1, arguments + count);
  const auto wanted = [&](const char* group) {
    return chosen.empty() || std::find(chosen.begin(), chosen.end(), group) != chosen.end();
  };
  HIP(hipStreamCreate(&stream));
  if (wanted("square")) squares("256K", kSmall, 64), squares("16M", kLarge, 1);
  if (wanted("triad")) {
    triads("triad_256K", triad, kSmall / kBlock, kSmall, 21, 64);
    triads("triad_16M", triad, kLarge / kBlock, kLarge, 21, 1);
  }
  if (wanted("grid_stride")) {
    triads("grid_stride_256K", strided_triad, 64, kSmall, 21, 4);
    triads("grid_stride_16M", strided_triad, 1024, kLarge, 7, 1);
    sums();
  }
  if (wanted("tiled_product")) product();
  if (wanted("barrier")) barriers();
  if (wanted("one_barrier")) one_barrier();
  if (wanted("empty_launch")) launches();
  if (wanted("copy")) copies();
  if (wanted("first_touch")) first_touch();
  HIP(hipStreamDestroy(stream));
}
