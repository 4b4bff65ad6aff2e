// What nvcc reads before every source file, just after its own cuda_runtime.h.
#pragma once

#ifndef __CUDACC_RTC__
#include "hooks.h"
#endif

// nvcc also passes this file on when it compiles plain C or C++.
#ifdef __CUDACC__
#ifdef __CUDA_ARCH__
#define __HIP_DEVICE_COMPILE__ 1
#endif

#if __CUDACC_VER_MAJOR__ < 13 && !defined(__CUDACC_RTC__)
// nvcc 12's stubs launch with cudaLaunchKernel, which a program that also uses cudart must keep. They alone pass
// the kernel as a `char*`, and so choose this overload. It is a template so as to lose to cudart's for a 0, which
// nvcc writes in code that is never compiled.
extern "C" cudaError_t __hipshareCudaLaunchKernel(const void*, dim3, dim3, void**, size_t, cudaStream_t);
extern "C" cudaError_t __hipshareCudaLaunchKernel_ptsz(const void*, dim3, dim3, void**, size_t, cudaStream_t);
template <class = void>
static cudaError_t cudaLaunchKernel(char* __stub, dim3 __grid, dim3 __block, void** __arguments, size_t __shared,
                                    cudaStream_t __stream) {
#ifdef CUDA_API_PER_THREAD_DEFAULT_STREAM
  return __hipshareCudaLaunchKernel_ptsz(__stub, __grid, __block, __arguments, __shared, __stream);
#else
  return __hipshareCudaLaunchKernel(__stub, __grid, __block, __arguments, __shared, __stream);
#endif
}
#endif

#include "faults.h"
#include "registers.h"
#include "warp.h"
#endif
