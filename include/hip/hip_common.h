// The platform macros. hipshare stands in for AMD's library on every back end.
#pragma once

#ifndef __HIP_PLATFORM_AMD__
#define __HIP_PLATFORM_AMD__ 1
#endif

// Code that was ported from CUDA may define __CUDACC__ or __CUDA_ARCH__ for itself.
#if (defined(__NVCC__) || defined(__CUDACC_RTC__)) && defined(__CUDACC__) && !defined(__HIPSHARE_CPU__)
#define HIPSHARE_NVCC_ 1
#endif

#define HIP_PUBLIC_API __attribute__((visibility("default")))
#define HIP_DEPRECATED(message) __attribute__((deprecated(message)))
