// What the rewritten definitions of kernels and device variables are made of.
//
// A kernel's body moves into a local struct, its `Source`, and what is left is the host stub:
//
//   void scale(float* __hipshare_0) {
//     struct __hipshare_source {
//       enum : unsigned { __hipshare_bounds = 0, __hipshare_flat = true, __hipshare_guarded = false };
//       static constexpr const char* __hipshare_name() { return "scale"; }
//       static constexpr __hipshare_type __hipshare_stub() { return &scale; }
//       static void __hipshare_body(Guard&, Argument<decltype(__hipshare_0)> values) { ... }
//     };
//     Kernel<__hipshare_source, decltype(__hipshare_0)>::launch(__hipshare_0);
//   }
#pragma once

#include <type_traits>

#include "arguments.h"
#include "rows.h"

namespace __hipshare {
namespace cpu {

template <size_t... I>
struct Indices {};
template <size_t N, size_t... I>
struct Count : Count<N - 1, N - 1, I...> {};
template <size_t... I>
struct Count<0, I...> {
  typedef Indices<I...> type;
};

template <bool...>
struct Truths;
template <bool... B>
using All = std::is_same<Truths<true, B...>, Truths<B..., true>>;

template <class T, class... Rest>
constexpr unsigned launch_bounds(T threads, Rest...) {
  return static_cast<unsigned>(threads);
}

inline void locate(Variables* variables) {
  *variables = {&threadIdx, &blockIdx, &blockDim, &gridDim, &warpSize, &link};
}

template <class Source, class Sequence, class... T>
struct Entries;
template <class Source, size_t... I, class... T>
struct Entries<Source, Indices<I...>, T...> {
  __attribute__((noinline)) static void thread(Arguments arguments) noexcept {
    static_cast<void>(arguments);
    impatience = Word();
    Guard guard = {false, false, -1};
    Source::__hipshare_body(guard, PassingOf<T>(arguments[I]).get()...);
  }

  __attribute__((target("avx2"))) static void row(Arguments arguments, unsigned blocks) noexcept {
    run_blocks<Source, &thread>(arguments, blocks, PassingOf<T>(arguments[I]).get()...);
  }

  // A second copy of the body is compiled only where it may pay.
#if defined(__OPTIMIZE__) && !defined(__SANITIZE_ADDRESS__)
  typedef All<Source::__hipshare_flat != 0, PassingOf<T>::plain...> HasRow;
#else
  typedef std::false_type HasRow;
#endif
};

template <class E, bool = E::HasRow::value>
struct RowOf {
  static constexpr Row value = &E::row;
};
template <class E>
struct RowOf<E, false> {
  static constexpr Row value = nullptr;
};

struct KernelRegistration {
  const void* descriptor;
  explicit KernelRegistration(const void* kernel) : descriptor(kernel) { __hipshareRegisterKernel(kernel); }
  ~KernelRegistration() { __hipshareUnregisterKernel(descriptor); }
};

template <class Source, class... T>
struct Kernel {
  typedef Entries<Source, typename Count<sizeof...(T)>::type, T...> Entry;
  static const Parameter parameters[sizeof...(T) + 1];
  static const Descriptor<decltype(Source::__hipshare_stub())> descriptor;
  static KernelRegistration registration;

  static HIPSHARE_INLINE_ void launch(T&... values) {
    // Naming it is what registers every instantiation, launched or not.
    static_cast<void>(&registration);
    send(Sender<typename Unrestricted<T>::type>(const_cast<typename Unrestricted<T>::type&>(values))...);
  }

  template <class... S>
  static HIPSHARE_INLINE_ void send(S&&... senders) {
    void* arguments[] = {senders.address()..., nullptr};
    __hipshareLaunchKernel(&descriptor, arguments);
  }
};

template <class Source, class... T>
const Parameter Kernel<Source, T...>::parameters[sizeof...(T) + 1] = {
    {sizeof(typename PassingOf<T>::Stored), alignof(typename PassingOf<T>::Stored)}..., {0, 0}};

template <class Source, class... T>
const Descriptor<decltype(Source::__hipshare_stub())> Kernel<Source, T...>::descriptor = {
    abi_version, Source::__hipshare_bounds, Source::__hipshare_stub(), Source::__hipshare_name(),
    parameters,  sizeof...(T),              &locate,                   &Entry::thread,
    RowOf<Entry>::value};

// Early, so that the user's own static constructors and destructors can use the kernel.
template <class Source, class... T>
KernelRegistration Kernel<Source, T...>::registration __attribute__((init_priority(101))) (&descriptor);

struct VariableRegistration {
  const void* address;
  VariableRegistration(const volatile void* variable, size_t size, const char* name, int managed)
      : address(const_cast<const void*>(variable)) {
    __hipshareRegisterVariable(address, size, name, managed);
  }
  ~VariableRegistration() { __hipshareUnregisterVariable(address); }
};

// What every `extern __shared__` array refers to. Each host thread runs one block at a time.
inline void* dynamic_shared() {
  alignas(128) static __thread unsigned char bytes[64 << 10];
  return bytes;
}

}  // namespace cpu
}  // namespace __hipshare
