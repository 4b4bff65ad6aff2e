// The ways in which HIP's device code may fail on purpose.
#pragma once

// The library uses this whether or not the program has assertions on.
#ifdef __CUDACC_RTC__
__device__ inline void __assert_fail(const char* expression, const char* file, unsigned line, const char* function) {
  __assertfail(expression, file, line, function, 1);
}
#else
extern "C" __host__ __device__ void __assert_fail(const char*, const char*, unsigned, const char*) noexcept;
#endif

// Only the pass that compiles device code sees this, so the host keeps the C library's.
#ifdef __CUDA_ARCH__
#pragma nv_diagnostic push
#pragma nv_diag_suppress 20040  // That a host function is made a device function too.
extern "C" __host__ __device__ inline void abort() noexcept {
  __trap();
  __builtin_unreachable();
}
#pragma nv_diagnostic pop
#endif
