// The atomics of the amd back end. As in HIP they are relaxed, and hold within the device unless their name says
// otherwise. They are templates, so a program's own overloads take precedence.
#pragma once

#include "../cpu/sync.h"
#include "../library/atomic_types.h"

// Newer compilers take memory to be the device's own and coarse-grained unless they are told, and then use instructions
// that do nothing in other memory. Older ones use those only under -munsafe-fp-atomics.
#if __has_extension(clang_atomic_attributes)
#define HIPSHARE_ANY_MEMORY_ [[clang::atomic(fine_grained_memory, remote_memory)]]
#define HIPSHARE_OWN_MEMORY_ [[clang::atomic(no_fine_grained_memory, no_remote_memory, ignore_denormal_mode)]]
#else
#define HIPSHARE_ANY_MEMORY_
#define HIPSHARE_OWN_MEMORY_
#endif

HIPSHARE_BEGIN_DEVICE_

namespace __hipshare {

// Whether an atomic is to work in any memory. For the rest the compiler's flags decide.
template <class T>
constexpr bool is_for_any_memory(int scope) {
#ifndef __AMDGCN_UNSAFE_FP_ATOMICS__
  if (std::is_floating_point<T>::value) return true;
#endif
  return scope == __HIP_MEMORY_SCOPE_SYSTEM;
}

template <int scope, class T>
inline bool replace(T* address, T* expected, T value) {
  return __hip_atomic_compare_exchange_strong(address, expected, value, __ATOMIC_RELAXED, __ATOMIC_RELAXED, scope);
}

// Stores `value` unless what is there is already as large, or as small. The instructions for floats treat NaNs in
// another way on each kind of GPU.
template <bool largest, int scope, class T>
inline T fetch_extreme(T* address, T value) {
  T old = __hip_atomic_load(address, __ATOMIC_RELAXED, scope);
  while ((largest ? old < value : value < old) && !replace<scope>(address, &old, value)) {
  }
  return old;
}

}  // namespace __hipshare

#define HIPSHARE_FETCH_(operation, scope, ...)                                                          \
  if constexpr (__hipshare::is_for_any_memory<T>(scope)) {                                              \
    HIPSHARE_ANY_MEMORY_ { return __hip_atomic_##operation(address, __VA_ARGS__, __ATOMIC_RELAXED, scope); } \
  } else {                                                                                              \
    return __hip_atomic_##operation(address, __VA_ARGS__, __ATOMIC_RELAXED, scope);                     \
  }
#define HIPSHARE_EXTREME_(operation, largest, scope)                      \
  if constexpr (std::is_floating_point<T>::value) {                       \
    return __hipshare::fetch_extreme<largest, scope>(address, value);     \
  } else HIPSHARE_FETCH_(operation, scope, value)
#define HIPSHARE_ATOMIC_(name, kind, ...)                                      \
  template <class T>                                                           \
  inline T name(T* address, typename __hipshare::atomic_type<T>::kind value) { \
    __VA_ARGS__                                                                \
  }

// A difference is a sum, which more kinds of memory have an instruction for.
#define HIPSHARE_SCOPE_(suffix, scope, scope_name)                                                              \
  HIPSHARE_ATOMIC_(atomicAdd##suffix, number, HIPSHARE_FETCH_(fetch_add, scope, value))                         \
  HIPSHARE_ATOMIC_(atomicSub##suffix, number, HIPSHARE_FETCH_(fetch_add, scope, __hipshare::negated(value)))    \
  HIPSHARE_ATOMIC_(atomicExch##suffix, number, HIPSHARE_FETCH_(exchange, scope, value))                         \
  HIPSHARE_ATOMIC_(atomicMin##suffix, number, HIPSHARE_EXTREME_(fetch_min, false, scope))                       \
  HIPSHARE_ATOMIC_(atomicMax##suffix, number, HIPSHARE_EXTREME_(fetch_max, true, scope))                        \
  HIPSHARE_ATOMIC_(atomicAnd##suffix, integer, HIPSHARE_FETCH_(fetch_and, scope, value))                        \
  HIPSHARE_ATOMIC_(atomicOr##suffix, integer, HIPSHARE_FETCH_(fetch_or, scope, value))                          \
  HIPSHARE_ATOMIC_(atomicXor##suffix, integer, HIPSHARE_FETCH_(fetch_xor, scope, value))                        \
  template <class T>                                                                                            \
  inline T atomicCAS##suffix(T* address, typename __hipshare::atomic_type<T>::comparable expected,              \
                             typename __hipshare::atomic_type<T>::comparable value) {                           \
    __hipshare::replace<scope>(address, &expected, value);                                                      \
    return expected;                                                                                            \
  }                                                                                                             \
  inline unsigned atomicInc##suffix(unsigned* address, unsigned limit) {                                        \
    return __builtin_amdgcn_atomic_inc32(address, limit, __ATOMIC_RELAXED, scope_name);                         \
  }                                                                                                             \
  inline unsigned atomicDec##suffix(unsigned* address, unsigned limit) {                                        \
    return __builtin_amdgcn_atomic_dec32(address, limit, __ATOMIC_RELAXED, scope_name);                         \
  }

namespace __hipshare {
// The most negative integer is its own negative.
template <class T>
inline T negated(T value) {
  if constexpr (std::is_floating_point<T>::value) return -value;
  else return static_cast<T>(-static_cast<typename std::make_unsigned<T>::type>(value));
}

template <class T>
inline T unsafe_add(T* address, T value) {
  HIPSHARE_OWN_MEMORY_ { return __hip_atomic_fetch_add(address, value, __ATOMIC_RELAXED, __HIP_MEMORY_SCOPE_AGENT); }
}

// No flag makes this use the instruction.
template <class T>
inline T safe_add(T* address, T value) {
  T old = __hip_atomic_load(address, __ATOMIC_RELAXED, __HIP_MEMORY_SCOPE_AGENT);
  while (!replace<__HIP_MEMORY_SCOPE_AGENT>(address, &old, old + value)) {
  }
  return old;
}
}  // namespace __hipshare

HIPSHARE_SCOPE_(, __HIP_MEMORY_SCOPE_AGENT, "agent")
HIPSHARE_SCOPE_(_block, __HIP_MEMORY_SCOPE_WORKGROUP, "workgroup")
HIPSHARE_SCOPE_(_system, __HIP_MEMORY_SCOPE_SYSTEM, "")

#undef HIPSHARE_ANY_MEMORY_
#undef HIPSHARE_OWN_MEMORY_
#undef HIPSHARE_FETCH_
#undef HIPSHARE_EXTREME_
#undef HIPSHARE_ATOMIC_
#undef HIPSHARE_SCOPE_

HIPSHARE_END_DEVICE_
