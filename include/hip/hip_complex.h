// Complex numbers, as vectors whose x is the real part and whose y is the imaginary part.
#pragma once

#include <math.h>

#include "hip_vector_types.h"

typedef float2 hipFloatComplex;
typedef double2 hipDoubleComplex;
typedef hipFloatComplex hipComplex;

// `f` is what ends the names of the functions on floats.
#define HIPSHARE_COMPLEX_(Complex, T, f)                                                                \
  HIPSHARE_ANYWHERE_ Complex make_##Complex(T real, T imaginary) { return Complex{real, imaginary}; }   \
  HIPSHARE_ANYWHERE_ T hipCreal##f(Complex a) { return a.x; }                                           \
  HIPSHARE_ANYWHERE_ T hipCimag##f(Complex a) { return a.y; }                                           \
  HIPSHARE_ANYWHERE_ Complex hipConj##f(Complex a) { return Complex{a.x, -a.y}; }                       \
  HIPSHARE_ANYWHERE_ T hipCsqabs##f(Complex a) { return a.x * a.x + a.y * a.y; }                        \
  HIPSHARE_ANYWHERE_ T hipCabs##f(Complex a) { return hypot##f(a.x, a.y); }                             \
  HIPSHARE_ANYWHERE_ Complex hipCadd##f(Complex a, Complex b) { return Complex{a.x + b.x, a.y + b.y}; } \
  HIPSHARE_ANYWHERE_ Complex hipCsub##f(Complex a, Complex b) { return Complex{a.x - b.x, a.y - b.y}; } \
  HIPSHARE_ANYWHERE_ Complex hipCmul##f(Complex a, Complex b) {                                         \
    return Complex{a.x * b.x - a.y * b.y, a.x * b.y + a.y * b.x};                                       \
  }                                                                                                     \
  HIPSHARE_ANYWHERE_ Complex hipCfma##f(Complex a, Complex b, Complex c) {                              \
    return hipCadd##f(hipCmul##f(a, b), c);                                                             \
  }                                                                                                     \
  /* Both are scaled first, so that the divisor's square neither overflows nor vanishes. */             \
  HIPSHARE_ANYWHERE_ Complex hipCdiv##f(Complex a, Complex b) {                                         \
    const T scale = fmax##f(fabs##f(b.x), fabs##f(b.y));                                                \
    const Complex divisor = b / scale;                                                                  \
    return hipCmul##f(a / scale, hipConj##f(divisor)) / hipCsqabs##f(divisor);                          \
  }
HIPSHARE_COMPLEX_(hipFloatComplex, float, f)
HIPSHARE_COMPLEX_(hipDoubleComplex, double, )
#undef HIPSHARE_COMPLEX_

HIPSHARE_ANYWHERE_ hipComplex make_hipComplex(float real, float imaginary) {
  return hipComplex{real, imaginary};
}

HIPSHARE_ANYWHERE_ hipFloatComplex hipComplexDoubleToFloat(hipDoubleComplex a) {
  return make_hipFloatComplex(static_cast<float>(a.x), static_cast<float>(a.y));
}

HIPSHARE_ANYWHERE_ hipDoubleComplex hipComplexFloatToDouble(hipFloatComplex a) {
  return make_hipDoubleComplex(a.x, a.y);
}
