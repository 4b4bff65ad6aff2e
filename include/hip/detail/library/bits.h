// Small tools for the rest of the device library, which keep the standard library's headers out.
#pragma once

#include "function_kinds.h"

namespace __hipshare {

// The bytes of `from`, read as another type.
template <class To, class From>
HIPSHARE_ANYWHERE_ To same_bits(From from) {
  static_assert(sizeof(To) == sizeof(From), "the types must have one size");
  To to;
#ifdef __CUDACC__
  memcpy(&to, &from, sizeof to);
#else
  __builtin_memcpy(static_cast<void*>(&to), &from, sizeof to);
#endif
  return to;
}

// Whether the bits are equal, as a compare-and-swap sees it.
template <class T>
HIPSHARE_ANYWHERE_ bool identical(T a, T b) {
  return a == b;
}
HIPSHARE_ANYWHERE_ bool identical(float a, float b) { return same_bits<int>(a) == same_bits<int>(b); }
HIPSHARE_ANYWHERE_ bool identical(double a, double b) {
  return same_bits<long long>(a) == same_bits<long long>(b);
}

// `T`, in a parameter from which it is not to be deduced.
template <class T>
struct exactly {
  typedef T type;
};

}  // namespace __hipshare
