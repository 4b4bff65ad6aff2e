// The calls for which a null stream means the calling thread's own stream, under their own names.
#pragma once

#include "arrays.h"
#include "graphs.h"
#include "launch.h"

// Otherwise per_thread_names.h has turned the ordinary declarations into these.
#ifndef HIP_API_PER_THREAD_DEFAULT_STREAM
HIPSHARE_BEGIN_C

hipError_t hipMemcpy_spt(void* dst, const void* src, size_t bytes, hipMemcpyKind kind);
hipError_t hipMemcpyToSymbol_spt(const void* symbol, const void* src, size_t bytes,
                                 size_t offset HIPSHARE_DEFAULT(0),
                                 hipMemcpyKind kind HIPSHARE_DEFAULT(hipMemcpyHostToDevice));
hipError_t hipMemcpyFromSymbol_spt(void* dst, const void* symbol, size_t bytes,
                                   size_t offset HIPSHARE_DEFAULT(0),
                                   hipMemcpyKind kind HIPSHARE_DEFAULT(hipMemcpyDeviceToHost));
hipError_t hipMemcpy2D_spt(void* dst, size_t dpitch, const void* src, size_t spitch, size_t width,
                           size_t height, hipMemcpyKind kind);
hipError_t hipMemcpy2DFromArray_spt(void* dst, size_t dpitch, hipArray_const_t src, size_t w_offset,
                                    size_t offset, size_t width, size_t height, hipMemcpyKind kind);
hipError_t hipMemcpy3D_spt(const struct hipMemcpy3DParms* p);
hipError_t hipMemset_spt(void* dst, int value, size_t bytes);
hipError_t hipMemsetAsync_spt(void* dst, int value, size_t bytes, hipStream_t stream HIPSHARE_DEFAULT(0));
hipError_t hipMemset2D_spt(void* dst, size_t pitch, int value, size_t width, size_t height);
hipError_t hipMemset2DAsync_spt(void* dst, size_t pitch, int value, size_t width, size_t height,
                                hipStream_t stream HIPSHARE_DEFAULT(0));
hipError_t hipMemset3DAsync_spt(hipPitchedPtr pitched_dev_ptr, int value, hipExtent extent,
                                hipStream_t stream HIPSHARE_DEFAULT(0));
hipError_t hipMemset3D_spt(hipPitchedPtr pitched_dev_ptr, int value, hipExtent extent);
hipError_t hipMemcpyAsync_spt(void* dst, const void* src, size_t bytes, hipMemcpyKind kind,
                              hipStream_t stream HIPSHARE_DEFAULT(0));
hipError_t hipMemcpy3DAsync_spt(const struct hipMemcpy3DParms* p, hipStream_t stream HIPSHARE_DEFAULT(0));
hipError_t hipMemcpy2DAsync_spt(void* dst, size_t dpitch, const void* src, size_t spitch, size_t width,
                                size_t height, hipMemcpyKind kind, hipStream_t stream HIPSHARE_DEFAULT(0));
hipError_t hipMemcpyFromSymbolAsync_spt(void* dst, const void* symbol, size_t bytes, size_t offset,
                                        hipMemcpyKind kind, hipStream_t stream HIPSHARE_DEFAULT(0));
hipError_t hipMemcpyToSymbolAsync_spt(const void* symbol, const void* src, size_t bytes, size_t offset,
                                      hipMemcpyKind kind, hipStream_t stream HIPSHARE_DEFAULT(0));
hipError_t hipMemcpyFromArray_spt(void* dst, hipArray_const_t src_array, size_t w_offset, size_t offset,
                                  size_t count, hipMemcpyKind kind);
hipError_t hipMemcpy2DToArray_spt(hipArray_t dst, size_t w_offset, size_t offset, const void* src,
                                  size_t spitch, size_t width, size_t height, hipMemcpyKind kind);
hipError_t hipMemcpy2DFromArrayAsync_spt(void* dst, size_t dpitch, hipArray_const_t src, size_t w_offset,
                                         size_t offset, size_t width, size_t height, hipMemcpyKind kind,
                                         hipStream_t stream HIPSHARE_DEFAULT(0));
hipError_t hipMemcpy2DToArrayAsync_spt(hipArray_t dst, size_t w_offset, size_t offset, const void* src,
                                       size_t spitch, size_t width, size_t height, hipMemcpyKind kind,
                                       hipStream_t stream HIPSHARE_DEFAULT(0));
hipError_t hipStreamQuery_spt(hipStream_t stream);
hipError_t hipStreamSynchronize_spt(hipStream_t stream);
hipError_t hipStreamGetPriority_spt(hipStream_t stream, int* priority);
hipError_t hipStreamWaitEvent_spt(hipStream_t stream, hipEvent_t event,
                                  unsigned int flags HIPSHARE_DEFAULT(0));
hipError_t hipStreamGetFlags_spt(hipStream_t stream, unsigned int* flags);
hipError_t hipStreamAddCallback_spt(hipStream_t stream, hipStreamCallback_t callback, void* user_data,
                                    unsigned int flags);
hipError_t hipEventRecord_spt(hipEvent_t event, hipStream_t stream HIPSHARE_DEFAULT(0));
hipError_t hipLaunchCooperativeKernel_spt(const void* function, dim3 grid, dim3 block, void** kernel_params,
                                          unsigned int shared_bytes, hipStream_t stream);
hipError_t hipLaunchKernel_spt(const void* function, dim3 grid, dim3 block, void** args,
                               size_t shared_bytes HIPSHARE_DEFAULT(0),
                               hipStream_t stream HIPSHARE_DEFAULT(0));
hipError_t hipGraphLaunch_spt(hipGraphExec_t exec, hipStream_t stream);
hipError_t hipStreamBeginCapture_spt(hipStream_t stream, hipStreamCaptureMode mode);
hipError_t hipStreamEndCapture_spt(hipStream_t stream, hipGraph_t* graph);
hipError_t hipStreamIsCapturing_spt(hipStream_t stream, hipStreamCaptureStatus* capture_status);
hipError_t hipStreamGetCaptureInfo_spt(hipStream_t stream, hipStreamCaptureStatus* capture_status,
                                       unsigned long long* id);
hipError_t hipStreamGetCaptureInfo_v2_spt(hipStream_t stream, hipStreamCaptureStatus* capture_status_out,
                                          unsigned long long* id_out HIPSHARE_DEFAULT(0),
                                          hipGraph_t* graph_out HIPSHARE_DEFAULT(0),
                                          const hipGraphNode_t** dependencies_out HIPSHARE_DEFAULT(0),
                                          size_t* num_dependencies_out HIPSHARE_DEFAULT(0));
hipError_t hipLaunchHostFunc_spt(hipStream_t stream, hipHostFn_t fn, void* user_data);
hipError_t hipGetDriverEntryPoint_spt(const char* symbol, void** func_ptr, unsigned long long flags,
                                      hipDriverEntryPointQueryResult* driver_status);

HIPSHARE_END_C
#endif
