// A floating-point type of 16 bits and its pair, in software, for every compiler but nvcc.
//
// hip_fp16.h and hip_bf16.h each include this file, so it has no guard. They first define:
//   HIPSHARE_ONE_, HIPSHARE_PAIR_     the two types' names
//   HIPSHARE_RAW_, HIPSHARE_RAW_PAIR_ the names of their plain forms
//   HIPSHARE_NAME_(before, after)     a function's name, around the format's word
//   HIPSHARE_FORMAT_                  the format's conversions
//   HIPSHARE_NATIVE_, HIPSHARE_NATIVE_PAIR_  clang's type of this format, and a name for its vector of two
//   HIPSHARE_CONVERTS_                `explicit` for a program that wants no silent conversions, or nothing
//   HIPSHARE_HAS_OPERATORS_           0 for a program that brings its own, or 1
//   HIPSHARE_IF_EXTRA_                makes a template, which yields to a program's own, of what HIP has for half alone
//   HIPSHARE_MORE_OF_PAIR_            members that only this pair has

#if defined(__clang__) && __clang_major__ >= 17
#define HIPSHARE_IF_NATIVE_(...) __VA_ARGS__
typedef HIPSHARE_NATIVE_ HIPSHARE_NATIVE_PAIR_ __attribute__((ext_vector_type(2)));
#define HIPSHARE_MEMBERS_(Native, ...) \
  union {                              \
    __extension__ struct {             \
      __VA_ARGS__;                     \
    };                                 \
    Native data;                       \
  }
#else
#define HIPSHARE_IF_NATIVE_(...)
#define HIPSHARE_MEMBERS_(Native, ...) __VA_ARGS__
#endif

HIPSHARE_BEGIN_ANYWHERE_

struct HIPSHARE_RAW_ {
  union {
    unsigned short x;
    HIPSHARE_IF_NATIVE_(HIPSHARE_NATIVE_ data;)
  };
};

struct alignas(4) HIPSHARE_RAW_PAIR_ {
  HIPSHARE_MEMBERS_(HIPSHARE_NATIVE_PAIR_, unsigned short x, y);
};

#define HIPSHARE_FROM_(From, Exact) \
  HIPSHARE_CONVERTS_ HIPSHARE_ONE_(From x) : __x(HIPSHARE_FORMAT_::from(static_cast<Exact>(x))) {}

// Operators are friends, so that only an operand of this type brings them into play.
#define HIPSHARE_OPERATOR_(T, op, ...)                                  \
  friend T operator op(const T& a, const T& b) { return T(__VA_ARGS__); } \
  friend T& operator op##=(T& a, const T& b) { return a = a op b; }
#define HIPSHARE_STEP_(T, op, change)              \
  friend T& operator op(T& a) { return a change; } \
  friend T operator op(T& a, int) {                \
    const T old = a;                               \
    op a;                                          \
    return old;                                    \
  }

struct HIPSHARE_ONE_ {
  HIPSHARE_ONE_() = default;
  constexpr HIPSHARE_ONE_(const HIPSHARE_RAW_& raw) : __x(raw.x) {}
  HIPSHARE_FROM_(float, float)
  HIPSHARE_FROM_(double, double)
  HIPSHARE_FROM_(int, long long)
  HIPSHARE_FROM_(unsigned, long long)
  HIPSHARE_FROM_(long, long long)
  HIPSHARE_FROM_(unsigned long, unsigned long long)
  HIPSHARE_FROM_(long long, long long)
  HIPSHARE_FROM_(unsigned long long, unsigned long long)
  HIPSHARE_IF_NATIVE_(template <class Number, __hipshare::if_same<Number, HIPSHARE_NATIVE_> = 0>
                      HIPSHARE_CONVERTS_ HIPSHARE_ONE_(Number x) : __x(__hipshare::same_bits<unsigned short>(x)) {})

  HIPSHARE_CONVERTS_ operator float() const { return HIPSHARE_FORMAT_::widen(__x); }
  constexpr operator HIPSHARE_RAW_() const { return {{__x}}; }

  // A volatile one is read and written through its plain form.
  operator HIPSHARE_RAW_() const volatile { return {{__x}}; }
  template <class = void>
  void operator=(const HIPSHARE_RAW_& raw) volatile {
    __x = raw.x;
  }
  HIPSHARE_ONE_& operator=(const HIPSHARE_RAW_& raw) { return *this = HIPSHARE_ONE_(raw); }

#if HIPSHARE_HAS_OPERATORS_
  // A float has over twice the digits, so rounding to it first changes no result.
#define HIPSHARE_ARITHMETIC_(op) HIPSHARE_OPERATOR_(HIPSHARE_ONE_, op, float(a) op float(b))
  HIPSHARE_ARITHMETIC_(+)
  HIPSHARE_ARITHMETIC_(-)
  HIPSHARE_ARITHMETIC_(*)
  HIPSHARE_ARITHMETIC_(/)
#undef HIPSHARE_ARITHMETIC_
  HIPSHARE_STEP_(HIPSHARE_ONE_, ++, += HIPSHARE_ONE_(1))
  HIPSHARE_STEP_(HIPSHARE_ONE_, --, -= HIPSHARE_ONE_(1))
  friend HIPSHARE_ONE_ operator+(const HIPSHARE_ONE_& a) { return a; }
  friend HIPSHARE_ONE_ operator-(const HIPSHARE_ONE_& a) {
    return HIPSHARE_RAW_{{static_cast<unsigned short>(a.__x ^ 0x8000)}};
  }

#define HIPSHARE_COMPARISON_(op) \
  friend bool operator op(const HIPSHARE_ONE_& a, const HIPSHARE_ONE_& b) { return float(a) op float(b); }
  HIPSHARE_COMPARISON_(==)
  HIPSHARE_COMPARISON_(!=)
  HIPSHARE_COMPARISON_(<)
  HIPSHARE_COMPARISON_(<=)
  HIPSHARE_COMPARISON_(>)
  HIPSHARE_COMPARISON_(>=)
#undef HIPSHARE_COMPARISON_
#endif

  unsigned short __x;
};

struct alignas(4) HIPSHARE_PAIR_ {
  HIPSHARE_PAIR_() = default;
  constexpr HIPSHARE_PAIR_(const HIPSHARE_ONE_& low, const HIPSHARE_ONE_& high) : x(low), y(high) {}
  constexpr HIPSHARE_PAIR_(const HIPSHARE_RAW_PAIR_& raw) : x(HIPSHARE_RAW_{{raw.x}}), y(HIPSHARE_RAW_{{raw.y}}) {}
  // One number is both elements.
  template <class Number, typename std::enable_if<std::is_arithmetic<Number>::value HIPSHARE_IF_NATIVE_(
                         || std::is_same<Number, HIPSHARE_NATIVE_>::value), int>::type = 0>
  HIPSHARE_PAIR_(Number both) : x(both), y(both) {}
  HIPSHARE_IF_NATIVE_(template <class Number, __hipshare::if_same<Number, HIPSHARE_NATIVE_PAIR_> = 0>
                      HIPSHARE_PAIR_(Number both) : data(both) {}
                      template <class Number, __hipshare::if_same<Number, HIPSHARE_NATIVE_PAIR_> = 0>
                      operator Number() const { return data; })
  operator HIPSHARE_RAW_PAIR_() const { return __hipshare::same_bits<HIPSHARE_RAW_PAIR_>(*this); }
  HIPSHARE_MORE_OF_PAIR_

#if HIPSHARE_HAS_OPERATORS_
#ifdef HIPSHARE_AMD_GPU_
  // One instruction works on two halves.
#define HIPSHARE_ARITHMETIC_(op)         \
  HIPSHARE_OPERATOR_(HIPSHARE_PAIR_, op, \
                     HIPSHARE_FORMAT_::is_half ? HIPSHARE_PAIR_(a.data op b.data) : HIPSHARE_PAIR_(a.x op b.x, a.y op b.y))
#else
#define HIPSHARE_ARITHMETIC_(op) HIPSHARE_OPERATOR_(HIPSHARE_PAIR_, op, a.x op b.x, a.y op b.y)
#endif
  HIPSHARE_ARITHMETIC_(+)
  HIPSHARE_ARITHMETIC_(-)
  HIPSHARE_ARITHMETIC_(*)
  HIPSHARE_ARITHMETIC_(/)
#undef HIPSHARE_ARITHMETIC_
  HIPSHARE_STEP_(HIPSHARE_PAIR_, ++, += 1)
  HIPSHARE_STEP_(HIPSHARE_PAIR_, --, -= 1)
  friend HIPSHARE_PAIR_ operator+(const HIPSHARE_PAIR_& a) { return a; }
  friend HIPSHARE_PAIR_ operator-(const HIPSHARE_PAIR_& a) { return {-a.x, -a.y}; }

  friend bool operator!=(const HIPSHARE_PAIR_& a, const HIPSHARE_PAIR_& b) { return !(a == b); }

  // Each holds if it holds for both elements.
#define HIPSHARE_COMPARISON_(op)                                              \
  friend bool operator op(const HIPSHARE_PAIR_& a, const HIPSHARE_PAIR_& b) { \
    return a.x op b.x && a.y op b.y;                                          \
  }
  HIPSHARE_COMPARISON_(==)
  HIPSHARE_COMPARISON_(<)
  HIPSHARE_COMPARISON_(<=)
  HIPSHARE_COMPARISON_(>)
  HIPSHARE_COMPARISON_(>=)
#undef HIPSHARE_COMPARISON_
#endif

  HIPSHARE_MEMBERS_(HIPSHARE_NATIVE_PAIR_, HIPSHARE_ONE_ x, y);
};

#undef HIPSHARE_IF_NATIVE_
#undef HIPSHARE_MEMBERS_
#undef HIPSHARE_FROM_
#undef HIPSHARE_OPERATOR_
#undef HIPSHARE_STEP_

#include "narrow_conversions.h"
#include "narrow_functions.h"

HIPSHARE_END_ANYWHERE_

#undef HIPSHARE_ONE_
#undef HIPSHARE_PAIR_
#undef HIPSHARE_RAW_
#undef HIPSHARE_RAW_PAIR_
#undef HIPSHARE_NAME_
#undef HIPSHARE_FORMAT_
#undef HIPSHARE_NATIVE_
#undef HIPSHARE_NATIVE_PAIR_
#undef HIPSHARE_CONVERTS_
#undef HIPSHARE_HAS_OPERATORS_
#undef HIPSHARE_IF_EXTRA_
#undef HIPSHARE_MORE_OF_PAIR_
