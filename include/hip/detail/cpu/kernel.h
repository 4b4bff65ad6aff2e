// What the rewritten definitions of kernels and device variables are made of.
//
// A kernel's body moves into a local struct, its `Source`, and what is left is the host stub:
//
//   void scale(float* __hipshare_0) {
//     struct __hipshare_source {
//       enum : unsigned { __hipshare_bounds = 0, __hipshare_flat = 1 };
//       static constexpr const char* __hipshare_name() { return "scale"; }
//       static constexpr __hipshare_type __hipshare_stub() { return &scale; }
//       static void __hipshare_body(Argument<decltype(__hipshare_0)> values) { ... }
//     };
//     Kernel<__hipshare_source, decltype(__hipshare_0)>::launch(__hipshare_0);
//   }
#pragma once

#include <type_traits>

#include "indices.h"

namespace __hipshare {
namespace cpu {

// How a parameter travels: as its bytes, which no constructor or destructor sees, as on a GPU.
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

// Runs whole blocks along x, in a shape that compilers vectorise: the masks tell them that no index
// overflows, and the inner loop counts the global index that most kernels compute.
template <class Source, class... T>
HIPSHARE_INLINE_ void run_blocks(unsigned blocks, T... values) {
  const unsigned width = ((blockDim.x - 1) & 1023) + 1, height = blockDim.y, depth = blockDim.z;
  unsigned block = blockIdx.x, y = 0, z = 0;
  const unsigned last = block + blocks - 1;
  for (;;) {
    const int begin = static_cast<int>((block & 0xfffff) * width), end = begin + static_cast<int>(width);
    blockDim.x = static_cast<Word>(width);
    blockIdx.x = static_cast<Word>(block & 0xfffff);
    threadIdx.y = static_cast<Word>(y);
    threadIdx.z = static_cast<Word>(z);
    link.promoted = Word();
    for (int global = begin; global < end; ++global) {
      threadIdx.x = static_cast<Word>(global - begin);
      Source::__hipshare_body(values...);
      threadIdx.x = Word();
      if (link.promoted) return;
    }
    if (++y < height) continue;
    y = 0;
    if (++z < depth) continue;
    z = 0;
    if (block++ == last) return;
  }
}

template <class Source, class Sequence, class... T>
struct Entries;
template <class Source, size_t... I, class... T>
struct Entries<Source, Indices<I...>, T...> {
  static void thread(Arguments arguments) noexcept {
    static_cast<void>(arguments);
    impatience = Word();
    Source::__hipshare_body(PassingOf<T>(arguments[I]).get()...);
  }

  __attribute__((target("avx2"))) static void row(Arguments arguments, unsigned blocks) noexcept {
    static_cast<void>(arguments);
    run_blocks<Source>(blocks, PassingOf<T>(arguments[I]).get()...);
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
