// Barriers, fences, clocks, and the ways in which a thread gives way or fails.
#pragma once

#include <stdlib.h>
#include <time.h>

#include "indices.h"

extern "C" void __assert_fail(const char*, const char*, unsigned, const char*) noexcept
    __attribute__((__noreturn__));

// A last parameter that records where its function was called from.
#define HIPSHARE_SITE_ \
  ::__hipshare::cpu::Site site = ::__hipshare::cpu::Site(__builtin_FILE(), __builtin_LINE())

namespace __hipshare {
namespace cpu {

struct Site {
  const char* file;
  unsigned line;
  HIPSHARE_INLINE_ Site(const char* name, int number) : file(name), line(static_cast<unsigned>(number)) {}
  HIPSHARE_INLINE_ Request request(Kind kind) const { return {kind, line, file}; }
};

// Everything that leads here is inlined: after a switch of fibers, a return would be mispredicted.
HIPSHARE_INLINE_ void suspend(Request& request) { link.suspend(link.scheduler, &request); }

// Lets the block's other threads run, once in `calls` calls.
template <unsigned calls>
HIPSHARE_INLINE_ void give_way(Kind kind) {
  enum : unsigned { patience = 256 };
  impatience = static_cast<Word>(impatience + patience / calls);
  if (impatience < unsigned{patience}) return;
  impatience = Word();
  Request request;
  request.kind = kind;
  if (link.suspend) suspend(request);
}

// Put before each step of a grid-stride loop. Left alone, one thread would walk the whole array and
// use one word of each cache line, which would be gone before its neighbour came for the next.
HIPSHARE_INLINE_ void stride() { give_way<4>(Kind::yield); }

// These stand for the C library's functions in device code, which the host may run too.
[[noreturn]] inline void assert_fail(const char* expression, const char* file, unsigned line,
                                     const char* function) {
  AssertionRequest request = {{Kind::assertion, line, file}, expression};
  if (link.suspend) suspend(request.head);
  ::__assert_fail(expression, file, line, function);
}

[[noreturn]] inline void trap(HIPSHARE_SITE_) {
  Request request = site.request(Kind::trap);
  if (link.suspend) suspend(request);
  ::abort();
}

// Threads that each spin on the clock for a while must do so side by side, not one after another.
inline long long nanoseconds() {
  give_way<16>(Kind::spin);
  timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * 1000000000ll + now.tv_nsec;
}

inline clock_t clock() { return link.suspend ? nanoseconds() : ::clock(); }

}  // namespace cpu

// For a thread that may be waiting in a loop for another thread of its block.
HIPSHARE_INLINE_ void yield_in_spin() { cpu::give_way<64>(cpu::Kind::spin); }

}  // namespace __hipshare

HIPSHARE_INLINE_ void __syncthreads(HIPSHARE_SITE_) {
  __hipshare::cpu::Request request = site.request(__hipshare::cpu::Kind::barrier);
  suspend(request);
}

HIPSHARE_INLINE_ int __syncthreads_count(int predicate, HIPSHARE_SITE_) {
  __hipshare::cpu::CountRequest request = {site.request(__hipshare::cpu::Kind::count), predicate != 0};
  suspend(request.head);
  return static_cast<int>(request.count);
}

HIPSHARE_INLINE_ int __syncthreads_or(int predicate, HIPSHARE_SITE_) {
  return __syncthreads_count(predicate, site) != 0;
}

HIPSHARE_INLINE_ int __syncthreads_and(int predicate, HIPSHARE_SITE_) {
  return __syncthreads_count(!predicate, site) == 0;
}

// A block's threads share one host thread. A fence in a loop is a sign of waiting.
inline void __threadfence_block() {
  __atomic_signal_fence(__ATOMIC_SEQ_CST);
  __hipshare::yield_in_spin();
}
inline void __threadfence() {
  __sync_synchronize();
  __threadfence_block();
}
inline void __threadfence_system() { __threadfence(); }

[[noreturn]] inline void __trap(HIPSHARE_SITE_) { trap(site); }

inline long long clock64() { return __hipshare::cpu::nanoseconds(); }
inline long long __clock64() { return clock64(); }
inline long long __clock() { return clock64(); }
inline long long wall_clock64() { return clock64(); }
