// The atomics of the cpu back end. Every scope is the whole system, and every order is the strongest,
// which costs nothing more on x86-64. They are templates, so a program's own overloads take precedence.
#pragma once

#include "../cpu/sync.h"
#include "atomic_types.h"
#include "bits.h"

HIPSHARE_BEGIN_DEVICE_

namespace __hipshare {

// Replaces the value at `address` by `change(value)`, and returns the old one.
template <class T, class Change>
inline T atomic_change(T* address, Change change) {
  T old, next;
  __atomic_load(address, &old, __ATOMIC_RELAXED);
  do {
    next = change(old);
  } while (!__atomic_compare_exchange(address, &old, &next, true, __ATOMIC_SEQ_CST, __ATOMIC_RELAXED));
  return old;
}

template <class T>
inline T fetch_add(T* address, T value) {
  return __atomic_fetch_add(address, value, __ATOMIC_SEQ_CST);
}
#ifndef __HIPSHARE_VECTOR__
inline float fetch_add(float* address, float value) {
  return atomic_change(address, [value](float old) { return old + value; });
}
inline double fetch_add(double* address, double value) {
  return atomic_change(address, [value](double old) { return old + value; });
}
#endif

template <class T>
inline T fetch_sub(T* address, T value) {
  return __atomic_fetch_sub(address, value, __ATOMIC_SEQ_CST);
}
inline float fetch_sub(float* address, float value) { return fetch_add(address, -value); }
inline double fetch_sub(double* address, double value) { return fetch_add(address, -value); }

template <class T>
inline T exchange(T* address, T value) {
  T old;
  __atomic_exchange(address, &value, &old, __ATOMIC_SEQ_CST);
  return old;
}

// Stores `value` unless what is there is already as large, or as small.
template <bool largest, class T>
inline T fetch_extreme(T* address, T value) {
#ifdef __HIPSHARE_VECTOR__
  if constexpr (__is_integral(T)) {
    return largest ? __atomic_fetch_max(address, value, __ATOMIC_SEQ_CST) : __atomic_fetch_min(address, value, __ATOMIC_SEQ_CST);
  }
#endif
  T old;
  __atomic_load(address, &old, __ATOMIC_SEQ_CST);
  while ((largest ? old < value : value < old) &&
         !__atomic_compare_exchange(address, &old, &value, true, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST)) {
  }
  return old;
}

// Counts up or down between zero and `limit`, and round again.
template <bool up>
inline unsigned fetch_wrapping(unsigned* address, unsigned limit) {
#ifdef __HIPSHARE_VECTOR__
  return up ? __builtin_amdgcn_atomic_inc32(address, limit, __ATOMIC_SEQ_CST, "")
            : __builtin_amdgcn_atomic_dec32(address, limit, __ATOMIC_SEQ_CST, "");
#else
  return atomic_change(address, [limit](unsigned old) {
    return up ? (old >= limit ? 0 : old + 1) : old == 0 || old > limit ? limit : old - 1;
  });
#endif
}

}  // namespace __hipshare

// `is_poll` says, from `old` and `value`, whether memory was left as it was, as in a waiting loop.
#define HIPSHARE_ATOMIC_(name, kind, operation, is_poll)                       \
  template <class T>                                                           \
  inline T name(T* address, typename __hipshare::atomic_type<T>::kind value) { \
    const T old = operation;                                                   \
    if (is_poll) __hipshare::yield_in_spin();                                  \
    return old;                                                                \
  }

#define HIPSHARE_SCOPE_(scope)                                                                               \
  HIPSHARE_ATOMIC_(atomicAdd##scope, number, __hipshare::fetch_add(address, value),                          \
                   __hipshare::identical(value, T()))                                                        \
  HIPSHARE_ATOMIC_(atomicSub##scope, number, __hipshare::fetch_sub(address, value),                          \
                   __hipshare::identical(value, T()))                                                        \
  HIPSHARE_ATOMIC_(atomicExch##scope, number, __hipshare::exchange(address, value),                          \
                   __hipshare::identical(old, value))                                                        \
  HIPSHARE_ATOMIC_(atomicMin##scope, number, __hipshare::fetch_extreme<false>(address, value),               \
                   !(value < old))                                                                           \
  HIPSHARE_ATOMIC_(atomicMax##scope, number, __hipshare::fetch_extreme<true>(address, value),                \
                   !(old < value))                                                                           \
  HIPSHARE_ATOMIC_(atomicAnd##scope, integer, __atomic_fetch_and(address, value, __ATOMIC_SEQ_CST),          \
                   (old & value) == old)                                                                     \
  HIPSHARE_ATOMIC_(atomicOr##scope, integer, __atomic_fetch_or(address, value, __ATOMIC_SEQ_CST),            \
                   (old | value) == old)                                                                     \
  HIPSHARE_ATOMIC_(atomicXor##scope, integer, __atomic_fetch_xor(address, value, __ATOMIC_SEQ_CST),          \
                   value == 0)                                                                               \
  template <class T>                                                                                         \
  inline T atomicCAS##scope(T* address, typename __hipshare::atomic_type<T>::comparable expected,            \
                            typename __hipshare::atomic_type<T>::comparable value) {                         \
    if (!__atomic_compare_exchange(address, &expected, &value, false, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST) || \
        __hipshare::identical(expected, value))                                                              \
      __hipshare::yield_in_spin();                                                                           \
    return expected;                                                                                         \
  }                                                                                                          \
  inline unsigned atomicInc##scope(unsigned* address, unsigned limit) {                                      \
    return __hipshare::fetch_wrapping<true>(address, limit);                                                 \
  }                                                                                                          \
  inline unsigned atomicDec##scope(unsigned* address, unsigned limit) {                                      \
    return __hipshare::fetch_wrapping<false>(address, limit);                                                \
  }

HIPSHARE_SCOPE_()
HIPSHARE_SCOPE_(_block)
HIPSHARE_SCOPE_(_system)

#undef HIPSHARE_ATOMIC_
#undef HIPSHARE_SCOPE_

HIPSHARE_END_DEVICE_
