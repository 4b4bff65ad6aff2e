// Structured bindings for the vector types. libcu++ declares these two templates in its own way.
#pragma once

#include <tuple>

namespace std {
#define HIPSHARE_BIND_(qualifier)                                                              \
  template <class T, unsigned length>                                                          \
  struct tuple_size<qualifier HIP_vector_type<T, length>> : integral_constant<size_t, length> {}; \
  template <size_t i, class T, unsigned length>                                                \
  struct tuple_element<i, qualifier HIP_vector_type<T, length>> {                              \
    typedef qualifier T type;                                                                  \
  };
HIPSHARE_BIND_()
HIPSHARE_BIND_(const)
#undef HIPSHARE_BIND_
}  // namespace std
