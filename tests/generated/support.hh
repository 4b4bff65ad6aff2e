// What generated kernels are written with, and the program that prints a digest of each one's results.
#include <hip/hip_runtime.h>

#include <cstdio>
#include <vector>

typedef unsigned U;
typedef unsigned long long Lanes;
constexpr U kInputs = 4096, kMostThreads = 2048, kSlots = 22, kSums = 68;
constexpr U kOutputs = kMostThreads * kSlots + kSums;

// The vector route needs nothing to keep a warp's lanes in step.
#ifdef __HIPSHARE_VECTOR__
#define IN_STEP(lanes)
#else
#define IN_STEP(lanes) __syncwarp(lanes)
#endif

#define KERNEL(name) __global__ void name(U* out, const U* in, int n)
#define START                                                                                     \
  const U size = blockDim.x * blockDim.y * blockDim.z, all = size * gridDim.x * gridDim.y;        \
  const U id = (blockIdx.y * gridDim.x + blockIdx.x) * size + t, lane = __lane_id();              \
  const int x = blockIdx.x * blockDim.x + threadIdx.x;                                            \
  const U width = size - (t - lane) < U(warpSize) ? size - (t - lane) : warpSize;                 \
  const Lanes m0 = ~0ull >> (64 - width);                                                         \
  U *sums = out + kMostThreads * kSlots, a = in[id], b = t, c = n, d = in[blockIdx.x], local[8] = {}; \
  Mixed mixed[3] = {};                                                                            \
  __shared__ U common[256], totals[8];                                                            \
  __shared__ volatile U beside[256];
#define FINISH                                                                                    \
  out[id] = a + 3 * b + 5 * c + 7 * d + local[a % 8] + mixed[b % 3].byte + U(mixed[c % 3].wide >> 9); \
  return

struct Mixed {
  unsigned char byte;
  short half;
  Lanes wide;
};

template <class T, class Index>
__device__ U read(const U* in, Index index) {
  return static_cast<Lanes>(index) < kInputs * sizeof(U) / sizeof(T) ? U(reinterpret_cast<const T*>(in)[index]) : 1;
}

// The fields of a record in an array of them, from the last to the first.
template <class T, int kFields, class Index>
__device__ U read_record(const U* in, Index index) {
  if (static_cast<Lanes>(index) >= kInputs * sizeof(U) / sizeof(T) / kFields) return 2;
  const T* all = reinterpret_cast<const T*>(in);
  return (kFields > 3 ? 7 * U(all[kFields * index + 3]) : 0) + (kFields > 2 ? 5 * U(all[kFields * index + 2]) : 0) +
         3 * U(all[kFields * index + 1]) + U(all[kFields * index]);
}

template <class T, int kFields>
__device__ void write_record(U* out, U index, U one, U other) {
  T* record = reinterpret_cast<T*>(out) + kFields * Lanes(index);
  record[1] = T(one), record[0] = T(other);
  if constexpr (kFields > 2) record[2] = T(one ^ other);
  if constexpr (kFields > 3) record[3] = T(7);
}

__device__ U digits(U value) { return value < 10 ? value : digits(value / 16) * 3 + digits(value % 8); }
__device__ __noinline__ U with_thread(U value) { return value * 9 + threadIdx.x + blockIdx.y; }
__device__ U (*functions[2])(U) = {digits, with_thread};

// Adds to one of two totals, each behind a lock of its own.
__device__ void add_locked(U* sums, U which, U value) {
  U* lock = sums + 64 + 2 * (which % 2);
#ifdef __HIPSHARE_AMD__
  // A lane that spins would keep its own wavefront's holder from going on, so they take turns.
  for (Lanes rest = __ballot(1); rest != 0; rest &= rest - 1, __syncwarp())
    if (__lane_id() == __ffsll(rest) - 1)
#endif
  {
    while (atomicCAS(lock, 0, 1) != 0) {}
    __threadfence();
    static_cast<volatile U*>(lock)[1] += value;
    __threadfence();
    atomicExch(lock, 0);
  }
}

struct Launch {
  void (*kernel)(U*, const U*, int);
  dim3 grid, block;
  int n;
};

int report(const std::vector<Launch>& launches) {
  std::vector<U> words(kOutputs);
  U *in, *out, state = 1;
  for (U& word : words) word = (state = state * 1664525 + 1013904223) >> state % 29;
  if (hipMalloc(&in, kInputs * sizeof(U)) || hipMalloc(&out, kOutputs * sizeof(U))) return 1;
  if (hipMemcpy(in, words.data(), kInputs * sizeof(U), hipMemcpyHostToDevice)) return 1;
  for (const Launch& launch : launches) {
    if (hipMemset(out, 0, kOutputs * sizeof(U))) return 1;
    launch.kernel<<<launch.grid, launch.block>>>(out, in, launch.n);
    const hipError_t result = hipMemcpy(words.data(), out, kOutputs * sizeof(U), hipMemcpyDeviceToHost);
    Lanes digest = 0;
    for (U word : words) digest = (digest ^ word) * 0x100000001b3 + 1;
    std::printf("%s %016llx\n", hipGetErrorName(result), digest);
  }
  return 0;
}
