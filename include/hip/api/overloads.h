// C++ overloads that take typed pointers, variables and kernels, and so spare a cast.
#pragma once

#include <utility>

#include "copies.h"
#include "device_attributes.h"
#include "launch.h"
#include "pools.h"

#ifndef __HIP_DISABLE_CPP_FUNCTIONS__
template <class T>
hipError_t hipMalloc(T** pointer, size_t bytes) {
  return hipMalloc((void**)pointer, bytes);
}
template <class T>
hipError_t hipMallocPitch(T** pointer, size_t* pitch, size_t width, size_t height) {
  return hipMallocPitch((void**)pointer, pitch, width, height);
}
template <class T>
hipError_t hipHostMalloc(T** pointer, size_t bytes, unsigned flags = hipHostMallocDefault) {
  return hipHostMalloc((void**)pointer, bytes, flags);
}
template <class T>
hipError_t hipHostAlloc(T** pointer, size_t bytes, unsigned flags = hipHostAllocDefault) {
  return hipHostAlloc((void**)pointer, bytes, flags);
}
template <class T>
hipError_t hipMallocManaged(T** pointer, size_t bytes, unsigned flags = hipMemAttachGlobal) {
  return hipMallocManaged((void**)pointer, bytes, flags);
}
#endif

template <class T>
hipError_t hipMallocAsync(T** pointer, size_t bytes, hipStream_t stream) {
  return hipMallocAsync((void**)pointer, bytes, stream);
}
template <class T>
hipError_t hipMallocFromPoolAsync(T** pointer, size_t bytes, hipMemPool_t pool, hipStream_t stream) {
  return hipMallocFromPoolAsync((void**)pointer, bytes, pool, stream);
}
inline hipError_t hipMallocAsync(void** pointer, size_t bytes, hipMemPool_t pool, hipStream_t stream) {
  return hipMallocFromPoolAsync(pointer, bytes, pool, stream);
}
template <class T>
hipError_t hipMallocAsync(T** pointer, size_t bytes, hipMemPool_t pool, hipStream_t stream) {
  return hipMallocFromPoolAsync(pointer, bytes, pool, stream);
}

// A __device__ or __constant__ variable, given as itself.

template <class T>
hipError_t hipGetSymbolAddress(void** pointer, const T& variable) {
  return hipGetSymbolAddress(pointer, (const void*)&variable);
}
template <class T>
hipError_t hipGetSymbolSize(size_t* bytes, const T& variable) {
  return hipGetSymbolSize(bytes, (const void*)&variable);
}
template <class T>
hipError_t hipMemcpyToSymbol(const T& variable, const void* src, size_t bytes, size_t offset = 0,
                             hipMemcpyKind kind = hipMemcpyHostToDevice) {
  return hipMemcpyToSymbol((const void*)&variable, src, bytes, offset, kind);
}
template <class T>
hipError_t hipMemcpyToSymbolAsync(const T& variable, const void* src, size_t bytes, size_t offset,
                                  hipMemcpyKind kind, hipStream_t stream = nullptr) {
  return hipMemcpyToSymbolAsync((const void*)&variable, src, bytes, offset, kind, stream);
}
template <class T>
hipError_t hipMemcpyFromSymbol(void* dst, const T& variable, size_t bytes, size_t offset = 0,
                               hipMemcpyKind kind = hipMemcpyDeviceToHost) {
  return hipMemcpyFromSymbol(dst, (const void*)&variable, bytes, offset, kind);
}
template <class T>
hipError_t hipMemcpyFromSymbolAsync(void* dst, const T& variable, size_t bytes, size_t offset,
                                    hipMemcpyKind kind, hipStream_t stream = nullptr) {
  return hipMemcpyFromSymbolAsync(dst, (const void*)&variable, bytes, offset, kind, stream);
}

// A kernel, given as itself.

namespace hipshare_launch {

// Converts arguments to a kernel's parameter types, and hands their addresses to `launch`.
template <class... Parameters>
struct Signature {
  template <class Launch>
  static hipError_t call(Launch launch, Parameters... values) {
    void* addresses[] = {(void*)&values..., nullptr};
    return launch(addresses);
  }
};

}  // namespace hipshare_launch

template <class... Parameters, class... Arguments>
hipError_t hipLaunchKernelEx(const hipLaunchConfig_t* config, void (*kernel)(Parameters...),
                             Arguments&&... arguments) {
  const auto launch = [&](void** addresses) {
    return hipLaunchKernelExC(config, (const void*)kernel, addresses);
  };
  return hipshare_launch::Signature<Parameters...>::call(launch, std::forward<Arguments>(arguments)...);
}
template <class Kernel>
hipError_t hipLaunchCooperativeKernel(Kernel kernel, dim3 grid, dim3 block, void** arguments,
                                      unsigned shared_bytes, hipStream_t stream) {
  return hipLaunchCooperativeKernel((const void*)kernel, grid, block, arguments, shared_bytes, stream);
}

template <class Kernel>
hipError_t hipOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, Kernel kernel, int block_size,
                                                        size_t shared_bytes) {
  return hipOccupancyMaxActiveBlocksPerMultiprocessor(blocks, (const void*)kernel, block_size, shared_bytes);
}
template <class Kernel>
hipError_t hipOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int* blocks, Kernel kernel, int block_size,
                                                                 size_t shared_bytes, unsigned flags) {
  return hipOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(blocks, (const void*)kernel, block_size,
                                                               shared_bytes, flags);
}
template <class Kernel>
hipError_t hipOccupancyMaxPotentialBlockSize(int* grid_size, int* block_size, Kernel kernel,
                                             size_t shared_bytes = 0, int block_size_limit = 0) {
  return hipOccupancyMaxPotentialBlockSize(grid_size, block_size, (const void*)kernel, shared_bytes,
                                           block_size_limit);
}
template <class Kernel>
hipError_t hipOccupancyMaxPotentialBlockSizeWithFlags(int* grid_size, int* block_size, Kernel kernel,
                                                      size_t shared_bytes = 0, int block_size_limit = 0,
                                                      unsigned /* flags */ = 0) {
  return hipOccupancyMaxPotentialBlockSize(grid_size, block_size, kernel, shared_bytes, block_size_limit);
}

// The largest block that keeps most threads running, when shared memory depends on the block's size.
template <class SharedBytes, class Kernel>
hipError_t hipOccupancyMaxPotentialBlockSizeVariableSMemWithFlags(int* grid_size, int* block_size,
                                                                  Kernel kernel, SharedBytes shared_bytes_for,
                                                                  int block_size_limit = 0,
                                                                  unsigned flags = 0) {
  const void* function = (const void*)kernel;
  if (!grid_size || !block_size || !function) return hipErrorInvalidValue;
  int device = 0, warp = 1, processors = 0;
  hipFuncAttributes attributes = {};
  hipError_t error = hipGetDevice(&device);
  if (!error) error = hipDeviceGetAttribute(&warp, hipDeviceAttributeWarpSize, device);
  if (!error) error = hipDeviceGetAttribute(&processors, hipDeviceAttributeMultiprocessorCount, device);
  if (!error) error = hipFuncGetAttributes(&attributes, function);
  if (error) return error;

  int size = attributes.maxThreadsPerBlock, best_size = 0, best_blocks = 0;
  if (block_size_limit > 0 && block_size_limit < size) size = block_size_limit;
  for (; size > 0; size = (size - 1) / warp * warp) {
    int blocks = 0;
    error = hipOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(&blocks, function, size,
                                                                  shared_bytes_for(size), flags);
    if (error) return error;
    if (blocks * size <= best_blocks * best_size) continue;
    best_blocks = blocks;
    best_size = size;
  }
  *grid_size = best_blocks * processors;
  *block_size = best_size;
  return hipSuccess;
}
template <class SharedBytes, class Kernel>
hipError_t hipOccupancyMaxPotentialBlockSizeVariableSMem(int* grid_size, int* block_size, Kernel kernel,
                                                         SharedBytes shared_bytes_for,
                                                         int block_size_limit = 0) {
  return hipOccupancyMaxPotentialBlockSizeVariableSMemWithFlags(grid_size, block_size, kernel,
                                                                shared_bytes_for, block_size_limit);
}
