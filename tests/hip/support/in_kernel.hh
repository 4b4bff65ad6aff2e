// Cases whose body is a kernel, which checks its own results with EXPECT.
#pragma once
#include "harness.hh"

#include <csignal>

namespace in_kernel {

struct Shared {
  int failed_line;
  int checked;
  alignas(64) unsigned char zeros[4096];
};

inline void run(void (*kernel)(Shared*), dim3 blocks, dim3 threads, const char* file) {
  Shared *shared, result;
  OK(hipMalloc(&shared, sizeof result));
  OK(hipMemset(shared, 0, sizeof result));
  kernel<<<blocks, threads>>>(shared);
  OK(hipGetLastError());
  OK(hipMemcpy(&result, shared, sizeof result, hipMemcpyDeviceToHost));
  harness::check(result.failed_line == 0, "the EXPECT on this line", file, result.failed_line);
  CHECK(result.checked);
  OK(hipFree(shared));
}

__device__ inline void expect(Shared* shared, bool holds, int line) {
  shared->checked = 1;
  if (!holds) atomicCAS(&shared->failed_line, 0, line);
}

}  // namespace in_kernel

// `value`, hidden from the optimiser, so that what is done with it happens on the device.
template <class T>
__device__ T opaque(T value) {
  volatile T hidden = value;
  return hidden;
}

// `CASE(name) IN_KERNEL(blocks, threads) { ... }` runs its body in every thread of such a grid.
#define IN_KERNEL(blocks, threads) IN_KERNEL_AT(__LINE__, blocks, threads)
#define IN_KERNEL_AT(line, blocks, threads) IN_KERNEL_NAMED(line, blocks, threads)
#define IN_KERNEL_NAMED(line, blocks, threads)                                       \
  {                                                                                  \
    extern void launch_##line();                                                     \
    launch_##line();                                                                 \
  }                                                                                  \
  __global__ void kernel_##line(in_kernel::Shared* case_state);                      \
  void launch_##line() { in_kernel::run(kernel_##line, blocks, threads, __FILE__); } \
  __global__ void kernel_##line(in_kernel::Shared* case_state)

#define EXPECT(...) in_kernel::expect(case_state, static_cast<bool>(__VA_ARGS__), __LINE__)

// The last step of a case: a launch whose kernel must fail with `code`. AMD's runtime aborts the process instead, or
// gives a code of its own.
#ifdef __HIPSHARE_AMD__
#define KERNEL_FAILS(code, ...) \
  (std::signal(SIGABRT, [](int) { _exit(0); }), __VA_ARGS__, CHECK(hipDeviceSynchronize() != hipSuccess))
#define NEEDS_TO_OUTLIVE_A_FAULT() SKIP("AMD's runtime aborts the process when a kernel fails")
#else
#define KERNEL_FAILS(code, ...) (__VA_ARGS__, FAILS(code, hipDeviceSynchronize()))
#define NEEDS_TO_OUTLIVE_A_FAULT()
#endif

// Device memory that all threads of the case share, and that starts as zeros.
#define ZEROS(T) reinterpret_cast<T*>(case_state->zeros)
