// How the device library marks its functions. Only nvcc and clang's HIP mode tell the host's from the device's.
#pragma once

#include "../../hip_common.h"

#if defined(HIPSHARE_NVCC_) || defined(HIPSHARE_CLANG_)
#define HIPSHARE_DEVICE_ __device__ inline
#define HIPSHARE_ANYWHERE_ __host__ __device__ inline
#else
#define HIPSHARE_DEVICE_ inline
#define HIPSHARE_ANYWHERE_ inline
#endif

// The same, for all the functions of a stretch that nvcc never sees.
#ifdef HIPSHARE_CLANG_
#define HIPSHARE_BEGIN_DEVICE_ _Pragma("clang attribute push(__attribute__((device)), apply_to = function)")
#define HIPSHARE_END_DEVICE_ _Pragma("clang attribute pop")
#define HIPSHARE_BEGIN_ANYWHERE_ _Pragma("clang force_cuda_host_device begin")
#define HIPSHARE_END_ANYWHERE_ _Pragma("clang force_cuda_host_device end")
#else
#define HIPSHARE_BEGIN_DEVICE_
#define HIPSHARE_END_DEVICE_
#define HIPSHARE_BEGIN_ANYWHERE_
#define HIPSHARE_END_ANYWHERE_
#endif
