// What vector/primitives.h declares, made of an AMD GPU's instructions, so that the vector route's headers serve
// the amd back end too. A call's place in the source is of no use here, and is optimised away.
#pragma once

#define HIPSHARE_PRIMITIVE_ __device__ inline __attribute__((always_inline))

// The compiler has this one only where a wavefront has 32 lanes.
#if __has_builtin(__builtin_amdgcn_ballot_w32)
#define HIPSHARE_LANES_ 32
#else
#define HIPSHARE_LANES_ 64
#endif

extern "C" {
__device__ __UINT64_TYPE__ __ockl_fprintf_stderr_begin();
__device__ __UINT64_TYPE__ __ockl_fprintf_append_string_n(__UINT64_TYPE__ message, const char* text,
                                                          __UINT64_TYPE__ bytes, unsigned is_last);
__device__ __UINT64_TYPE__ __ockl_fprintf_append_args(__UINT64_TYPE__ message, unsigned count, __UINT64_TYPE__,
                                                      __UINT64_TYPE__, __UINT64_TYPE__, __UINT64_TYPE__, __UINT64_TYPE__,
                                                      __UINT64_TYPE__, __UINT64_TYPE__, unsigned is_last);
}

HIPSHARE_PRIMITIVE_ unsigned __hipshare_lane() {
  const unsigned below_32 = __builtin_amdgcn_mbcnt_lo(~0u, 0);
  const unsigned lane = HIPSHARE_LANES_ == 32 ? below_32 : __builtin_amdgcn_mbcnt_hi(~0u, below_32);
  __builtin_assume(lane < HIPSHARE_LANES_);
  return lane;
}

// The instruction alone orders no memory.
HIPSHARE_PRIMITIVE_ void __hipshare_barrier(const char*, unsigned) {
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup");
  __builtin_amdgcn_s_barrier();
  __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup");
}

// A wavefront's lanes run in step, so only the compiler must be kept from moving accesses.
HIPSHARE_PRIMITIVE_ void __hipshare_warp_barrier() {
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "wavefront");
  __builtin_amdgcn_wave_barrier();
  __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "wavefront");
}

// Every thread clears the total, since any may have returned.
HIPSHARE_PRIMITIVE_ unsigned __hipshare_count(bool predicate, const char* file, unsigned line) {
  __shared__ unsigned total;
  __hip_atomic_store(&total, 0u, __ATOMIC_RELAXED, __HIP_MEMORY_SCOPE_WORKGROUP);
  __hipshare_barrier(file, line);
  if (predicate) __hip_atomic_fetch_add(&total, 1u, __ATOMIC_RELAXED, __HIP_MEMORY_SCOPE_WORKGROUP);
  __hipshare_barrier(file, line);
  const unsigned result = total;
  __hipshare_barrier(file, line);
  return result;
}

// These two cannot wait for lanes. Those that a mask names must be at work, as HIP demands.
HIPSHARE_PRIMITIVE_ unsigned long long __hipshare_ballot(unsigned long long, bool predicate, const char*, unsigned) {
  return __builtin_amdgcn_ballot_w64(predicate);
}

HIPSHARE_PRIMITIVE_ unsigned __hipshare_shuffle(unsigned long long, unsigned word, unsigned source, const char*,
                                                unsigned) {
#if HIPSHARE_LANES_ == 64 && (defined(__GFX10__) || defined(__GFX11__))
  // With -mwavefrontsize64 these GPUs permute within each half alone.
  unsigned result = 0;
  for (unsigned lane = 0; lane < 64; ++lane) {
    const unsigned read = static_cast<unsigned>(__builtin_amdgcn_readlane(word, lane));
    result = lane == source ? read : result;
  }
  return result;
#else
  return static_cast<unsigned>(__builtin_amdgcn_ds_bpermute(static_cast<int>(4 * source), static_cast<int>(word)));
#endif
}

[[noreturn]] HIPSHARE_PRIMITIVE_ void __hipshare_trap(const char*, unsigned) { __builtin_trap(); }

// The host writes the message to standard error before the lane goes on.
[[noreturn]] __device__ inline __attribute__((noinline, cold)) void __hipshare_assert(const char* file, unsigned line,
                                                                                      const char* expression) {
  const auto add = [](__UINT64_TYPE__ message, const char* text, bool is_last) {
    __UINT64_TYPE__ bytes = 1;
    while (text[bytes - 1] != 0) ++bytes;
    return __ockl_fprintf_append_string_n(message, text, bytes, is_last);
  };
  const auto message = add(add(__ockl_fprintf_stderr_begin(), "%s:%u: Assertion `%s' failed.\n", false), file, false);
  add(__ockl_fprintf_append_args(message, 1, line, 0, 0, 0, 0, 0, 0, false), expression, true);
  __builtin_trap();
}

#undef HIPSHARE_PRIMITIVE_
