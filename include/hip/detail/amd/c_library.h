// The functions of vector/c_library.h that an AMD GPU has in its own way. ROCm's device libraries are ocml for maths
// and ockl for the rest.
#pragma once

// A function that the compiler cannot make of instructions, in ocml. `f` is its suffix in the C library.
#define HIPSHARE_OCML_(name, f) HIPSHARE_OCML_##f##_(name)
#define HIPSHARE_OCML__(name) __ocml_##name##_f64
#define HIPSHARE_OCML_f_(name) __ocml_##name##_f32

namespace __hipshare {
// ocml writes a second result only to a lane's private memory, which each clang names in its own way.
template <class T>
struct Second {
  T value;
  template <class Private>
  __device__ operator Private*() {
    return (Private*)&value;
  }
};
}  // namespace __hipshare

#define HIPSHARE_WITH_SECOND_(Type, out, function, ...) \
  __hipshare::Second<Type> second;                      \
  const auto first = function(__VA_ARGS__, second);     \
  *out = second.value;

// Bessel functions of higher orders follow from the first two. Upwards that is stable for `yn`, and for `jn` while the
// order is below the argument. Otherwise ratios are worked downwards, from an order at which the function is negligible.
#define HIPSHARE_OWN_MATHS_(T, f)                                                                               \
  __device__ inline T nan##f(const char*) { return __builtin_nan##f(""); }                                      \
  __device__ inline T scalbn##f(T x, int by) { return ldexp##f(x, by); }                                        \
  __device__ inline T scalbln##f(T x, long by) {                                                                \
    return ldexp##f(x, by > 9999 ? 9999 : by < -9999 ? -9999 : static_cast<int>(by));                           \
  }                                                                                                             \
  __device__ inline T modf##f(T x, T* out) {                                                                    \
    HIPSHARE_WITH_SECOND_(T, out, HIPSHARE_OCML_(modf, f), x) return first;                                     \
  }                                                                                                             \
  __device__ inline T remquo##f(T x, T y, int* out) {                                                           \
    HIPSHARE_WITH_SECOND_(int, out, HIPSHARE_OCML_(remquo, f), x, y) return first;                              \
  }                                                                                                             \
  __device__ inline void sincos##f(T x, T* sine, T* out) {                                                      \
    HIPSHARE_WITH_SECOND_(T, out, HIPSHARE_OCML_(sincos, f), x) *sine = first;                                  \
  }                                                                                                             \
  HIPSHARE_ONE_(j0, f, T, T, OCML) HIPSHARE_ONE_(j1, f, T, T, OCML)                                             \
  HIPSHARE_ONE_(y0, f, T, T, OCML) HIPSHARE_ONE_(y1, f, T, T, OCML)                                             \
  __device__ inline T __hipshare_bessel_up(unsigned order, T x, T lower, T upper) {                             \
    for (unsigned k = 1; k < order && !__builtin_isinf(upper); ++k) {                                           \
      const T next = 2 * T(k) / x * upper - lower;                                                              \
      lower = upper, upper = next;                                                                              \
    }                                                                                                           \
    return order == 0 ? lower : upper;                                                                          \
  }                                                                                                             \
  __device__ inline T yn##f(int n, T x) {                                                                       \
    const unsigned order = n < 0 ? -static_cast<unsigned>(n) : static_cast<unsigned>(n);                        \
    return (n < 0 && order % 2 ? -1 : 1) * __hipshare_bessel_up(order, x, y0##f(x), y1##f(x));                  \
  }                                                                                                             \
  __device__ inline T jn##f(int n, T x) {                                                                       \
    const unsigned order = n < 0 ? -static_cast<unsigned>(n) : static_cast<unsigned>(n);                        \
    if (n < 0) x = -x;                                                                                          \
    if (order < 2 || !(fabs##f(x) < T(order))) return __hipshare_bessel_up(order, x, j0##f(x), j1##f(x));       \
    const unsigned known = static_cast<unsigned>(fabs##f(x));                                                   \
    T ratio = 0, product = 1;                                                                                   \
    for (unsigned k = order + 16 + static_cast<unsigned>(sqrt##f(160 * T(order))); k > known; --k) {            \
      ratio = x / (2 * T(k) - x * ratio);                                                                       \
      if (k <= order) product *= ratio;                                                                         \
    }                                                                                                           \
    return product * __hipshare_bessel_up(known, x, j0##f(x), j1##f(x));                                        \
  }

// clang's declarations of ocml, which programs also count on.
#include <__clang_hip_libdevice_declares.h>

extern "C" {
__device__ unsigned long long __ockl_dm_alloc(unsigned long long bytes);
__device__ void __ockl_dm_dealloc(unsigned long long address);

__device__ inline void* malloc(__SIZE_TYPE__ bytes) { return reinterpret_cast<void*>(__ockl_dm_alloc(bytes)); }
__device__ inline void free(void* block) { __ockl_dm_dealloc(reinterpret_cast<unsigned long long>(block)); }
}

// In the GPU's cycles.
__device__ inline long clock() { return static_cast<long>(__builtin_readcyclecounter()); }
