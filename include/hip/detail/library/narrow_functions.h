// The arithmetic, comparisons and maths of a 16-bit type. A part of narrow_float.h, which explains the
// macros.

// Each defines `one` by a formula in a, b and c, and `pair` as that on both elements. HIP lacks some of them, and as
// templates they yield to a program's own.
#define HIPSHARE_UNARY_(one, pair, formula)                                                           \
  template <class = void> inline HIPSHARE_ONE_ one(HIPSHARE_ONE_ a) { return HIPSHARE_ONE_(formula); } \
  template <class = void> inline HIPSHARE_PAIR_ pair(HIPSHARE_PAIR_ a) { return {one(a.x), one(a.y)}; }
#define HIPSHARE_BINARY_(Result, one, pair, formula)                                                    \
  template <class = void> inline Result one(HIPSHARE_ONE_ a, HIPSHARE_ONE_ b) { return Result(formula); } \
  template <class = void> inline HIPSHARE_PAIR_ pair(HIPSHARE_PAIR_ a, HIPSHARE_PAIR_ b) {              \
    return {HIPSHARE_ONE_(one(a.x, b.x)), HIPSHARE_ONE_(one(a.y, b.y))};                                \
  }
#define HIPSHARE_TERNARY_(one, pair, formula)                                                                \
  template <class = void> inline HIPSHARE_ONE_ one(HIPSHARE_ONE_ a, HIPSHARE_ONE_ b, HIPSHARE_ONE_ c) {      \
    return HIPSHARE_ONE_(formula);                                                                           \
  }                                                                                                          \
  template <class = void> inline HIPSHARE_PAIR_ pair(HIPSHARE_PAIR_ a, HIPSHARE_PAIR_ b, HIPSHARE_PAIR_ c) { \
    return {one(a.x, b.x, c.x), one(a.y, b.y, c.y)};                                                         \
  }

inline bool __hisnan(HIPSHARE_ONE_ a) { return (a.__x & 0x7fff) > HIPSHARE_FORMAT_::infinity; }
inline HIPSHARE_PAIR_ __hisnan2(HIPSHARE_PAIR_ a) { return {HIPSHARE_ONE_(__hisnan(a.x)), HIPSHARE_ONE_(__hisnan(a.y))}; }
inline int __hisinf(HIPSHARE_ONE_ a) {
  return (a.__x & 0x7fff) != HIPSHARE_FORMAT_::infinity ? 0 : a.__x >> 15 ? -1 : 1;
}
inline HIPSHARE_PAIR_ __hisinf2(HIPSHARE_PAIR_ a) {
  return {HIPSHARE_ONE_(__hisinf(a.x) != 0), HIPSHARE_ONE_(__hisinf(a.y) != 0)};
}

namespace __hipshare {
inline float saturated(HIPSHARE_ONE_ a) { return float(a) > 1 ? 1 : float(a) > 0 ? float(a) : 0; }
inline float rectified(HIPSHARE_ONE_ a) { return float(a) <= 0 ? 0 : float(a); }
// Whether `a` sorts before `b`, with -0 before +0.
inline bool sorts_before(HIPSHARE_ONE_ a, HIPSHARE_ONE_ b) {
  return float(a) < float(b) || (float(a) == float(b) && a.__x > b.__x);
}

inline HIPSHARE_ONE_ fused(HIPSHARE_ONE_ a, HIPSHARE_ONE_ b, HIPSHARE_ONE_ c) {
#ifdef HIPSHARE_AMD_GPU_
  if (HIPSHARE_FORMAT_::is_half) {
    return same_bits<HIPSHARE_ONE_>(
        __builtin_fmaf16(same_bits<_Float16>(a), same_bits<_Float16>(b), same_bits<_Float16>(c)));
  }
#endif
  return HIPSHARE_ONE_(fused_for_narrowing(float(a), float(b), float(c)));
}
}  // namespace __hipshare

// An AMD GPU may fuse a product with a sum, and is far quicker with floats than with doubles.
#ifdef HIPSHARE_AMD_GPU_
#define HIPSHARE_UNFUSED_ __hipshare::apart
#define HIPSHARE_WIDELY_(name, a) name##f(float(a))
#else
#define HIPSHARE_UNFUSED_
#define HIPSHARE_WIDELY_(name, a) name(double(float(a)))
#endif

#define HIPSHARE_ARITHMETIC_(name, op)                           \
  HIPSHARE_BINARY_(HIPSHARE_ONE_, name, name##2, float(a) op float(b))         \
  HIPSHARE_BINARY_(HIPSHARE_ONE_, name##_rn, name##2_rn,                        \
                   HIPSHARE_UNFUSED_(HIPSHARE_UNFUSED_(float(a)) op HIPSHARE_UNFUSED_(float(b)))) \
  HIPSHARE_BINARY_(HIPSHARE_ONE_, name##_sat, name##2_sat, __hipshare::saturated(name(a, b)))
HIPSHARE_ARITHMETIC_(__hadd, +)
HIPSHARE_ARITHMETIC_(__hsub, -)
HIPSHARE_ARITHMETIC_(__hmul, *)
#undef HIPSHARE_ARITHMETIC_
HIPSHARE_BINARY_(HIPSHARE_ONE_, __hdiv, __h2div, float(a) / float(b))
HIPSHARE_TERNARY_(__hfma, __hfma2, __hipshare::fused(a, b, c))
HIPSHARE_TERNARY_(__hfma_sat, __hfma2_sat, __hipshare::saturated(__hfma(a, b, c)))
HIPSHARE_TERNARY_(__hfma_relu, __hfma2_relu, __hipshare::rectified(__hfma(a, b, c)))
HIPSHARE_UNARY_(__hneg, __hneg2, HIPSHARE_RAW_{{static_cast<unsigned short>(a.__x ^ 0x8000)}})
HIPSHARE_UNARY_(__habs, __habs2, a.__x >> 15 ? __hneg(a) : a)

HIPSHARE_BINARY_(HIPSHARE_ONE_, __hmin, __hmin2, __hisnan(a) || __hipshare::sorts_before(b, a) ? b : a)
HIPSHARE_BINARY_(HIPSHARE_ONE_, __hmax, __hmax2, __hisnan(a) || __hipshare::sorts_before(a, b) ? b : a)
HIPSHARE_BINARY_(HIPSHARE_ONE_, __hmin_nan, __hmin2_nan,
                 __hisnan(b) || __hipshare::sorts_before(b, a) ? b : a)
HIPSHARE_BINARY_(HIPSHARE_ONE_, __hmax_nan, __hmax2_nan,
                 __hisnan(b) || __hipshare::sorts_before(a, b) ? b : a)

// With a NaN, a comparison is false, or true if its name ends in u. A b in the name means both elements.
#define HIPSHARE_COMPARISON_(word, formula)                       \
  HIPSHARE_BINARY_(bool, __h##word, __h##word##2, formula)        \
  inline bool __hb##word##2(HIPSHARE_PAIR_ a, HIPSHARE_PAIR_ b) { \
    return __h##word(a.x, b.x) && __h##word(a.y, b.y);            \
  }
#define HIPSHARE_AND_ITS_OPPOSITE_(word, opposite, formula) \
  HIPSHARE_COMPARISON_(word, formula)                       \
  HIPSHARE_COMPARISON_(opposite, !(formula))
HIPSHARE_AND_ITS_OPPOSITE_(eq, neu, float(a) == float(b))
HIPSHARE_AND_ITS_OPPOSITE_(ne, equ, float(a) < float(b) || float(b) < float(a))
HIPSHARE_AND_ITS_OPPOSITE_(lt, geu, float(a) < float(b))
HIPSHARE_AND_ITS_OPPOSITE_(le, gtu, float(a) <= float(b))
HIPSHARE_AND_ITS_OPPOSITE_(gt, leu, float(a) > float(b))
HIPSHARE_AND_ITS_OPPOSITE_(ge, ltu, float(a) >= float(b))
#undef HIPSHARE_COMPARISON_
#undef HIPSHARE_AND_ITS_OPPOSITE_

#define HIPSHARE_MATH_(name) HIPSHARE_UNARY_(h##name, h2##name, HIPSHARE_WIDELY_(name, a))
HIPSHARE_MATH_(ceil)
HIPSHARE_MATH_(floor)
HIPSHARE_MATH_(rint)
HIPSHARE_MATH_(trunc)
HIPSHARE_MATH_(sqrt)
HIPSHARE_MATH_(sin)
HIPSHARE_MATH_(cos)
HIPSHARE_MATH_(tanh)
HIPSHARE_MATH_(exp)
HIPSHARE_MATH_(exp2)
HIPSHARE_MATH_(exp10)
HIPSHARE_MATH_(log)
HIPSHARE_MATH_(log2)
HIPSHARE_MATH_(log10)
#undef HIPSHARE_MATH_
HIPSHARE_UNARY_(hrsqrt, h2rsqrt, 1 / HIPSHARE_WIDELY_(sqrt, a))
HIPSHARE_UNARY_(hrcp, h2rcp, 1 / float(a))

#undef HIPSHARE_UNFUSED_
#undef HIPSHARE_WIDELY_
#undef HIPSHARE_UNARY_
#undef HIPSHARE_BINARY_
#undef HIPSHARE_TERNARY_

#ifdef HIPSHARE_OWN_LANGUAGE_
#ifdef HIPSHARE_AMD_GPU_
#define HIPSHARE_REPLACE_(...) \
  __hip_atomic_compare_exchange_weak(__VA_ARGS__, __ATOMIC_RELAXED, __ATOMIC_RELAXED, __HIP_MEMORY_SCOPE_AGENT)
#else
#define HIPSHARE_REPLACE_(...) __atomic_compare_exchange_n(__VA_ARGS__, true, __ATOMIC_SEQ_CST, __ATOMIC_RELAXED)
#endif
#define HIPSHARE_ATOMIC_ADD_(T, Word, add)                                                                     \
  inline T unsafeAtomicAdd(T* address, T value) {                                                             \
    typedef Word __attribute__((may_alias)) Bits;                                                           \
    Bits* word = reinterpret_cast<Bits*>(address);                                                          \
    Word old = __atomic_load_n(word, __ATOMIC_RELAXED);                                                     \
    while (!HIPSHARE_REPLACE_(word, &old, __hipshare::same_bits<Word>(add(__hipshare::same_bits<T>(old), value)))) { \
    }                                                                                                       \
    return __hipshare::same_bits<T>(old);                                                                   \
  }                                                                                                         \
  template <class = void> inline T atomicAdd(T* address, T value) { return unsafeAtomicAdd(address, value); }
HIPSHARE_ATOMIC_ADD_(HIPSHARE_ONE_, unsigned short, __hadd)
HIPSHARE_ATOMIC_ADD_(HIPSHARE_PAIR_, unsigned, __hadd2)
#undef HIPSHARE_ATOMIC_ADD_
#undef HIPSHARE_REPLACE_
#endif
