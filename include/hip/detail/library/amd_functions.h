// HIP's own functions for some of AMD's instructions.
#pragma once

#include "bits.h"
#include "vector_types.h"

#define __named_sync __syncthreads

HIPSHARE_DEVICE_ unsigned __hipshare_ubfe(unsigned word, unsigned offset, unsigned width) {
  return word >> offset % 32 & ((1u << width % 32) - 1);
}
HIPSHARE_DEVICE_ unsigned __hipshare_sbfe(unsigned word, unsigned offset, unsigned width) {
  const unsigned sign = 1u << width % 32 >> 1;
  return (__hipshare_ubfe(static_cast<unsigned>(static_cast<int>(word) >> offset % 32), 0, width) ^ sign) - sign;
}

// Sums of products. Those of `int` and `unsigned` take eight elements of four bits.
#define HIPSHARE_MIXED_DOT_(Operand, Sum, count, element)                                  \
  HIPSHARE_DEVICE_ Sum amd_mixed_dot(Operand a, Operand b, Sum sum, bool clamps) {         \
    const auto part = [](Operand of, unsigned index) {                                     \
      return Sum(element(__hipshare::same_bits<unsigned>(of), index * 32 / count, 32 / count)); \
    };                                                                                     \
    long long all = sum;                                                                   \
    for (unsigned index = 0; index < count; ++index) all += 1ll * part(a, index) * part(b, index); \
    const Sum highest = Sum(~0u >> (Sum(-1) < 1));                                         \
    return clamps && all != Sum(all) ? (all < 0 ? ~highest : highest) : Sum(all);          \
  }
HIPSHARE_MIXED_DOT_(short2, int, 2, __hipshare_sbfe)
HIPSHARE_MIXED_DOT_(ushort2, unsigned, 2, __hipshare_ubfe)
HIPSHARE_MIXED_DOT_(char4, int, 4, __hipshare_sbfe)
HIPSHARE_MIXED_DOT_(uchar4, unsigned, 4, __hipshare_ubfe)
HIPSHARE_MIXED_DOT_(int, int, 8, __hipshare_sbfe)
HIPSHARE_MIXED_DOT_(unsigned, unsigned, 8, __hipshare_ubfe)
#undef HIPSHARE_MIXED_DOT_
