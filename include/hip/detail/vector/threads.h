// What the rest of the kernel language is made of on the vector route and on the amd back end. cpu/threads.h is the
// portable route's.
#pragma once

#include "../../hip_runtime_api.h"
#include "../cpu/site.h"
#include "../library/vector_types.h"

#define HIPSHARE_INLINE_ __device__ inline __attribute__((always_inline))

#ifdef HIPSHARE_AMD_
#include "../amd/indices.h"
#else
namespace __hipshare {
struct Index {
  unsigned x, y, z;
  HIPSHARE_INLINE_ operator dim3() const { return dim3(x, y, z); }
  HIPSHARE_INLINE_ operator uint3() const { return make_uint3(x, y, z); }
};
}  // namespace __hipshare

// The compiler knows these by their names.
extern const __device__ __hipshare::Index threadIdx, blockIdx, blockDim, gridDim;
extern const __device__ int warpSize;
#endif

HIPSHARE_INLINE_ unsigned __lane_id() { return __hipshare_lane(); }

namespace __hipshare {

// The compiler finds the loops that wait by itself.
HIPSHARE_INLINE_ void yield_in_spin() {}

namespace cpu {

[[noreturn]] HIPSHARE_INLINE_ void assert_fail(const char* expression, const char* file, unsigned line, const char*) {
  __hipshare_assert(file, line, expression);
}
[[noreturn]] HIPSHARE_INLINE_ void trap(Site site) { __hipshare_trap(site.file, site.line); }
HIPSHARE_INLINE_ void barrier(Site site) { __hipshare_barrier(site.file, site.line); }
HIPSHARE_INLINE_ unsigned count(bool predicate, Site site) {
  return __hipshare_count(predicate, site.file, site.line);
}

#ifndef HIPSHARE_AMD_
HIPSHARE_INLINE_ long long nanoseconds() { return clock(); }
HIPSHARE_INLINE_ unsigned long long ask_grid(unsigned operation, Site site) {
  return __hipshare_grid(operation, site.file, site.line);
}
#endif

// A mask without the caller counts as none.
HIPSHARE_INLINE_ unsigned long long group(Mask mask) { return mask.lanes >> __lane_id() & 1 ? mask.lanes : ~0ull; }

HIPSHARE_INLINE_ unsigned long long votes(Mask mask, bool predicate, Site site) {
  return __hipshare_ballot(mask.lanes, predicate, site.file, site.line) & group(mask);
}

template <unsigned count>
HIPSHARE_INLINE_ void shuffle_words(Mask mask, unsigned* words, unsigned source, Site site) {
#ifdef HIPSHARE_AMD_
  *words = __hipshare_shuffle(mask.lanes, *words, source, site.file, site.line);
#else
  const unsigned word = __hipshare_shuffle(mask.lanes, *words, source % 64, site.file, site.line);
  *words = group(mask) >> source % 64 & 1 ? word : 0;
#endif
  if constexpr (count > 1) shuffle_words<count - 1>(mask, words + 1, source, site);
}

template <class Value>
HIPSHARE_INLINE_ Value shuffle(Mask mask, Value value, unsigned source, Site site) {
  unsigned words[(sizeof(Value) + 3) / 4] = {};
  __builtin_memcpy(words, __builtin_addressof(value), sizeof(Value));
  shuffle_words<sizeof words / 4>(mask, words, source, site);
  __builtin_memcpy(static_cast<void*>(__builtin_addressof(value)), words, sizeof(Value));
  return value;
}

// Each turn takes the value of the first lane that has not been matched.
template <class Value>
HIPSHARE_INLINE_ unsigned long long matches(Mask mask, const Value& value, Site site) {
  unsigned long long own = 0;
  for (unsigned long long rest = votes(mask, true, site); rest != 0;) {
    const Value first = shuffle(mask, value, static_cast<unsigned>(__builtin_ctzll(rest)), site);
    const auto byte = [](const Value& of, unsigned i) { return reinterpret_cast<const char*>(__builtin_addressof(of))[i]; };
    bool is_equal = true;
    for (unsigned i = 0; i < sizeof(Value); ++i) is_equal &= byte(first, i) == byte(value, i);
    const unsigned long long equal = votes(mask, is_equal, site);
    if (is_equal) own = equal;
    rest &= ~equal;
  }
  return own;
}

template <class Value, class Combine>
HIPSHARE_INLINE_ Value reduce(Mask mask, Value value, Combine combine, Site site) {
  unsigned long long rest = votes(mask, true, site);
  if (__is_integral(Value) && rest == ~0ull >> (64 - warpSize)) {
    for (unsigned step = 1; step < static_cast<unsigned>(warpSize); step *= 2) {
      value = combine(value, shuffle(mask, value, __lane_id() ^ step, site));
    }
    return value;
  }
  Value result = value;
  for (bool is_first = true; rest != 0; rest &= rest - 1, is_first = false) {
    const Value next = shuffle(mask, value, static_cast<unsigned>(__builtin_ctzll(rest)), site);
    result = is_first ? next : combine(result, next);
  }
  return result;
}

}  // namespace cpu
}  // namespace __hipshare
