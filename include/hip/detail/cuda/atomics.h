// The atomics that HIP has and CUDA lacks, made of those that it has.
#pragma once

#include "../library/bits.h"

// Each macro takes a scope: nothing, _block or _system. `Word` is a type for which CUDA has the operation.
#define HIPSHARE_AS_WORD_(name, T, Word)                                             \
  __device__ __forceinline__ T name(T* address, T value) {                           \
    return __hipshare::same_bits<T>(                                                 \
        name(reinterpret_cast<Word*>(address), __hipshare::same_bits<Word>(value))); \
  }

#define HIPSHARE_CAS_(scope, T, Word)                                                       \
  __device__ __forceinline__ T atomicCAS##scope(T* address, T expected, T value) {          \
    return __hipshare::same_bits<T>(atomicCAS##scope(reinterpret_cast<Word*>(address),      \
                                                     __hipshare::same_bits<Word>(expected), \
                                                     __hipshare::same_bits<Word>(value)));  \
  }

#define HIPSHARE_SUB_(scope, T)                                        \
  __device__ __forceinline__ T atomicSub##scope(T* address, T value) { \
    return atomicAdd##scope(address, -value);                          \
  }

// Stores `value` for as long as it compares `better` than what is there.
#define HIPSHARE_EXTREME_(name, scope, T, Word, better)                            \
  __device__ inline T name##scope(T* address, T value) {                           \
    Word* word = reinterpret_cast<Word*>(address);                                 \
    Word seen = *static_cast<volatile Word*>(word);                                \
    while (value better __hipshare::same_bits<T>(seen)) {                          \
      const Word expected = seen;                                                  \
      seen = atomicCAS##scope(word, expected, __hipshare::same_bits<Word>(value)); \
      if (seen == expected) break;                                                 \
    }                                                                              \
    return __hipshare::same_bits<T>(seen);                                         \
  }

#define HIPSHARE_FLOATING_(scope, T, Word)        \
  HIPSHARE_SUB_(scope, T)                         \
  HIPSHARE_CAS_(scope, T, Word)                   \
  HIPSHARE_EXTREME_(atomicMin, scope, T, Word, <) \
  HIPSHARE_EXTREME_(atomicMax, scope, T, Word, >)

#define HIPSHARE_WIDE_(scope, T)                              \
  HIPSHARE_AS_WORD_(atomicAdd##scope, T, unsigned long long)  \
  HIPSHARE_AS_WORD_(atomicSub##scope, T, unsigned long long)  \
  HIPSHARE_AS_WORD_(atomicExch##scope, T, unsigned long long) \
  HIPSHARE_CAS_(scope, T, unsigned long long)

#define HIPSHARE_LONG_(scope, T, Word)         \
  HIPSHARE_WIDE_(scope, T)                     \
  HIPSHARE_AS_WORD_(atomicMin##scope, T, Word) \
  HIPSHARE_AS_WORD_(atomicMax##scope, T, Word) \
  HIPSHARE_AS_WORD_(atomicAnd##scope, T, Word) \
  HIPSHARE_AS_WORD_(atomicOr##scope, T, Word)  \
  HIPSHARE_AS_WORD_(atomicXor##scope, T, Word)

#define HIPSHARE_SCOPE_(scope)                             \
  HIPSHARE_SUB_(scope, unsigned long long)                 \
  HIPSHARE_WIDE_(scope, long long)                         \
  HIPSHARE_LONG_(scope, long, long long)                   \
  HIPSHARE_LONG_(scope, unsigned long, unsigned long long) \
  HIPSHARE_FLOATING_(scope, float, unsigned)               \
  HIPSHARE_FLOATING_(scope, double, unsigned long long)    \
  HIPSHARE_AS_WORD_(atomicExch##scope, double, unsigned long long)

HIPSHARE_SCOPE_()
HIPSHARE_SCOPE_(_block)
HIPSHARE_SCOPE_(_system)

#undef HIPSHARE_AS_WORD_
#undef HIPSHARE_CAS_
#undef HIPSHARE_SUB_
#undef HIPSHARE_EXTREME_
#undef HIPSHARE_FLOATING_
#undef HIPSHARE_WIDE_
#undef HIPSHARE_LONG_
#undef HIPSHARE_SCOPE_
