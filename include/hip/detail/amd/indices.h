// A thread's place in its launch, on the amd back end. A part of vector/threads.h.
#pragma once

extern "C" {
__device__ __attribute__((const)) size_t __ockl_get_local_size(unsigned dimension);
__device__ __attribute__((const)) size_t __ockl_get_num_groups(unsigned dimension);
}

// Each member is a property, so that it has the type `unsigned` wherever it stands.
#define HIPSHARE_PART_(part, value)                       \
  __declspec(property(get = __get_##part)) unsigned part; \
  static HIPSHARE_INLINE_ __attribute__((const)) unsigned __get_##part() { return static_cast<unsigned>(value); }
#define HIPSHARE_INDEX_(name, first, second, third)                         \
  struct __hipshare_##name {                                                \
    HIPSHARE_PART_(x, first)                                                \
    HIPSHARE_PART_(y, second)                                               \
    HIPSHARE_PART_(z, third)                                                \
    HIPSHARE_INLINE_ operator dim3() const { return dim3(x, y, z); }        \
    HIPSHARE_INLINE_ operator uint3() const { return make_uint3(x, y, z); } \
  };                                                                        \
  static constexpr __hipshare_##name name{};
HIPSHARE_INDEX_(threadIdx, __builtin_amdgcn_workitem_id_x(), __builtin_amdgcn_workitem_id_y(),
                __builtin_amdgcn_workitem_id_z())
HIPSHARE_INDEX_(blockIdx, __builtin_amdgcn_workgroup_id_x(), __builtin_amdgcn_workgroup_id_y(),
                __builtin_amdgcn_workgroup_id_z())
HIPSHARE_INDEX_(blockDim, __ockl_get_local_size(0), __ockl_get_local_size(1), __ockl_get_local_size(2))
HIPSHARE_INDEX_(gridDim, __ockl_get_num_groups(0), __ockl_get_num_groups(1), __ockl_get_num_groups(2))
#undef HIPSHARE_PART_
#undef HIPSHARE_INDEX_

// The host's pass does not know the GPU, so no program can take this for a constant.
#ifdef __HIP_DEVICE_COMPILE__
static constexpr int warpSize = HIPSHARE_LANES_;
#else
extern const __device__ int warpSize;
#endif
