// The named conversions of a 16-bit type. A part of narrow_float.h, which explains the macros.
// With the word "half", HIPSHARE_NAME_(__float2, _rn) is __float2half_rn.

#define HIPSHARE_FROM_(suffix, mode, prefix, From, Exact)                      \
  HIPSHARE_IF_EXTRA_ inline HIPSHARE_ONE_ HIPSHARE_NAME_(prefix, suffix)(From x) { \
    return HIPSHARE_RAW_{{HIPSHARE_FORMAT_::from(static_cast<Exact>(x), mode)}}; \
  }
#define HIPSHARE_TO_(suffix, mode, infix, To)                   \
  HIPSHARE_IF_EXTRA_ inline To HIPSHARE_NAME_(__, infix##suffix)(HIPSHARE_ONE_ x) { \
    return __hipshare::to_integer<To, mode>(float(x));          \
  }
#define HIPSHARE_INTEGER_(word, T, Exact)                    \
  HIPSHARE_ROUNDINGS_(HIPSHARE_FROM_, __##word##2, T, Exact) \
  HIPSHARE_ROUNDINGS_(HIPSHARE_TO_, 2##word, T)
HIPSHARE_ROUNDINGS_(HIPSHARE_FROM_, __float2, float, float)
HIPSHARE_INTEGER_(short, short, long long)
HIPSHARE_INTEGER_(ushort, unsigned short, long long)
HIPSHARE_INTEGER_(int, int, long long)
HIPSHARE_INTEGER_(uint, unsigned, long long)
HIPSHARE_INTEGER_(ll, long long, long long)
HIPSHARE_INTEGER_(ull, unsigned long long, unsigned long long)
#undef HIPSHARE_FROM_
#undef HIPSHARE_TO_
#undef HIPSHARE_INTEGER_

inline HIPSHARE_ONE_ HIPSHARE_NAME_(__float2, )(float x) { return HIPSHARE_ONE_(x); }
inline HIPSHARE_ONE_ HIPSHARE_NAME_(__double2, )(double x) { return HIPSHARE_ONE_(x); }
inline float HIPSHARE_NAME_(__, 2float)(HIPSHARE_ONE_ x) { return float(x); }

inline short HIPSHARE_NAME_(__, _as_short)(HIPSHARE_ONE_ x) { return static_cast<short>(x.__x); }
inline unsigned short HIPSHARE_NAME_(__, _as_ushort)(HIPSHARE_ONE_ x) { return x.__x; }
inline HIPSHARE_ONE_ HIPSHARE_NAME_(__short_as_, )(short x) {
  return HIPSHARE_RAW_{{static_cast<unsigned short>(x)}};
}
inline HIPSHARE_ONE_ HIPSHARE_NAME_(__ushort_as_, )(unsigned short x) { return HIPSHARE_RAW_{{x}}; }

HIPSHARE_IF_EXTRA_
inline HIPSHARE_PAIR_ HIPSHARE_NAME_(make_, 2)(HIPSHARE_ONE_ x, HIPSHARE_ONE_ y) { return {x, y}; }
inline HIPSHARE_PAIR_ HIPSHARE_NAME_(__halves2, 2)(HIPSHARE_ONE_ x, HIPSHARE_ONE_ y) { return {x, y}; }
HIPSHARE_IF_EXTRA_
inline HIPSHARE_PAIR_ HIPSHARE_NAME_(__float2, 2_rn)(float x) { return x; }
HIPSHARE_IF_EXTRA_
inline HIPSHARE_PAIR_ HIPSHARE_NAME_(__floats2, 2_rn)(float x, float y) { return {HIPSHARE_ONE_(x), HIPSHARE_ONE_(y)}; }
inline HIPSHARE_PAIR_ HIPSHARE_NAME_(__float22, 2_rn)(float2 a) { return {HIPSHARE_ONE_(a.x), HIPSHARE_ONE_(a.y)}; }
inline float2 HIPSHARE_NAME_(__, 22float2)(HIPSHARE_PAIR_ a) { return {a.x, a.y}; }

inline float __low2float(HIPSHARE_PAIR_ a) { return float(a.x); }
inline float __high2float(HIPSHARE_PAIR_ a) { return float(a.y); }
inline HIPSHARE_ONE_ HIPSHARE_NAME_(__low2, )(HIPSHARE_PAIR_ a) { return a.x; }
inline HIPSHARE_ONE_ HIPSHARE_NAME_(__high2, )(HIPSHARE_PAIR_ a) { return a.y; }
inline HIPSHARE_PAIR_ HIPSHARE_NAME_(__low2, 2)(HIPSHARE_PAIR_ a) { return {a.x, a.x}; }
inline HIPSHARE_PAIR_ HIPSHARE_NAME_(__high2, 2)(HIPSHARE_PAIR_ a) { return {a.y, a.y}; }
inline HIPSHARE_PAIR_ HIPSHARE_NAME_(__lows2, 2)(HIPSHARE_PAIR_ a, HIPSHARE_PAIR_ b) { return {a.x, b.x}; }
inline HIPSHARE_PAIR_ HIPSHARE_NAME_(__highs2, 2)(HIPSHARE_PAIR_ a, HIPSHARE_PAIR_ b) { return {a.y, b.y}; }
inline HIPSHARE_PAIR_ __lowhigh2highlow(HIPSHARE_PAIR_ a) { return {a.y, a.x}; }
