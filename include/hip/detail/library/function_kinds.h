// How the device library marks its functions. Only nvcc tells host functions from device functions.
#pragma once

#ifdef __CUDACC__
#define HIPSHARE_DEVICE_ __device__ inline
#define HIPSHARE_ANYWHERE_ __host__ __device__ inline
#else
#define HIPSHARE_DEVICE_ inline
#define HIPSHARE_ANYWHERE_ inline
#endif
