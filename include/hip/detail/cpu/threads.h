// What the rest of the kernel language is made of on the portable route: the ways in which a thread waits, gives
// way or fails. vector/threads.h is the vector route's.
#pragma once

#include <stdlib.h>
#include <time.h>

#include "indices.h"
#include "site.h"

extern "C" void __assert_fail(const char*, const char*, unsigned, const char*) noexcept
    __attribute__((__noreturn__));

namespace __hipshare {
namespace cpu {

HIPSHARE_INLINE_ Request request_at(Site site, Kind kind) { return {kind, site.line, site.file}; }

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
  Request request = request_at(site, Kind::trap);
  if (link.suspend) suspend(request);
  ::abort();
}

inline void fail_launch(const char* file, unsigned line, const char* why) {
  AssertionRequest request = {{Kind::refusal, line, file}, why};
  if (link.suspend) suspend(request.head);
}

// Put in a function that names a device variable, if the linker may lead another file's kernel there.
template <class Line>
constexpr void refuse_foreign(unsigned own_file, const char* file, Line line, const char* why) {
  if (!__builtin_is_constant_evaluated() && running_file && running_file != own_file) fail_launch(file, line, why);
}

// Threads that each spin on the clock for a while must do so side by side, not one after another.
inline long long nanoseconds() {
  give_way<16>(Kind::spin);
  timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * 1000000000ll + now.tv_nsec;
}

inline clock_t clock() { return link.suspend ? nanoseconds() : ::clock(); }

HIPSHARE_INLINE_ void barrier(Site site) {
  Request request = request_at(site, Kind::barrier);
  suspend(request);
}

HIPSHARE_INLINE_ unsigned count(bool predicate, Site site) {
  CountRequest request = {request_at(site, Kind::count), predicate};
  suspend(request.head);
  return request.count;
}

HIPSHARE_INLINE_ unsigned long long ask_grid(unsigned operation, Site site) {
  GridRequest request = {request_at(site, Kind::grid), operation, 0};
  suspend(request.head);
  return request.answer;
}

struct Meeting : WarpRequest {
  HIPSHARE_INLINE_ Meeting(Kind kind, Mask lanes, Site site, unsigned argument, unsigned bytes = 0,
                           const void* in = nullptr, void* out = nullptr,
                           void (*fold)(void*, const void*) = nullptr) {
    head = request_at(site, kind);
    mask = lanes.lanes;
    operand = argument;
    size = bytes;
    value = in;
    result = out;
    combine = fold;
    suspend(head);
  }
};

// Waits for the lanes that are in earlier branches. The arms of one branch take turns this way.
template <unsigned order>
HIPSHARE_INLINE_ void rejoin() {
  if (link.suspend) Meeting(Kind::rejoin, 0, Site("", static_cast<int>(order)), 0);
}

// Declared around each branch that holds a warp function without a mask, so that the lanes which
// part there leave it together.
template <unsigned order>
struct Rejoin {
  HIPSHARE_INLINE_ ~Rejoin() { rejoin<order>(); }
};

// Put before a call that lanes may skip with no place to rejoin. It is refused if some have run ahead.
constexpr void refuse_strays(int call, unsigned first_order, const char* file, unsigned line, const char* why) {
  if (__builtin_is_constant_evaluated() || !link.suspend) return;
  if (Meeting(Kind::strays, 0, Site("", call), first_order).ballot) fail_launch(file, line, why);
}

HIPSHARE_INLINE_ unsigned long long votes(Mask mask, bool predicate, Site site) {
  return Meeting(Kind::vote, mask, site, predicate).ballot;
}

template <class Value>
HIPSHARE_INLINE_ unsigned long long matches(Mask mask, const Value& value, Site site) {
  return Meeting(Kind::match, mask, site, 0, sizeof(Value), __builtin_addressof(value)).ballot;
}

template <class Value>
HIPSHARE_INLINE_ Value shuffle(Mask mask, Value value, unsigned source, Site site) {
  Value result = value;
  Meeting(Kind::shuffle, mask, site, source, sizeof(Value), __builtin_addressof(value), __builtin_addressof(result));
  return result;
}

template <class Value, class Combine>
HIPSHARE_INLINE_ Value reduce(Mask mask, Value value, Combine, Site site) {
  const auto fold = [](void* sum, const void* next) {
    *static_cast<Value*>(sum) = Combine()(*static_cast<Value*>(sum), *static_cast<const Value*>(next));
  };
  Value result = value;
  Meeting(Kind::reduce, mask, site, 0, sizeof(Value), __builtin_addressof(value), __builtin_addressof(result), fold);
  return result;
}

}  // namespace cpu

// For a thread that may be waiting in a loop for another thread of its block.
HIPSHARE_INLINE_ void yield_in_spin() { cpu::give_way<64>(cpu::Kind::spin); }

}  // namespace __hipshare
