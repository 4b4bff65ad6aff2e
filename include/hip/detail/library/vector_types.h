// char1 to double4. They are structs of these very names under every compiler, as they are under nvcc,
// so a function that takes one links whichever compiler built its caller.
#pragma once

#include "bits.h"

// Calls `X(prefix, element)` for each family of vector types.
#define HIPSHARE_VECTOR_FAMILIES_(X) \
  X(char, signed char)               \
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

#ifndef __CUDACC__

#define HIPSHARE_COMMON_(name, T)                                                          \
  typedef T value_type;                                                                    \
  name() = default;                                                                        \
  HIPSHARE_ANYWHERE_ T& operator[](unsigned long i) { return reinterpret_cast<T*>(this)[i]; } \
  HIPSHARE_ANYWHERE_ const T& operator[](unsigned long i) const { return reinterpret_cast<const T*>(this)[i]; }

// One argument fills every element. Several may have any types that convert, also inside braces.
#define HIPSHARE_FAMILY_(prefix, T)                                                                          \
  struct prefix##1 {                                                                                         \
    T x;                                                                                                     \
    HIPSHARE_COMMON_(prefix##1, T)                                                                           \
    template <class X, class = decltype(static_cast<T>(*static_cast<X*>(nullptr)))>                          \
    constexpr prefix##1(X a) : x(static_cast<T>(a)) {}                                                       \
  };                                                                                                         \
  struct alignas(2 * sizeof(T)) prefix##2 {                                                                  \
    T x, y;                                                                                                  \
    HIPSHARE_COMMON_(prefix##2, T)                                                                           \
    constexpr explicit prefix##2(T all) : x(all), y(all) {}                                                  \
    template <class X, class Y>                                                                              \
    constexpr prefix##2(X a, Y b) : x(static_cast<T>(a)), y(static_cast<T>(b)) {}                            \
  };                                                                                                         \
  struct prefix##3 {                                                                                         \
    T x, y, z;                                                                                               \
    HIPSHARE_COMMON_(prefix##3, T)                                                                           \
    constexpr explicit prefix##3(T all) : x(all), y(all), z(all) {}                                          \
    template <class X, class Y, class Z>                                                                     \
    constexpr prefix##3(X a, Y b, Z c) : x(static_cast<T>(a)), y(static_cast<T>(b)), z(static_cast<T>(c)) {} \
  };                                                                                                         \
  struct alignas(4 * sizeof(T)) prefix##4 {                                                                  \
    T x, y, z, w;                                                                                            \
    HIPSHARE_COMMON_(prefix##4, T)                                                                           \
    constexpr explicit prefix##4(T all) : x(all), y(all), z(all), w(all) {}                                  \
    template <class X, class Y, class Z, class W>                                                            \
    constexpr prefix##4(X a, Y b, Z c, W d)                                                                  \
        : x(static_cast<T>(a)), y(static_cast<T>(b)), z(static_cast<T>(c)), w(static_cast<T>(d)) {}          \
  };                                                                                                         \
  constexpr prefix##1 make_##prefix##1(T x) { return {x}; }                                                  \
  constexpr prefix##2 make_##prefix##2(T x, T y) { return {x, y}; }                                          \
  constexpr prefix##3 make_##prefix##3(T x, T y, T z) { return {x, y, z}; }                                  \
  constexpr prefix##4 make_##prefix##4(T x, T y, T z, T w) { return {x, y, z, w}; }
HIPSHARE_VECTOR_FAMILIES_(HIPSHARE_FAMILY_)
#undef HIPSHARE_FAMILY_
#undef HIPSHARE_COMMON_

#endif

namespace __hipshare {

// What the operators know of a vector type. For any other type it is empty, which rules them out.
template <class V>
struct vector_traits {};
template <class V, class T, unsigned length>
struct vector_shape {
  typedef V vector;
  typedef T element;
  typedef bool boolean;
  typedef char (*rank)[length];  // For choosing an overload.
};

template <class T, unsigned length>
struct vector_of;

#define HIPSHARE_MEMBER_(V, T, length)                \
  template <>                                         \
  struct vector_traits<V> : vector_shape<V, T, length> {}; \
  template <>                                         \
  struct vector_of<T, length> : exactly<V> {};
#define HIPSHARE_FAMILY_(prefix, T) \
  HIPSHARE_MEMBER_(prefix##1, T, 1) \
  HIPSHARE_MEMBER_(prefix##2, T, 2) \
  HIPSHARE_MEMBER_(prefix##3, T, 3) \
  HIPSHARE_MEMBER_(prefix##4, T, 4)
// CUDA 13 deprecates its vectors of 32 bytes, which HIP does not.
#ifdef __NV_SILENCE_DEPRECATION_BEGIN
__NV_SILENCE_DEPRECATION_BEGIN
#endif
HIPSHARE_VECTOR_FAMILIES_(HIPSHARE_FAMILY_)
#ifdef __NV_SILENCE_DEPRECATION_END
__NV_SILENCE_DEPRECATION_END
#endif
#undef HIPSHARE_FAMILY_
#undef HIPSHARE_MEMBER_
#undef HIPSHARE_VECTOR_FAMILIES_

template <unsigned length>
struct vector_of<char, length> : vector_of<signed char, length> {};

}  // namespace __hipshare

template <class T, unsigned length>
using HIP_vector_type = typename __hipshare::vector_of<T, length>::type;
