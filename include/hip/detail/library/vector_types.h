// HIP_vector_type, and its names from char1 to double4. It is one type under every compiler, nvcc too, so a
// function that takes one links whichever compiler built its caller.
#pragma once

#include <type_traits>
#include <utility>

#include "bits.h"

// Calls `X(prefix, element)` for each family of vector types.
#define HIPSHARE_VECTOR_FAMILIES_(X) \
  X(char, char)                      \
  X(uchar, unsigned char)            \
  X(short, short)                    \
  X(ushort, unsigned short)          \
  X(int, int)                        \
  X(uint, unsigned int)              \
  X(long, long)                      \
  X(ulong, unsigned long)            \
  X(longlong, long long)             \
  X(ulonglong, unsigned long long)   \
  X(float, float)                    \
  X(double, double)

namespace __hipshare {

// The type of the member `data`: clang's vector where that has the elements' layout and is passed as they are.
template <class T, unsigned length, bool = std::is_arithmetic<T>::value && length % 2 == 0>
struct native_vector {
  typedef T type[length];
};
#if defined(__clang__) && !defined(HIPSHARE_NVCC_)
template <class T, unsigned length>
struct native_vector<T, length, true> {
  typedef T type __attribute__((ext_vector_type(length)));
};
#endif

// CUDA's type of the same shape, which its own functions and variables have.
template <class T, unsigned length>
struct cuda_vector {
  struct type;
};

}  // namespace __hipshare

#ifdef HIPSHARE_NVCC_
#define HIPSHARE_MEMBER_(name, T, length) \
  template <>                             \
  struct cuda_vector<T, length> : exactly<name##length> {};
#define HIPSHARE_FAMILY_(prefix, T) \
  HIPSHARE_MEMBER_(prefix, T, 1) HIPSHARE_MEMBER_(prefix, T, 2) HIPSHARE_MEMBER_(prefix, T, 3) HIPSHARE_MEMBER_(prefix, T, 4)
namespace __hipshare {
HIPSHARE_VECTOR_FAMILIES_(HIPSHARE_FAMILY_)
}
#undef HIPSHARE_FAMILY_
#undef HIPSHARE_MEMBER_

#include "../cuda/vector_names.h"

#define HIPSHARE_WITH_CUDA_(length, members, ...)                                                               \
  typedef typename __hipshare::cuda_vector<T, length>::type cuda_type;                                          \
  HIPSHARE_ANYWHERE_ constexpr HIP_vector_type(const cuda_type& v) : HIP_vector_type(__VA_ARGS__) {}            \
  template <class U, class = typename std::enable_if<std::is_same<U, dim3>::value && length == 3>::type>        \
  HIPSHARE_ANYWHERE_ constexpr HIP_vector_type(const U& v) : HIP_vector_type(__VA_ARGS__) {}                    \
  HIPSHARE_ANYWHERE_ constexpr operator cuda_type() const { return {HIPSHARE_LIST_ members}; }
#else
#define HIPSHARE_WITH_CUDA_(...)
#endif

template <class T, unsigned length>
struct HIP_vector_type;

// NVRTC 12 has no anonymous structs, and so no `data`.
#if defined(__CUDACC_RTC__) && __CUDACC_VER_MAJOR__ < 13
#define HIPSHARE_ELEMENTS_(...) T __VA_ARGS__;
#else
#define HIPSHARE_ELEMENTS_(...) \
  union {                       \
    __extension__ struct {      \
      T __VA_ARGS__;            \
    };                          \
    Native_vec_ data;           \
  };
#endif

#define HIPSHARE_LIST_(...) __VA_ARGS__
// `...` is the members of some vector `v`.
#define HIPSHARE_COMMON_(length, members, ...)                                                                 \
  typedef T value_type;                                                                                        \
  typedef typename __hipshare::native_vector<T, length>::type Native_vec_;                                     \
  HIPSHARE_ELEMENTS_ members                                                                                   \
  HIP_vector_type() = default;                                                                                 \
  HIPSHARE_WITH_CUDA_(length, members, __VA_ARGS__)                                                            \
  HIPSHARE_ANYWHERE_ T& operator[](size_t i) { return reinterpret_cast<T*>(this)[i]; }                         \
  HIPSHARE_ANYWHERE_ const T& operator[](size_t i) const { return reinterpret_cast<const T*>(this)[i]; }       \
  /* For structured bindings, which cannot see into a union. */                                                \
  template <size_t i>                                                                                          \
  HIPSHARE_ANYWHERE_ T& get() { return (*this)[i]; }                                                           \
  template <size_t i>                                                                                          \
  HIPSHARE_ANYWHERE_ const T& get() const { return (*this)[i]; }
// One argument is the first element, and the others are zero. Arguments may have any types that convert.
// `std::is_convertible` would not do, since clang asks in the device's name when it declares a device variable.
#define HIPSHARE_FROM_ONE_ template <class U, class = decltype(static_cast<T>(*static_cast<U*>(nullptr)))>

template <class T>
struct HIP_vector_type<T, 1> {
  HIPSHARE_COMMON_(1, (x), v.x)
  HIPSHARE_FROM_ONE_ HIPSHARE_ANYWHERE_ constexpr HIP_vector_type(U a) : x(static_cast<T>(a)) {}
};

template <class T>
struct alignas(2 * sizeof(T)) HIP_vector_type<T, 2> {
  HIPSHARE_COMMON_(2, (x, y), v.x, v.y)
  HIPSHARE_FROM_ONE_ HIPSHARE_ANYWHERE_ constexpr explicit HIP_vector_type(U a) : HIP_vector_type(a, T()) {}
  template <class Ux, class Uy>
  HIPSHARE_ANYWHERE_ constexpr HIP_vector_type(Ux a, Uy b) : x(static_cast<T>(a)), y(static_cast<T>(b)) {}
};

template <class T>
struct HIP_vector_type<T, 3> {
  HIPSHARE_COMMON_(3, (x, y, z), v.x, v.y, v.z)
  HIPSHARE_FROM_ONE_ HIPSHARE_ANYWHERE_ constexpr explicit HIP_vector_type(U a) : HIP_vector_type(a, T(), T()) {}
  template <class Ux, class Uy, class Uz>
  HIPSHARE_ANYWHERE_ constexpr HIP_vector_type(Ux a, Uy b, Uz c)
      : x(static_cast<T>(a)), y(static_cast<T>(b)), z(static_cast<T>(c)) {}
};

template <class T>
struct alignas(4 * sizeof(T)) HIP_vector_type<T, 4> {
  HIPSHARE_COMMON_(4, (x, y, z, w), v.x, v.y, v.z, v.w)
  HIPSHARE_FROM_ONE_ HIPSHARE_ANYWHERE_ constexpr explicit HIP_vector_type(U a) : HIP_vector_type(a, T(), T(), T()) {}
  template <class Ux, class Uy, class Uz, class Uw>
  HIPSHARE_ANYWHERE_ constexpr HIP_vector_type(Ux a, Uy b, Uz c, Uw d)
      : x(static_cast<T>(a)), y(static_cast<T>(b)), z(static_cast<T>(c)), w(static_cast<T>(d)) {}
};

#undef HIPSHARE_WITH_CUDA_
#undef HIPSHARE_ELEMENTS_
#undef HIPSHARE_LIST_
#undef HIPSHARE_COMMON_
#undef HIPSHARE_FROM_ONE_

#define HIPSHARE_FAMILY_(prefix, T)                                                               \
  typedef HIP_vector_type<T, 1> prefix##1;                                                        \
  typedef HIP_vector_type<T, 2> prefix##2;                                                        \
  typedef HIP_vector_type<T, 3> prefix##3;                                                        \
  typedef HIP_vector_type<T, 4> prefix##4;                                                        \
  HIPSHARE_ANYWHERE_ constexpr prefix##1 make_##prefix##1(T x) { return {x}; }                    \
  HIPSHARE_ANYWHERE_ constexpr prefix##2 make_##prefix##2(T x, T y) { return {x, y}; }            \
  HIPSHARE_ANYWHERE_ constexpr prefix##3 make_##prefix##3(T x, T y, T z) { return {x, y, z}; }    \
  HIPSHARE_ANYWHERE_ constexpr prefix##4 make_##prefix##4(T x, T y, T z, T w) { return {x, y, z, w}; }
HIPSHARE_VECTOR_FAMILIES_(HIPSHARE_FAMILY_)
#undef HIPSHARE_FAMILY_
#undef HIPSHARE_VECTOR_FAMILIES_

template <class T, unsigned length>
HIPSHARE_ANYWHERE_ typename HIP_vector_type<T, length>::Native_vec_& get_native_vector(HIP_vector_type<T, length>& v) {
  return v.data;
}
template <class T, unsigned length>
HIPSHARE_ANYWHERE_ const typename HIP_vector_type<T, length>::Native_vec_& get_native_vector(const HIP_vector_type<T, length>& v) {
  return v.data;
}

namespace std {
template <class T, unsigned length>
struct tuple_size<HIP_vector_type<T, length>> : integral_constant<size_t, length> {};
template <size_t i, class T, unsigned length>
struct tuple_element<i, HIP_vector_type<T, length>> {
  typedef T type;
};
}  // namespace std
