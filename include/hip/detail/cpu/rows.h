// The loop over a block's threads, in a shape that compilers vectorise.
#pragma once

#include <type_traits>

#include "indices.h"

namespace __hipshare {
namespace cpu {

// Tells a kernel's body what to do at its opening `if (i < n)`. The body is inlined, so this folds away.
struct Guard {
  bool probing;  // Stop there, and report.
  bool lifted;   // The thread is known to pass.
  // The report: the thread's `i` if it passes, and otherwise a negative number.
  long long index;

  template <class Value>
  HIPSHARE_INLINE_ typename std::enable_if<std::is_integral<Value>::value, bool>::type probe(bool passes,
                                                                                             Value i) {
    index = passes ? static_cast<long long>(i) : -1;
    return probing;
  }
  template <class Value>
  HIPSHARE_INLINE_ typename std::enable_if<!std::is_integral<Value>::value, bool>::type probe(bool,
                                                                                              const Value&) {
    return probing;
  }
};

// Whether the current row's first and last threads pass the guard, with no overflow between them.
template <class Source, class... Value>
HIPSHARE_INLINE_ bool row_passes(unsigned width, const Value&... values) {
  Guard first = {true, false, -1}, last = first;
  threadIdx.x = Word();
  Source::__hipshare_body(first, values...);
  threadIdx.x = static_cast<Word>(width - 1);
  Source::__hipshare_body(last, values...);
  return first.index >= 0 && last.index >= 0 && last.index - first.index == width - 1;
}

// Runs whole blocks along x from the current one, or until a thread has promoted its block.
//
// The masks tell the compiler that no index overflows, and the inner loop counts the global index that
// most kernels compute. What is stored just before it, the compiler knows inside it.
template <class Source, void (*thread)(Arguments), class... Value>
HIPSHARE_INLINE_ void run_blocks(Arguments arguments, unsigned blocks, Value... values) {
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
    if (Source::__hipshare_guarded == 0 || row_passes<Source>(width, values...)) {
      for (int global = begin; global < end; ++global) {
        Guard guard = {false, true, -1};
        threadIdx.x = static_cast<Word>(global - begin);
        Source::__hipshare_body(guard, values...);
        threadIdx.x = Word();  // Makes the store above a dead one.
        if (link.promoted) return;
      }
    } else {
      for (unsigned x = 0; x < width; ++x) {
        threadIdx.x = static_cast<Word>(x);
        thread(arguments);
        if (link.promoted) return;
      }
    }
    if (++y < height) continue;
    y = 0;
    if (++z < depth) continue;
    z = 0;
    if (block++ == last) return;
  }
}

}  // namespace cpu
}  // namespace __hipshare
