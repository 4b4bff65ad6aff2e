// Votes, shuffles, matches and reductions among the lanes of a warp.
//
// HIP long had no `_sync` functions, so ported programs have macros or functions of their own by those names. Brackets
// keep the macros away from ours, and a template yields to their functions.
#pragma once

#include <type_traits>

#include "../library/bits.h"
#include "sync.h"

namespace __hipshare {
namespace cpu {

// The lane that each kind of shuffle reads, within groups of `width` lanes.
HIPSHARE_INLINE_ unsigned source__shfl(unsigned self, int lane, unsigned width) {
  return (self & ~(width - 1)) + (static_cast<unsigned>(lane) & (width - 1));
}
HIPSHARE_INLINE_ unsigned source__shfl_up(unsigned self, unsigned delta, unsigned width) {
  return delta <= (self & (width - 1)) ? self - delta : self;
}
HIPSHARE_INLINE_ unsigned source__shfl_down(unsigned self, unsigned delta, unsigned width) {
  return delta < width - (self & (width - 1)) ? self + delta : self;
}
HIPSHARE_INLINE_ unsigned source__shfl_xor(unsigned self, int bits, unsigned width) {
  const unsigned other = self ^ static_cast<unsigned>(bits);
  return other <= (self | (width - 1)) ? other : self;
}

}  // namespace cpu
}  // namespace __hipshare

#define HIPSHARE_MASK_ ::__hipshare::cpu::Mask mask

#define HIPSHARE_SHUFFLE_(name, Lane)                                                                   \
  template <class Value>                                                                                \
  HIPSHARE_INLINE_ __hipshare::Shuffled<Value>(name##_sync)(HIPSHARE_MASK_, Value value, Lane lane,\
                                                                int width = warpSize, HIPSHARE_SITE_) { \
    const unsigned group = static_cast<unsigned>(width < warpSize ? width : warpSize);                  \
    const unsigned source = __hipshare::cpu::source##name(__lane_id(), lane, group);                    \
    return __hipshare::cpu::shuffle(mask, value, source, site);                                         \
  }                                                                                                     \
  template <class Value>                                                                                \
  HIPSHARE_INLINE_ __hipshare::Shuffled<Value> name(Value value, Lane lane, int width = warpSize,  \
                                                         HIPSHARE_SITE_) {                              \
    return (name##_sync)(0, value, lane, width, site);                                                  \
  }
HIPSHARE_SHUFFLE_(__shfl, int)
HIPSHARE_SHUFFLE_(__shfl_up, unsigned)
HIPSHARE_SHUFFLE_(__shfl_down, unsigned)
HIPSHARE_SHUFFLE_(__shfl_xor, int)
#undef HIPSHARE_SHUFFLE_

#define HIPSHARE_VOTE_(Result, name, outcome)                                          \
  template <class = void>                                                              \
  HIPSHARE_INLINE_ Result(name##_sync)(HIPSHARE_MASK_, int predicate, HIPSHARE_SITE_) { \
    return outcome;                                                                    \
  }                                                                                    \
  HIPSHARE_INLINE_ Result name(int predicate, HIPSHARE_SITE_) { return (name##_sync)(0, predicate, site); }
HIPSHARE_VOTE_(int, __all, __hipshare::cpu::votes(mask, !predicate, site) == 0)
HIPSHARE_VOTE_(int, __any, __hipshare::cpu::votes(mask, predicate != 0, site) != 0)
HIPSHARE_VOTE_(unsigned long long, __ballot, __hipshare::cpu::votes(mask, predicate != 0, site))
#undef HIPSHARE_VOTE_

HIPSHARE_INLINE_ unsigned long long __ballot64(int predicate, HIPSHARE_SITE_) {
  return __ballot(predicate, site);
}
template <class = void>
HIPSHARE_INLINE_ unsigned long long(__activemask)(HIPSHARE_SITE_) {
  return __ballot(1, site);
}
template <class = void>
HIPSHARE_INLINE_ void(__syncwarp)(HIPSHARE_MASK_ = 0, HIPSHARE_SITE_) {
#ifdef HIPSHARE_AMD_
  __hipshare_warp_barrier();
#else
  __hipshare::cpu::votes(mask, true, site);
#endif
}

template <class Value>
HIPSHARE_INLINE_ unsigned long long(__match_any_sync)(HIPSHARE_MASK_, Value value, HIPSHARE_SITE_) {
  return __hipshare::cpu::matches(mask, value, site);
}

template <class Value>
HIPSHARE_INLINE_ unsigned long long(__match_all_sync)(HIPSHARE_MASK_, Value value, int* all_equal,
                                                     HIPSHARE_SITE_) {
  const unsigned long long equal = __hipshare::cpu::matches(mask, value, site);
  *all_equal = equal == __hipshare::cpu::votes(mask, true, site);
  return *all_equal ? equal : 0;
}

template <class Value>
HIPSHARE_INLINE_ unsigned long long __match_any(Value value, HIPSHARE_SITE_) {
  return (__match_any_sync)(0, value, site);
}

template <class Value>
HIPSHARE_INLINE_ unsigned long long __match_all(Value value, int* all_equal, HIPSHARE_SITE_) {
  return (__match_all_sync)(0, value, all_equal, site);
}

#define HIPSHARE_REDUCE_(name, combination)                                                         \
  template <class Value>                                                                            \
  HIPSHARE_INLINE_ Value(name)(HIPSHARE_MASK_, Value value, HIPSHARE_SITE_) {                       \
    struct Combine {                                                                                \
      HIPSHARE_INLINE_ Value operator()(Value a, Value b) const {                                   \
        return static_cast<Value>(combination);                                                     \
      }                                                                                             \
    };                                                                                              \
    return __hipshare::cpu::reduce(mask, value, Combine(), site);                                   \
  }
HIPSHARE_REDUCE_(__reduce_add_sync, a + b)
HIPSHARE_REDUCE_(__reduce_min_sync, b < a ? b : a)
HIPSHARE_REDUCE_(__reduce_max_sync, a < b ? b : a)
HIPSHARE_REDUCE_(__reduce_and_sync, a& b)
HIPSHARE_REDUCE_(__reduce_or_sync, a | b)
HIPSHARE_REDUCE_(__reduce_xor_sync, a ^ b)
#undef HIPSHARE_REDUCE_
#undef HIPSHARE_MASK_
