// Element-wise operators for the vector types. They are templates, so a program's own take precedence.
#pragma once

#include "vector_types.h"

namespace __hipshare {

// The vector of `Operation::apply` on each pair of elements.
#define HIPSHARE_ZIP_(length, ...)                                          \
  template <class Operation, class V>                                       \
  HIPSHARE_ANYWHERE_ constexpr V zip(const V& a, const V& b, char (*)[length]) { \
    return V{__VA_ARGS__};                                                  \
  }
#define HIPSHARE_AT_(field) Operation::apply(a.field, b.field)
HIPSHARE_ZIP_(1, HIPSHARE_AT_(x))
HIPSHARE_ZIP_(2, HIPSHARE_AT_(x), HIPSHARE_AT_(y))
HIPSHARE_ZIP_(3, HIPSHARE_AT_(x), HIPSHARE_AT_(y), HIPSHARE_AT_(z))
HIPSHARE_ZIP_(4, HIPSHARE_AT_(x), HIPSHARE_AT_(y), HIPSHARE_AT_(z), HIPSHARE_AT_(w))
#undef HIPSHARE_AT_
#undef HIPSHARE_ZIP_

template <class V, class T>
HIPSHARE_ANYWHERE_ constexpr V fill(T e, char (*)[1]) {
  return V{e};
}
template <class V, class T>
HIPSHARE_ANYWHERE_ constexpr V fill(T e, char (*)[2]) {
  return V{e, e};
}
template <class V, class T>
HIPSHARE_ANYWHERE_ constexpr V fill(T e, char (*)[3]) {
  return V{e, e, e};
}
template <class V, class T>
HIPSHARE_ANYWHERE_ constexpr V fill(T e, char (*)[4]) {
  return V{e, e, e, e};
}

template <class V>
HIPSHARE_ANYWHERE_ constexpr bool equal(const V& a, const V& b, char (*)[1]) {
  return a.x == b.x;
}
template <class V>
HIPSHARE_ANYWHERE_ constexpr bool equal(const V& a, const V& b, char (*)[2]) {
  return a.x == b.x && a.y == b.y;
}
template <class V>
HIPSHARE_ANYWHERE_ constexpr bool equal(const V& a, const V& b, char (*)[3]) {
  return a.x == b.x && a.y == b.y && a.z == b.z;
}
template <class V>
HIPSHARE_ANYWHERE_ constexpr bool equal(const V& a, const V& b, char (*)[4]) {
  return a.x == b.x && a.y == b.y && a.z == b.z && a.w == b.w;
}

template <class V>
using rank_of = typename vector_traits<V>::rank;
template <class V>
using element_of = typename vector_traits<V>::element;
template <class V>
using if_vector = typename vector_traits<V>::vector;

template <class V>
HIPSHARE_ANYWHERE_ constexpr V fill(element_of<V> element) {
  return __hipshare::fill<V>(element, rank_of<V>());
}

}  // namespace __hipshare

#define HIPSHARE_OPERATOR_(op, Operation)                                                     \
  namespace __hipshare {                                                                      \
  struct Operation {                                                                          \
    template <class T>                                                                        \
    static HIPSHARE_ANYWHERE_ constexpr T apply(T a, T b) {                                   \
      return static_cast<T>(a op b);                                                          \
    }                                                                                         \
  };                                                                                          \
  }                                                                                           \
  template <class V>                                                                          \
  HIPSHARE_ANYWHERE_ constexpr __hipshare::if_vector<V> operator op(const V& a, const V& b) { \
    return __hipshare::zip<__hipshare::Operation>(a, b, __hipshare::rank_of<V>());            \
  }                                                                                           \
  template <class V>                                                                          \
  HIPSHARE_ANYWHERE_ constexpr V operator op(const V& a, __hipshare::element_of<V> b) {       \
    return a op __hipshare::fill<V>(b);                                                       \
  }                                                                                           \
  template <class V>                                                                          \
  HIPSHARE_ANYWHERE_ constexpr V operator op(__hipshare::element_of<V> a, const V& b) {       \
    return __hipshare::fill<V>(a) op b;                                                       \
  }                                                                                           \
  template <class V>                                                                          \
  HIPSHARE_ANYWHERE_ V& operator op##=(V& a, const __hipshare::if_vector<V>& b) {             \
    return a = __hipshare::zip<__hipshare::Operation>(a, b, __hipshare::rank_of<V>());        \
  }                                                                                           \
  template <class V>                                                                          \
  HIPSHARE_ANYWHERE_ V& operator op##=(V& a, __hipshare::element_of<V> b) {                   \
    return a op##= __hipshare::fill<V>(b);                                                    \
  }
HIPSHARE_OPERATOR_(+, add_elements)
HIPSHARE_OPERATOR_(-, subtract_elements)
HIPSHARE_OPERATOR_(*, multiply_elements)
HIPSHARE_OPERATOR_(/, divide_elements)
HIPSHARE_OPERATOR_(%, modulo_elements)
HIPSHARE_OPERATOR_(&, and_elements)
HIPSHARE_OPERATOR_(|, or_elements)
HIPSHARE_OPERATOR_(^, xor_elements)
HIPSHARE_OPERATOR_(<<, shift_elements_left)
HIPSHARE_OPERATOR_(>>, shift_elements_right)
#undef HIPSHARE_OPERATOR_

template <class V>
HIPSHARE_ANYWHERE_ constexpr
    typename __hipshare::vector_traits<V>::boolean operator==(const V& a, const V& b) {
  return __hipshare::equal(a, b, __hipshare::rank_of<V>());
}
template <class V>
HIPSHARE_ANYWHERE_ constexpr typename __hipshare::vector_traits<V>::boolean operator!=(const V& a,
                                                                                       const V& b) {
  return !(a == b);
}

#define HIPSHARE_WITH_SCALAR_(op)                                                          \
  template <class V>                                                                       \
  HIPSHARE_ANYWHERE_ constexpr bool operator op(const V& a, __hipshare::element_of<V> b) { \
    return a op __hipshare::fill<V>(b);                                                    \
  }                                                                                        \
  template <class V>                                                                       \
  HIPSHARE_ANYWHERE_ constexpr bool operator op(__hipshare::element_of<V> a, const V& b) { \
    return __hipshare::fill<V>(a) op b;                                                    \
  }
HIPSHARE_WITH_SCALAR_(==)
HIPSHARE_WITH_SCALAR_(!=)
#undef HIPSHARE_WITH_SCALAR_

#define HIPSHARE_UNARY_(op, Operation)                                             \
  namespace __hipshare {                                                           \
  struct Operation {                                                               \
    template <class T>                                                             \
    static HIPSHARE_ANYWHERE_ constexpr T apply(T a, T) {                          \
      return static_cast<T>(op a);                                                 \
    }                                                                              \
  };                                                                               \
  }                                                                                \
  template <class V>                                                               \
  HIPSHARE_ANYWHERE_ constexpr __hipshare::if_vector<V> operator op(const V& a) {  \
    return __hipshare::zip<__hipshare::Operation>(a, a, __hipshare::rank_of<V>()); \
  }
HIPSHARE_UNARY_(+, keep_elements)
HIPSHARE_UNARY_(-, negate_elements)
HIPSHARE_UNARY_(~, invert_elements)
#undef HIPSHARE_UNARY_

#define HIPSHARE_STEP_(op, by)                                         \
  template <class V>                                                   \
  HIPSHARE_ANYWHERE_ __hipshare::if_vector<V>& operator op(V& a) {     \
    return a by __hipshare::fill<V>(1);                                \
  }                                                                    \
  template <class V>                                                   \
  HIPSHARE_ANYWHERE_ __hipshare::if_vector<V> operator op(V& a, int) { \
    const V old = a;                                                   \
    op a;                                                              \
    return old;                                                        \
  }
HIPSHARE_STEP_(++, +=)
HIPSHARE_STEP_(--, -=)
#undef HIPSHARE_STEP_
