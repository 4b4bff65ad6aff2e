// AMD's launch extensions, which record an event before and after a kernel.
#pragma once

#include "hip_runtime_api.h"

HIPSHARE_BEGIN_C

// The grid is counted in threads here, not in blocks.
hipError_t hipExtModuleLaunchKernel(hipFunction_t function, uint32_t threads_x, uint32_t threads_y,
                                    uint32_t threads_z, uint32_t block_x, uint32_t block_y, uint32_t block_z,
                                    size_t shared_bytes, hipStream_t stream, void** arguments, void** extra,
                                    hipEvent_t start HIPSHARE_DEFAULT(0), hipEvent_t stop HIPSHARE_DEFAULT(0),
                                    uint32_t flags HIPSHARE_DEFAULT(0));
hipError_t hipHccModuleLaunchKernel(hipFunction_t function, uint32_t threads_x, uint32_t threads_y,
                                    uint32_t threads_z, uint32_t block_x, uint32_t block_y, uint32_t block_z,
                                    size_t shared_bytes, hipStream_t stream, void** arguments, void** extra,
                                    hipEvent_t start HIPSHARE_DEFAULT(0),
                                    hipEvent_t stop HIPSHARE_DEFAULT(0));

HIPSHARE_END_C

#ifdef __cplusplus
template <class... Parameters, class... Arguments>
void hipExtLaunchKernelGGL(void (*kernel)(Parameters...), const dim3& grid, const dim3& block,
                           uint32_t shared_bytes, hipStream_t stream, hipEvent_t start, hipEvent_t stop,
                           uint32_t flags, Arguments... arguments) {
  const auto launch = [&](void** addresses) {
    return hipExtLaunchKernel(reinterpret_cast<const void*>(kernel), grid, block, addresses, shared_bytes,
                              stream, start, stop, static_cast<int>(flags));
  };
  hipshare_launch::Signature<Parameters...>::call(launch, arguments...);
}
#endif
