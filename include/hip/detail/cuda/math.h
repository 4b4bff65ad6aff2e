// HIP's maths functions that CUDA lacks.
#pragma once

template <class = void>
__device__ inline double powi(double x, int exponent) {
  return pow(x, static_cast<double>(exponent));
}

template <class = void>
__device__ inline float powif(float x, int exponent) {
  return static_cast<float>(powi(x, exponent));
}
