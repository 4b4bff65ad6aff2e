// What the rewritten definitions of kernels and device variables are made of.
//
// A kernel's body moves into a local struct, its `Source`, and what is left is the host stub:
//
//   void scale(float* __hipshare_0) {
//     struct __hipshare_source {
//       enum : unsigned { __hipshare_signals = 0, __hipshare_divides = 0, __hipshare_file = 7u,
//                         __hipshare_local_shared = 0, __hipshare_bounds = 0 };
//       static constexpr Shape __hipshare_shape() { return Shape::flat; }
//       static constexpr const char* __hipshare_name() { return "scale"; }
//       static constexpr __hipshare_type __hipshare_stub() { return &scale; }
//       static void __hipshare_body(Guard&, Argument<decltype(__hipshare_0)> values) { ... }
//     };
//     Kernel<__hipshare_source, decltype(__hipshare_0)>::launch(__hipshare_0);
//   }
#pragma once

#include <type_traits>

#include "arguments.h"
#include "listing.h"
#include "rows.h"
#include "shared.h"

namespace __hipshare {
namespace cpu {

template <size_t... indices>
struct Indices {};
template <size_t count, size_t... indices>
struct Count : Count<count - 1, count - 1, indices...> {};
template <size_t... indices>
struct Count<0, indices...> {
  typedef Indices<indices...> type;
};

template <bool...>
struct Truths;
template <bool... truths>
using All = std::is_same<Truths<true, truths...>, Truths<truths..., true>>;

template <class Value, class... Rest>
constexpr unsigned launch_bounds(Value threads, Rest...) {
  return static_cast<unsigned>(threads);
}

template <unsigned file>
void locate(Variables* variables) {
  running_file = static_cast<Word>(file);
  *variables = {&threadIdx, &blockIdx, &blockDim, &gridDim, &warpSize, &link};
}

template <class Source, class Sequence, class... Value>
struct Entries;
template <class Source, size_t... indices, class... Value>
struct Entries<Source, Indices<indices...>, Value...> {
  static constexpr Shape shape = Source::__hipshare_shape();

  __attribute__((noinline)) static void run(Arguments arguments, int offset) noexcept {
    static_cast<void>(arguments);
    impatience = Word();
    Guard guard(false, false, offset);
    Source::__hipshare_body(guard, PassingOf<Value>(arguments[indices]).get()...);
  }

  static void thread(Arguments arguments) noexcept { run(arguments, 0); }

  __attribute__((target("avx2"))) static void row(Arguments arguments, unsigned blocks) noexcept {
    run_blocks<Source, &run>(arguments, blocks, PassingOf<Value>(arguments[indices]).get()...);
  }

  // A second copy of the body is compiled only where it may pay. A struct could carry a loop's state.
#if defined(__OPTIMIZE__) && !defined(__SANITIZE_ADDRESS__)
  typedef All<shape != Shape::general, PassingOf<Value>::plain...,
              (shape != Shape::strided || std::is_scalar<Argument<Value>>::value)...>
      HasRow;
#else
  typedef std::false_type HasRow;
#endif
};

template <class Entry, bool = Entry::HasRow::value>
struct RowOf {
  static constexpr Row value = &Entry::row;
};
template <class Entry>
struct RowOf<Entry, false> {
  static constexpr Row value = nullptr;
};

struct KernelRegistration {
  const void* descriptor;
  explicit KernelRegistration(const void* kernel) : descriptor(kernel) { __hipshareRegisterKernel(kernel); }
  ~KernelRegistration() { __hipshareUnregisterKernel(descriptor); }
};

template <class Source, class... Value>
struct Kernel {
  typedef Entries<Source, typename Count<sizeof...(Value)>::type, Value...> Entry;
  static const Parameter parameters[sizeof...(Value) + 1];
  static const Descriptor<decltype(Source::__hipshare_stub())> descriptor;
  static KernelRegistration registration;

  static HIPSHARE_INLINE_ void launch(Value&... values) {
    // Naming it is what registers every instantiation, launched or not.
    static_cast<void>(&registration);
    send(Sender<typename Unrestricted<Value>::type>(
        const_cast<typename Unrestricted<Value>::type&>(values))...);
  }

  // In a code object this stands for `launch`, and never runs.
  static HIPSHARE_INLINE_ void list(Value&...) { list_kernel<Source::__hipshare_stub(), &descriptor>(); }

  template <class... Senders>
  static HIPSHARE_INLINE_ void send(Senders&&... senders) {
    void* arguments[] = {senders.address()..., nullptr};
    __hipshareLaunchKernel(&descriptor, arguments);
  }
};

template <class Source, class... Value>
const Parameter Kernel<Source, Value...>::parameters[sizeof...(Value) + 1] = {
    {sizeof(typename PassingOf<Value>::Stored), alignof(typename PassingOf<Value>::Stored)}..., {0, 0}};

template <class Source, class... Value>
const Descriptor<decltype(Source::__hipshare_stub())> Kernel<Source, Value...>::descriptor = {
    abi_version,
    Source::__hipshare_bounds <= 0xffff ? unsigned{Source::__hipshare_bounds} : 0,
    !Source::__hipshare_signals,
    !Source::__hipshare_divides,
    Source::__hipshare_local_shared == 0,
    Source::__hipshare_stub(),
    Source::__hipshare_name(),
    parameters,
    sizeof...(Value),
    &locate<Source::__hipshare_file>,
    &Entry::thread,
    RowOf<Entry>::value};

// Early, so that the user's own static constructors and destructors can use the kernel.
template <class Source, class... Value>
KernelRegistration Kernel<Source, Value...>::registration __attribute__((init_priority(101))) (&descriptor);

struct VariableRegistration {
  const void* address;
  VariableRegistration(const volatile void* variable, size_t size, const char* name, int managed)
      : address(const_cast<const void*>(variable)) {
    __hipshareRegisterVariable(address, size, name, managed);
  }
  ~VariableRegistration() { __hipshareUnregisterVariable(address); }
};

}  // namespace cpu
}  // namespace __hipshare
