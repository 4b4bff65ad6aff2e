// HIP's atomic functions.
#pragma once

#include "bits.h"

#ifdef HIPSHARE_NVCC_
#include "../cuda/atomics.h"
#elif defined(HIPSHARE_AMD_)
#include "../amd/atomics.h"
#else
#include "host_atomics.h"
#endif

// On AMD's GPUs these choose between instructions. Elsewhere all memory takes the ordinary ones.
#define HIPSHARE_SAFE_AND_UNSAFE_(Operation, safe, unsafe)                                                     \
  HIPSHARE_DEVICE_ float safeAtomic##Operation(float* address, float value) { return safe(address, value); }     \
  HIPSHARE_DEVICE_ double safeAtomic##Operation(double* address, double value) { return safe(address, value); }  \
  HIPSHARE_DEVICE_ float unsafeAtomic##Operation(float* address, float value) { return unsafe(address, value); } \
  HIPSHARE_DEVICE_ double unsafeAtomic##Operation(double* address, double value) { return unsafe(address, value); }
#ifdef HIPSHARE_AMD_
HIPSHARE_SAFE_AND_UNSAFE_(Add, __hipshare::safe_add, __hipshare::unsafe_add)
#else
HIPSHARE_SAFE_AND_UNSAFE_(Add, atomicAdd, atomicAdd)
#endif
HIPSHARE_SAFE_AND_UNSAFE_(Min, atomicMin, atomicMin)
HIPSHARE_SAFE_AND_UNSAFE_(Max, atomicMax, atomicMax)
#undef HIPSHARE_SAFE_AND_UNSAFE_

HIPSHARE_DEVICE_ void atomicAddNoRet(float* address, float value) { atomicAdd(address, value); }
