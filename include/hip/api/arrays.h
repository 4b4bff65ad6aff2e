// Arrays: memory in a layout that only the device knows, for textures and surfaces.
#pragma once

#include "../channel_descriptor.h"
#include "copies.h"

#define hipArrayDefault 0x0
#define hipArrayLayered 0x1
#define hipArraySurfaceLoadStore 0x2
#define hipArrayCubemap 0x4
#define hipArrayTextureGather 0x8

typedef enum hipArray_Format {
  HIP_AD_FORMAT_UNSIGNED_INT8 = 1,
  HIP_AD_FORMAT_UNSIGNED_INT16 = 2,
  HIP_AD_FORMAT_UNSIGNED_INT32 = 3,
  HIP_AD_FORMAT_SIGNED_INT8 = 8,
  HIP_AD_FORMAT_SIGNED_INT16 = 9,
  HIP_AD_FORMAT_SIGNED_INT32 = 10,
  HIP_AD_FORMAT_HALF = 16,
  HIP_AD_FORMAT_FLOAT = 32,
} hipArray_Format;

typedef struct HIP_ARRAY_DESCRIPTOR {
  size_t Width;
  size_t Height;
  hipArray_Format Format;
  unsigned int NumChannels;
} HIP_ARRAY_DESCRIPTOR;

typedef struct HIP_ARRAY3D_DESCRIPTOR {
  size_t Width;
  size_t Height;
  size_t Depth;
  hipArray_Format Format;
  unsigned int NumChannels;
  unsigned int Flags;
} HIP_ARRAY3D_DESCRIPTOR;

typedef struct hipMipmappedArray {
  void* data;
  hipChannelFormatDesc desc;
  unsigned int type;
  unsigned int width;
  unsigned int height;
  unsigned int depth;
  unsigned int min_mipmap_level;
  unsigned int max_mipmap_level;
  unsigned int flags;
  hipArray_Format format;
  unsigned int num_channels;
} hipMipmappedArray;

typedef struct hipMipmappedArray* hipMipmappedArray_t;
typedef const struct hipMipmappedArray* hipMipmappedArray_const_t;
typedef hipMipmappedArray_t hipmipmappedArray;

typedef enum hipResourceType {
  hipResourceTypeArray = 0,
  hipResourceTypeMipmappedArray = 1,
  hipResourceTypeLinear = 2,
  hipResourceTypePitch2D = 3,
} hipResourceType;

// Mapping memory into a sparse array.
typedef enum hipMemHandleType {
  hipMemHandleTypeGeneric = 0,
} hipMemHandleType;

typedef enum hipMemOperationType {
  hipMemOperationTypeMap = 1,
  hipMemOperationTypeUnmap = 2,
} hipMemOperationType;

typedef enum hipArraySparseSubresourceType {
  hipArraySparseSubresourceTypeSparseLevel = 0,
  hipArraySparseSubresourceTypeMiptail = 1,
} hipArraySparseSubresourceType;

typedef struct hipArrayMapInfo {
  hipResourceType resourceType;
  union {
    hipMipmappedArray mipmap;
    hipArray_t array;
  } resource;
  hipArraySparseSubresourceType subresourceType;
  union {
    struct {
      unsigned int level;
      unsigned int layer;
      unsigned int offsetX;
      unsigned int offsetY;
      unsigned int offsetZ;
      unsigned int extentWidth;
      unsigned int extentHeight;
      unsigned int extentDepth;
    } sparseLevel;
    struct {
      unsigned int layer;
      unsigned long long offset;
      unsigned long long size;
    } miptail;
  } subresource;
  hipMemOperationType memOperationType;
  hipMemHandleType memHandleType;
  union {
    hipMemGenericAllocationHandle_t memHandle;
  } memHandle;
  unsigned long long offset;
  unsigned int deviceBitMask;
  unsigned int flags;
  unsigned int reserved[2];
} hipArrayMapInfo;

HIPSHARE_BEGIN_C

hipError_t hipMallocArray(hipArray_t* array, const hipChannelFormatDesc* desc, size_t width,
                          size_t height HIPSHARE_DEFAULT(0), unsigned int flags HIPSHARE_DEFAULT(0x00));
hipError_t hipMalloc3DArray(hipArray_t* array, const struct hipChannelFormatDesc* desc,
                            struct hipExtent extent, unsigned int flags);
hipError_t hipFreeArray(hipArray_t array);
hipError_t hipArrayCreate(hipArray_t* handle, const HIP_ARRAY_DESCRIPTOR* allocate_array);
hipError_t hipArrayDestroy(hipArray_t array);
hipError_t hipArray3DCreate(hipArray_t* array, const HIP_ARRAY3D_DESCRIPTOR* allocate_array);
hipError_t hipArrayGetInfo(hipChannelFormatDesc* desc, hipExtent* extent, unsigned int* flags,
                           hipArray_t array);
hipError_t hipArrayGetDescriptor(HIP_ARRAY_DESCRIPTOR* array_descriptor, hipArray_t array);
hipError_t hipArray3DGetDescriptor(HIP_ARRAY3D_DESCRIPTOR* array_descriptor, hipArray_t array);
hipError_t hipGetChannelDesc(hipChannelFormatDesc* desc, hipArray_const_t array);
hipError_t hipMemMapArrayAsync(hipArrayMapInfo* map_info_list, unsigned int count, hipStream_t stream);

// Arrays with several levels of detail.
hipError_t hipMallocMipmappedArray(hipMipmappedArray_t* mipmapped_array,
                                   const struct hipChannelFormatDesc* desc, struct hipExtent extent,
                                   unsigned int num_levels, unsigned int flags HIPSHARE_DEFAULT(0));
hipError_t hipFreeMipmappedArray(hipMipmappedArray_t mipmapped_array);
hipError_t hipGetMipmappedArrayLevel(hipArray_t* level_array, hipMipmappedArray_const_t mipmapped_array,
                                     unsigned int level);
hipError_t hipMipmappedArrayCreate(hipMipmappedArray_t* handle, HIP_ARRAY3D_DESCRIPTOR* mipmapped_array_desc,
                                   unsigned int num_mipmap_levels);
hipError_t hipMipmappedArrayDestroy(hipMipmappedArray_t mipmapped_array);
hipError_t hipMipmappedArrayGetLevel(hipArray_t* level_array, hipMipmappedArray_t mip_mapped_array,
                                     unsigned int level);

// Copies in which one side or both are arrays.
hipError_t hipMemcpyAtoD(hipDeviceptr_t dst_device, hipArray_t src_array, size_t src_offset, size_t bytes);
hipError_t hipMemcpyDtoA(hipArray_t dst_array, size_t dst_offset, hipDeviceptr_t src_device, size_t bytes);
hipError_t hipMemcpyAtoA(hipArray_t dst_array, size_t dst_offset, hipArray_t src_array, size_t src_offset,
                         size_t bytes);
hipError_t hipMemcpyAtoHAsync(void* dst_host, hipArray_t src_array, size_t src_offset, size_t bytes,
                              hipStream_t stream);
hipError_t hipMemcpyHtoAAsync(hipArray_t dst_array, size_t dst_offset, const void* src_host, size_t bytes,
                              hipStream_t stream);
hipError_t hipMemcpyAtoH(void* dst, hipArray_t src_array, size_t src_offset, size_t count);
hipError_t hipMemcpyHtoA(hipArray_t dst_array, size_t dst_offset, const void* src_host, size_t count);
hipError_t hipMemcpy2DToArray(hipArray_t dst, size_t w_offset, size_t offset, const void* src, size_t spitch,
                              size_t width, size_t height, hipMemcpyKind kind);
hipError_t hipMemcpy2DToArrayAsync(hipArray_t dst, size_t w_offset, size_t offset, const void* src,
                                   size_t spitch, size_t width, size_t height, hipMemcpyKind kind,
                                   hipStream_t stream HIPSHARE_DEFAULT(0));
hipError_t hipMemcpy2DArrayToArray(hipArray_t dst, size_t w_offset_dst, size_t offset_dst,
                                   hipArray_const_t src, size_t w_offset_src, size_t offset_src, size_t width,
                                   size_t height, hipMemcpyKind kind);
hipError_t hipMemcpyToArray(hipArray_t dst, size_t w_offset, size_t offset, const void* src, size_t count,
                            hipMemcpyKind kind);
hipError_t hipMemcpyFromArray(void* dst, hipArray_const_t src_array, size_t w_offset, size_t offset,
                              size_t count, hipMemcpyKind kind);
hipError_t hipMemcpy2DFromArray(void* dst, size_t dpitch, hipArray_const_t src, size_t w_offset,
                                size_t offset, size_t width, size_t height, hipMemcpyKind kind);
hipError_t hipMemcpy2DFromArrayAsync(void* dst, size_t dpitch, hipArray_const_t src, size_t w_offset,
                                     size_t offset, size_t width, size_t height, hipMemcpyKind kind,
                                     hipStream_t stream HIPSHARE_DEFAULT(0));

HIPSHARE_END_C
