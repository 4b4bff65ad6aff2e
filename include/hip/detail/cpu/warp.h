// Votes, shuffles, matches and reductions among the lanes of a warp.
#pragma once

#include <type_traits>

#include "sync.h"

namespace __hipshare {
namespace cpu {

// The lanes that a call waits for. CUDA's full mask, 0xffffffff, means a whole warp of 64 too.
struct Mask {
  unsigned long long lanes;
  template <class Value, class = decltype(Value() & 1u)>
  HIPSHARE_INLINE_ Mask(Value bits)
      : lanes(sizeof(Value) == 4 && static_cast<unsigned>(bits) == ~0u
                  ? ~0ull
                  : static_cast<unsigned long long>(bits)) {}
};

// What a shuffle returns. Small integers are promoted, as HIP's overloads do.
template <class Value>
using Shuffled = typename std::conditional<std::is_integral<Value>::value && sizeof(Value) < sizeof(int), int,
                                           Value>::type;

struct Meeting : WarpRequest {
  HIPSHARE_INLINE_ Meeting(Kind kind, Mask lanes, Site site, unsigned argument, unsigned bytes = 0,
                           const void* in = nullptr, void* out = nullptr,
                           void (*fold)(void*, const void*) = nullptr) {
    head = site.request(kind);
    mask = lanes.lanes;
    operand = argument;
    size = bytes;
    value = in;
    result = out;
    combine = fold;
    suspend(head);
  }
  bool unanimous() const { return ballot == members; }
};

// Declared around each branch that holds a warp function without a mask, so that the lanes which
// part there leave it together.
template <unsigned order>
struct Rejoin {
  HIPSHARE_INLINE_ ~Rejoin() {
    if (link.suspend) Meeting(Kind::rejoin, 0, Site("", static_cast<int>(order)), 0);
  }
};

HIPSHARE_INLINE_ Meeting vote(Mask mask, int predicate, Site site) {
  return Meeting(Kind::vote, mask, site, predicate != 0);
}

template <class Value>
HIPSHARE_INLINE_ Meeting match(Mask mask, const Value& value, Site site) {
  return Meeting(Kind::match, mask, site, 0, sizeof(Value), __builtin_addressof(value));
}

template <class Value>
HIPSHARE_INLINE_ Value exchange(Kind kind, Mask mask, Value value, unsigned source, Site site,
                                void (*combine)(void*, const void*) = nullptr) {
  Value result = value;
  Meeting(kind, mask, site, source, sizeof(Value), __builtin_addressof(value), __builtin_addressof(result),
          combine);
  return result;
}

// The lane that each kind of shuffle reads, within groups of `width` lanes.
inline unsigned source__shfl(unsigned self, int lane, unsigned width) {
  return (self & ~(width - 1)) + (static_cast<unsigned>(lane) & (width - 1));
}
inline unsigned source__shfl_up(unsigned self, unsigned delta, unsigned width) {
  return delta <= (self & (width - 1)) ? self - delta : self;
}
inline unsigned source__shfl_down(unsigned self, unsigned delta, unsigned width) {
  return delta < width - (self & (width - 1)) ? self + delta : self;
}
inline unsigned source__shfl_xor(unsigned self, int bits, unsigned width) {
  const unsigned other = self ^ static_cast<unsigned>(bits);
  return other <= (self | (width - 1)) ? other : self;
}

}  // namespace cpu
}  // namespace __hipshare

#define HIPSHARE_MASK_ ::__hipshare::cpu::Mask mask

#define HIPSHARE_SHUFFLE_(name, Lane)                                                                   \
  template <class Value>                                                                                \
  HIPSHARE_INLINE_ __hipshare::cpu::Shuffled<Value> name##_sync(HIPSHARE_MASK_, Value value, Lane lane, \
                                                                int width = warpSize, HIPSHARE_SITE_) { \
    const unsigned group = static_cast<unsigned>(width < warpSize ? width : warpSize);                  \
    const unsigned source = __hipshare::cpu::source##name(__lane_id(), lane, group);                    \
    return __hipshare::cpu::exchange(__hipshare::cpu::Kind::shuffle, mask, value, source, site);        \
  }                                                                                                     \
  template <class Value>                                                                                \
  HIPSHARE_INLINE_ __hipshare::cpu::Shuffled<Value> name(Value value, Lane lane, int width = warpSize,  \
                                                         HIPSHARE_SITE_) {                              \
    return name##_sync(0, value, lane, width, site);                                                    \
  }
HIPSHARE_SHUFFLE_(__shfl, int)
HIPSHARE_SHUFFLE_(__shfl_up, unsigned)
HIPSHARE_SHUFFLE_(__shfl_down, unsigned)
HIPSHARE_SHUFFLE_(__shfl_xor, int)
#undef HIPSHARE_SHUFFLE_

#define HIPSHARE_VOTE_(Result, name, outcome)                                          \
  HIPSHARE_INLINE_ Result name##_sync(HIPSHARE_MASK_, int predicate, HIPSHARE_SITE_) { \
    return __hipshare::cpu::vote(mask, predicate, site).outcome;                       \
  }                                                                                    \
  HIPSHARE_INLINE_ Result name(int predicate, HIPSHARE_SITE_) { return name##_sync(0, predicate, site); }
HIPSHARE_VOTE_(int, __all, unanimous())
HIPSHARE_VOTE_(int, __any, ballot != 0)
HIPSHARE_VOTE_(unsigned long long, __ballot, ballot)
#undef HIPSHARE_VOTE_

HIPSHARE_INLINE_ unsigned long long __ballot64(int predicate, HIPSHARE_SITE_) {
  return __ballot(predicate, site);
}
HIPSHARE_INLINE_ unsigned long long __activemask(HIPSHARE_SITE_) { return __ballot(1, site); }
HIPSHARE_INLINE_ void __syncwarp(HIPSHARE_MASK_ = 0, HIPSHARE_SITE_) { __ballot_sync(mask, 1, site); }

template <class Value>
HIPSHARE_INLINE_ unsigned long long __match_any_sync(HIPSHARE_MASK_, Value value, HIPSHARE_SITE_) {
  return __hipshare::cpu::match(mask, value, site).ballot;
}

template <class Value>
HIPSHARE_INLINE_ unsigned long long __match_all_sync(HIPSHARE_MASK_, Value value, int* all_equal,
                                                     HIPSHARE_SITE_) {
  const __hipshare::cpu::Meeting meeting = __hipshare::cpu::match(mask, value, site);
  *all_equal = meeting.unanimous();
  return meeting.unanimous() ? meeting.members : 0;
}

template <class Value>
HIPSHARE_INLINE_ unsigned long long __match_any(Value value, HIPSHARE_SITE_) {
  return __match_any_sync(0, value, site);
}

template <class Value>
HIPSHARE_INLINE_ unsigned long long __match_all(Value value, int* all_equal, HIPSHARE_SITE_) {
  return __match_all_sync(0, value, all_equal, site);
}

#define HIPSHARE_REDUCE_(name, combination)                                                         \
  template <class Value>                                                                            \
  HIPSHARE_INLINE_ Value name(HIPSHARE_MASK_, Value value, HIPSHARE_SITE_) {                        \
    const auto combine = [](void* result, const void* other) {                                      \
      const Value a = *static_cast<Value*>(result), b = *static_cast<const Value*>(other);          \
      *static_cast<Value*>(result) = static_cast<Value>(combination);                               \
    };                                                                                              \
    return __hipshare::cpu::exchange(__hipshare::cpu::Kind::reduce, mask, value, 0, site, combine); \
  }
HIPSHARE_REDUCE_(__reduce_add_sync, a + b)
HIPSHARE_REDUCE_(__reduce_min_sync, b < a ? b : a)
HIPSHARE_REDUCE_(__reduce_max_sync, a < b ? b : a)
HIPSHARE_REDUCE_(__reduce_and_sync, a& b)
HIPSHARE_REDUCE_(__reduce_or_sync, a | b)
HIPSHARE_REDUCE_(__reduce_xor_sync, a ^ b)
#undef HIPSHARE_REDUCE_
#undef HIPSHARE_MASK_
