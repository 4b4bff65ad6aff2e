// How the portable route lists a code object's kernels and variables, in the rows of crates/grid/src/library.rs.
// Only the compiler knows a linker name, so it is asked to write it into a string.
#pragma once

#include <type_traits>

#include "qualifiers.h"

#ifndef __clang__
#define HIPSHARE_SYMBOL_(name) "%p[" #name "]"
#define HIPSHARE_IS_SYMBOL_ "X"
#elif __clang_major__ >= 18
#define HIPSHARE_SYMBOL_(name) "%c[" #name "]"
#define HIPSHARE_IS_SYMBOL_ "Ws"
#else
#define HIPSHARE_SYMBOL_(name) "%c[" #name "]"
#define HIPSHARE_IS_SYMBOL_ "i"
#endif

// A row that starts with the name of the operand `symbol`.
#define HIPSHARE_ROW_(section, rest)                                                \
  ".pushsection .rodata.hipshare_names, \"a\"\n1: .asciz \"" HIPSHARE_SYMBOL_(symbol) "\"\n.popsection\n" \
  ".pushsection " #section ", \"aw\"\n.balign 8\n.quad 1b, " rest "\n.popsection"

namespace __hipshare {
namespace cpu {

template <auto* stub, auto* descriptor>
HIPSHARE_INLINE_ void list_kernel() {
  __asm__(HIPSHARE_ROW_(hipshare_kernels, HIPSHARE_SYMBOL_(descriptor))
          :
          : [symbol] HIPSHARE_IS_SYMBOL_(stub), [descriptor] HIPSHARE_IS_SYMBOL_(descriptor));
}

template <auto* variable, int managed>
HIPSHARE_INLINE_ void list_variable() {
  __asm__(HIPSHARE_ROW_(hipshare_variables, HIPSHARE_SYMBOL_(symbol) ", %c[size], %c[managed]")
          :
          : [symbol] HIPSHARE_IS_SYMBOL_(variable), [size] "i"(sizeof *variable), [managed] "i"(managed));
}

// Leaves the lowered name of a name expression where the driver reads it. Nothing else lists a variable template's.
template <unsigned number, auto* address>
HIPSHARE_INLINE_ void list_name() {
  __asm__(".pushsection .hipshare_name_%c[number], \"e\"\n.asciz \"" HIPSHARE_SYMBOL_(symbol) "\"\n.popsection"
          :
          : [symbol] HIPSHARE_IS_SYMBOL_(address), [number] "i"(number));
  if constexpr (!std::is_function<std::remove_pointer_t<decltype(address)>>::value) list_variable<address, 0>();
}

}  // namespace cpu
}  // namespace __hipshare

#undef HIPSHARE_ROW_
#undef HIPSHARE_IS_SYMBOL_
#undef HIPSHARE_SYMBOL_
