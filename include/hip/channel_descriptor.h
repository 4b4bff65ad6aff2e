// How the elements of an array or a texture are laid out.
#pragma once

#include "api/base.h"

typedef enum hipChannelFormatKind {
  hipChannelFormatKindSigned = 0,
  hipChannelFormatKindUnsigned = 1,
  hipChannelFormatKindFloat = 2,
  hipChannelFormatKindNone = 3,
} hipChannelFormatKind;

// The bits in each of four channels, and what they mean.
typedef struct hipChannelFormatDesc {
  int x;
  int y;
  int z;
  int w;
  hipChannelFormatKind f;
} hipChannelFormatDesc;

HIPSHARE_BEGIN_C

hipChannelFormatDesc hipCreateChannelDesc(int x, int y, int z, int w, hipChannelFormatKind kind);

HIPSHARE_END_C

#ifdef __cplusplus
#include <type_traits>

namespace hipshare_channels {

// `count` channels of the scalar type T.
template <class T>
hipChannelFormatDesc repeated(size_t count) {
  const int bits = 8 * sizeof(T);
  if (!std::is_arithmetic<T>::value || bits > 32) return {0, 0, 0, 0, hipChannelFormatKindNone};
  const hipChannelFormatKind kind = std::is_floating_point<T>::value ? hipChannelFormatKindFloat
                                    : std::is_signed<T>::value       ? hipChannelFormatKindSigned
                                                                     : hipChannelFormatKindUnsigned;
  return {bits, count > 1 ? bits : 0, count > 2 ? bits : 0, count > 3 ? bits : 0, kind};
}

// A vector type is known by its member x. Anything else is one channel.
template <class T, class Element = decltype(T::x)>
hipChannelFormatDesc of(int) {
  return repeated<Element>(sizeof(T) / sizeof(Element));
}
template <class T>
hipChannelFormatDesc of(long) {
  return repeated<T>(1);
}

}  // namespace hipshare_channels

template <class T>
hipChannelFormatDesc hipCreateChannelDesc() {
  return hipshare_channels::of<T>(0);
}

inline hipChannelFormatDesc hipCreateChannelDescHalf() { return {16, 0, 0, 0, hipChannelFormatKindFloat}; }
inline hipChannelFormatDesc hipCreateChannelDescHalf1() { return hipCreateChannelDescHalf(); }
inline hipChannelFormatDesc hipCreateChannelDescHalf2() { return {16, 16, 0, 0, hipChannelFormatKindFloat}; }
inline hipChannelFormatDesc hipCreateChannelDescHalf4() {
  return {16, 16, 16, 16, hipChannelFormatKindFloat};
}
#endif
