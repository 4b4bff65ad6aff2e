// Structured bindings for the vector types. libcu++ declares these two templates in its own way.
#pragma once

#include <tuple>

namespace std {
template <class T, unsigned length>
struct tuple_size<HIP_vector_type<T, length>> : __hip_internal::tuple_size<HIP_vector_type<T, length>> {};
template <size_t i, class T, unsigned length>
struct tuple_element<i, HIP_vector_type<T, length>> : __hip_internal::tuple_element<i, HIP_vector_type<T, length>> {};
}  // namespace std
