// The platform macros. hipshare stands in for AMD's library on every back end.
#pragma once

#ifndef __HIP_PLATFORM_AMD__
#define __HIP_PLATFORM_AMD__ 1
#endif

// Code that was ported from CUDA may define __CUDACC__ or __CUDA_ARCH__ for itself.
#if (defined(__NVCC__) || defined(__CUDACC_RTC__)) && defined(__CUDACC__) && !defined(__HIPSHARE_CPU__)
#define HIPSHARE_NVCC_ 1
#endif

// A HIP source for the amd back end, and the passes over it that make the GPU's code.
#if defined(__HIPSHARE_AMD__) && defined(__HIPCC__)
#define HIPSHARE_AMD_ 1
#ifdef __HIP_DEVICE_COMPILE__
#define HIPSHARE_AMD_GPU_ 1
#endif
#endif

// clang's HIP mode, which has a pass for the host and one for the device.
#if defined(__HIPSHARE_VECTOR__) || defined(HIPSHARE_AMD_)
#define HIPSHARE_CLANG_ 1
#endif

// The kernel language is all ours, where nvcc brings most of its own.
#if (defined(__HIPSHARE_CPU__) && defined(__HIPCC__)) || defined(HIPSHARE_AMD_)
#define HIPSHARE_OWN_LANGUAGE_ 1
#endif

#define HIP_PUBLIC_API __attribute__((visibility("default")))
#define HIP_DEPRECATED(message) __attribute__((deprecated(message)))
