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

// `T`, in a parameter from which it is not to be deduced.
template <class T>
struct exactly {
  typedef T type;
};

}  // namespace __hipshare
