// How a kernel's arguments travel: as their bytes, which no constructor or destructor sees, as on a GPU.
#pragma once

#include <type_traits>

#include "qualifiers.h"

namespace __hipshare {
namespace cpu {

template <class T, bool = std::is_trivially_copy_constructible<T>::value && std::is_trivially_destructible<T>::value>
struct Passing {
  typedef T Stored;
  typedef T Received;
  enum : bool { plain = true };
  const T& value;
  HIPSHARE_INLINE_ explicit Passing(const void* bytes) : value(*static_cast<const T*>(bytes)) {}
  HIPSHARE_INLINE_ const T& get() { return value; }
};

template <class T>
struct Passing<T, false> {
  typedef T Stored;
  typedef T& Received;
  enum : bool { plain = false };
  alignas(T) unsigned char copy[sizeof(T)];
  explicit Passing(const void* bytes) { __builtin_memcpy(copy, bytes, sizeof(T)); }
  T& get() { return *static_cast<T*>(static_cast<void*>(copy)); }
};

// A reference travels as a pointer.
template <class T>
struct Passing<T&, true> : Passing<T*> {
  typedef T& Received;
  enum : bool { plain = false };
  using Passing<T*>::Passing;
  T& get() { return *this->value; }
};

// __restrict__ would let the compiler move accesses across barriers, so it is dropped.
template <class T>
struct Unrestricted {
  typedef T type;
};
template <class T>
struct Unrestricted<T* __restrict__> {
  typedef T* type;
};
template <class T>
struct Unrestricted<T* const __restrict__> {
  typedef T* const type;
};
template <class T>
struct Unrestricted<T& __restrict__> {
  typedef T& type;
};

template <class T>
using PassingOf = Passing<typename Unrestricted<T>::type>;
template <class T>
using Argument = typename PassingOf<T>::Received;

template <class T>
struct Sender {
  const volatile void* bytes;
  HIPSHARE_INLINE_ explicit Sender(T& value) : bytes(__builtin_addressof(value)) {}
  HIPSHARE_INLINE_ void* address() { return const_cast<void*>(bytes); }
};
template <class T>
struct Sender<T&> : Sender<T> {
  using Sender<T>::Sender;
  void* address() { return &this->bytes; }
};

}  // namespace cpu
}  // namespace __hipshare
