// All that the vector compiler gives device code. crates/vector/src/primitives.rs says what each does.
#pragma once

extern "C" {
__device__ unsigned __hipshare_lane() __attribute__((const));
__device__ void __hipshare_barrier(const char* file, unsigned line);
__device__ unsigned __hipshare_count(bool predicate, const char* file, unsigned line);
__device__ unsigned long long __hipshare_ballot(unsigned long long lanes, bool predicate, const char* file,
                                                unsigned line);
__device__ unsigned __hipshare_shuffle(unsigned long long lanes, unsigned word, unsigned source, const char* file,
                                       unsigned line);
__device__ unsigned long long __hipshare_grid(unsigned operation, const char* file, unsigned line);
__device__ void __hipshare_pause();
[[noreturn]] __device__ void __hipshare_assert(const char* file, unsigned line, const char* expression);
[[noreturn]] __device__ void __hipshare_trap(const char* file, unsigned line);
}
