// The loop over a block's threads, in a shape that compilers vectorise.
#pragma once

#include <type_traits>

#include "sync.h"

namespace __hipshare {
namespace cpu {

// What `hipshare cc` found a kernel's body to be.
enum class Shape {
  general,  // Not worth a second, vectorised copy.
  flat,
  guarded,  // It opens with `if (i < n)`.
  strided,  // It is one `for (i = ...; i < n; i += stride)`, whose steps are independent.
};

// Tells a kernel's body what to do at its guard or its loop. The body is inlined, so this folds away.
struct Guard {
  bool probing;  // Stop there, and report.
  bool lifted;   // The thread is known to pass. A loop takes one step.
  int offset;    // What earlier steps have added to a loop's index.
  bool passes;   // The report.
  long long index, stride;

  HIPSHARE_INLINE_ Guard(bool probe, bool lift, int skipped)
      : probing(probe), lifted(lift), offset(skipped), passes(false), index(-1), stride(0) {}

  template <class Index, class Stride>
  HIPSHARE_INLINE_ bool probe(bool condition, const Index& i, const Stride& step) {
    passes = condition;
    index = number(i, std::is_integral<Index>());
    stride = number(step, std::is_integral<Stride>());
    return probing;
  }

  template <class Index>
  HIPSHARE_INLINE_ void skip(Index& i) const {
    add_offset(i, std::is_integral<Index>());
  }

  // Threads that start as fibers start from the loop's beginning, so none may once steps were taken.
  HIPSHARE_INLINE_ void note_step() const {
    if (offset == 0) cpu::stride();
  }

 private:
  template <class Value>
  static HIPSHARE_INLINE_ long long number(Value value, std::true_type) {
    return static_cast<long long>(value);
  }
  template <class Value>
  static long long number(const Value&, std::false_type) {
    return -1;
  }

  // Only a sum that is known not to overflow is signed, which is what vectorises.
  template <class Index>
  HIPSHARE_INLINE_ void add_offset(Index& i, std::true_type) const {
    typedef unsigned long long Wrapping;
    i = lifted ? static_cast<Index>(i + static_cast<Index>(offset))
               : static_cast<Index>(static_cast<Wrapping>(i) + static_cast<Wrapping>(offset));
  }
  template <class Index>
  void add_offset(Index&, std::false_type) const {}
};

typedef void (*Thread)(Arguments arguments, int offset);

// Runs the current row, whose global indices start at `begin`. Returns false if it was promoted.
template <class Source, Thread thread, class... Value>
HIPSHARE_INLINE_ bool run_row(Arguments arguments, int begin, unsigned width, const Value&... values) {
  enum : int { largest = (1 << 30) - 1 };
  constexpr Shape shape = Source::__hipshare_shape();
  const int end = begin + static_cast<int>(width);
  int offset = 0;
  do {
    Guard first(true, false, offset), last = first;
    if (shape != Shape::flat) {
      threadIdx.x = Word();
      Source::__hipshare_body(first, values...);
      threadIdx.x = static_cast<Word>(width - 1);
      Source::__hipshare_body(last, values...);
      // The ends speak for the threads between them only if the index does not wrap there.
      if (first.index < 0 || last.index < 0 || last.index - first.index != width - 1) break;
      if (shape == Shape::strided && !first.passes) return true;
      if (shape == Shape::strided && (first.stride <= 0 || first.stride > largest)) break;
      if (!first.passes || !last.passes) break;
    }
    // This counts the global index, which most kernels compute.
    for (int global = begin; global < end; ++global) {
      Guard guard(false, true, offset & largest);
      threadIdx.x = static_cast<Word>(global - begin);
      Source::__hipshare_body(guard, values...);
      threadIdx.x = Word();  // Makes the store above a dead one.
      if (link.promoted) return false;
    }
    if (shape != Shape::strided) return true;
    offset += static_cast<int>(first.stride);
  } while (offset <= largest);

  for (unsigned x = 0; x < width; ++x) {
    threadIdx.x = static_cast<Word>(x);
    thread(arguments, offset);
    if (link.promoted) return false;
  }
  return true;
}

// Runs whole blocks along x from the current one, or until a thread has promoted its block.
//
// The masks tell the compiler that no index overflows. What is stored just before a row, the compiler
// knows inside it.
template <class Source, Thread thread, class... Value>
HIPSHARE_INLINE_ void run_blocks(Arguments arguments, unsigned blocks, Value... values) {
  const unsigned width = ((blockDim.x - 1) & 1023) + 1, height = blockDim.y, depth = blockDim.z;
  unsigned block = blockIdx.x, y = 0, z = 0;
  const unsigned last = block + blocks - 1;
  for (;;) {
    blockDim.x = static_cast<Word>(width);
    blockIdx.x = static_cast<Word>(block & 0xfffff);
    threadIdx.y = static_cast<Word>(y);
    threadIdx.z = static_cast<Word>(z);
    link.promoted = Word();
    const int begin = static_cast<int>((block & 0xfffff) * width);
    if (!run_row<Source, thread>(arguments, begin, width, values...)) return;
    if (++y < height) continue;
    y = 0;
    if (++z < depth) continue;
    z = 0;
    if (block++ == last) return;
  }
}

}  // namespace cpu
}  // namespace __hipshare
