// The HIP names that the sharing benchmark uses, spelt onto NVIDIA's own runtime: its baseline.
#pragma once
#include <cuda.h>
#include <cuda_runtime.h>

#define hipError_t cudaError_t
#define hipSuccess cudaSuccess
#define hipGetErrorName cudaGetErrorName
#define hipDeviceSynchronize cudaDeviceSynchronize
#define hipMalloc cudaMalloc
#define hipFree cudaFree
#define hipMemcpy cudaMemcpy
#define hipMemcpyAsync cudaMemcpyAsync
#define hipMemset cudaMemset
#define hipMemcpyHostToDevice cudaMemcpyHostToDevice
#define hipMemcpyDeviceToHost cudaMemcpyDeviceToHost
#define hipMemcpyDeviceToDevice cudaMemcpyDeviceToDevice
#define hipStream_t cudaStream_t
#define hipStreamCreate cudaStreamCreate
#define hipStreamCreateWithFlags cudaStreamCreateWithFlags
#define hipStreamNonBlocking cudaStreamNonBlocking
#define hipStreamDestroy cudaStreamDestroy
#define hipStreamSynchronize cudaStreamSynchronize
#define hipStreamWaitEvent cudaStreamWaitEvent
#define hipLaunchHostFunc cudaLaunchHostFunc
#define hipEvent_t cudaEvent_t
#define hipEventCreateWithFlags cudaEventCreateWithFlags
#define hipEventRecord cudaEventRecord
#define hipEventDestroy cudaEventDestroy
#define hipEventDisableTiming cudaEventDisableTiming
#define hipStreamCaptureModeGlobal cudaStreamCaptureModeGlobal
#define hipStreamBeginCapture cudaStreamBeginCapture
#define hipStreamEndCapture cudaStreamEndCapture
#define hipGraph_t cudaGraph_t
#define hipGraphExec_t cudaGraphExec_t
#define hipGraphLaunch cudaGraphLaunch
#define hipMemPool_t cudaMemPool_t
#define hipMemPoolProps cudaMemPoolProps
#define hipMemPoolPtrExportData cudaMemPoolPtrExportData
#define hipMemPoolCreate cudaMemPoolCreate
#define hipMemPoolDestroy cudaMemPoolDestroy
#define hipMemPoolSetAttribute cudaMemPoolSetAttribute
#define hipMemPoolGetAttribute cudaMemPoolGetAttribute
#define hipMemPoolAttrReleaseThreshold cudaMemPoolAttrReleaseThreshold
#define hipMemPoolAttrReservedMemHigh cudaMemPoolAttrReservedMemHigh
#define hipMallocFromPoolAsync cudaMallocFromPoolAsync
#define hipFreeAsync cudaFreeAsync
#define hipMemPoolExportToShareableHandle cudaMemPoolExportToShareableHandle
#define hipMemPoolImportFromShareableHandle cudaMemPoolImportFromShareableHandle
#define hipMemPoolExportPointer cudaMemPoolExportPointer
#define hipMemPoolImportPointer cudaMemPoolImportPointer
#define hipMemAllocationTypePinned cudaMemAllocationTypePinned
#define hipMemHandleTypePosixFileDescriptor cudaMemHandleTypePosixFileDescriptor
#define hipMemLocationTypeDevice cudaMemLocationTypeDevice
#define hipMemAccessDesc cudaMemAccessDesc
#define hipMemAccessFlagsProtReadWrite cudaMemAccessFlagsProtReadWrite
#define hipIpcMemHandle_t cudaIpcMemHandle_t
#define hipIpcGetMemHandle cudaIpcGetMemHandle
#define hipIpcOpenMemHandle cudaIpcOpenMemHandle
#define hipIpcCloseMemHandle cudaIpcCloseMemHandle
#define hipIpcMemLazyEnablePeerAccess cudaIpcMemLazyEnablePeerAccess
#define hipGraphInstantiate(exec, graph, node, log, size) cudaGraphInstantiate(exec, graph, 0)

using hipMemGenericAllocationHandle_t = CUmemGenericAllocationHandle;

struct hipMemAllocationProp {
  cudaMemAllocationType type;
  cudaMemAllocationHandleType requestedHandleTypes;
  cudaMemLocation location;
  void* win32HandleMetaData;
  unsigned char allocFlags[8];
};
static_assert(sizeof(hipMemAllocationProp) == sizeof(CUmemAllocationProp));

// The driver's error numbers equal the runtime's wherever both have one.
#define ON_DRIVER(name, parameters, call) \
  inline cudaError_t name parameters { return cudaError_t(call); }
ON_DRIVER(hipMemCreate, (CUmemGenericAllocationHandle* handle, size_t n, const hipMemAllocationProp* prop, int flags),
          cuMemCreate(handle, n, (const CUmemAllocationProp*)prop, flags))
ON_DRIVER(hipMemRelease, (CUmemGenericAllocationHandle handle), cuMemRelease(handle))
ON_DRIVER(hipMemAddressReserve, (void** at, size_t n, size_t align, void* hint, int flags),
          cuMemAddressReserve((CUdeviceptr*)at, n, align, CUdeviceptr(hint), flags))
ON_DRIVER(hipMemAddressFree, (void* at, size_t n), cuMemAddressFree(CUdeviceptr(at), n))
ON_DRIVER(hipMemMap, (void* at, size_t n, size_t offset, CUmemGenericAllocationHandle handle, int flags),
          cuMemMap(CUdeviceptr(at), n, offset, handle, flags))
ON_DRIVER(hipMemUnmap, (void* at, size_t n), cuMemUnmap(CUdeviceptr(at), n))
ON_DRIVER(hipMemSetAccess, (void* at, size_t n, const cudaMemAccessDesc* access, size_t count),
          cuMemSetAccess(CUdeviceptr(at), n, (const CUmemAccessDesc*)access, count))
ON_DRIVER(hipMemExportToShareableHandle,
          (void* out, CUmemGenericAllocationHandle handle, cudaMemAllocationHandleType type, int flags),
          cuMemExportToShareableHandle(out, handle, CUmemAllocationHandleType(type), flags))
ON_DRIVER(hipMemImportFromShareableHandle,
          (CUmemGenericAllocationHandle* handle, void* descriptor, cudaMemAllocationHandleType type),
          cuMemImportFromShareableHandle(handle, descriptor, CUmemAllocationHandleType(type)))
