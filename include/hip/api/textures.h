// Textures and surfaces.
#pragma once

#include "../surface_types.h"
#include "texture_types.h"

HIPSHARE_BEGIN_C

hipError_t hipCreateTextureObject(hipTextureObject_t* tex_object, const hipResourceDesc* res_desc,
                                  const hipTextureDesc* tex_desc,
                                  const struct hipResourceViewDesc* res_view_desc);
hipError_t hipDestroyTextureObject(hipTextureObject_t texture_object);
hipError_t hipCreateSurfaceObject(hipSurfaceObject_t* surf_object, const hipResourceDesc* res_desc);
hipError_t hipDestroySurfaceObject(hipSurfaceObject_t surface_object);
hipError_t hipGetTextureObjectResourceDesc(hipResourceDesc* res_desc, hipTextureObject_t texture_object);
hipError_t hipGetTextureObjectResourceViewDesc(struct hipResourceViewDesc* res_view_desc,
                                               hipTextureObject_t texture_object);
hipError_t hipGetTextureObjectTextureDesc(hipTextureDesc* tex_desc, hipTextureObject_t texture_object);
hipError_t hipTexObjectCreate(hipTextureObject_t* tex_object, const HIP_RESOURCE_DESC* res_desc,
                              const HIP_TEXTURE_DESC* tex_desc, const HIP_RESOURCE_VIEW_DESC* res_view_desc);
hipError_t hipTexObjectDestroy(hipTextureObject_t tex_object);
hipError_t hipTexObjectGetResourceDesc(HIP_RESOURCE_DESC* res_desc, hipTextureObject_t tex_object);
hipError_t hipTexObjectGetResourceViewDesc(HIP_RESOURCE_VIEW_DESC* res_view_desc,
                                           hipTextureObject_t tex_object);
hipError_t hipTexObjectGetTextureDesc(HIP_TEXTURE_DESC* tex_desc, hipTextureObject_t tex_object);
hipError_t hipDeviceGetTexture1DLinearMaxWidth(size_t* max_width, const hipChannelFormatDesc* desc,
                                               int device);

// Texture references, which came before texture objects.
hipError_t hipBindTextureToMipmappedArray(const textureReference* texture_reference,
                                          hipMipmappedArray_const_t mipmapped_array,
                                          const hipChannelFormatDesc* desc);
hipError_t hipBindTexture(size_t* offset, const textureReference* texture_reference, const void* pointer,
                          const hipChannelFormatDesc* desc, size_t size HIPSHARE_DEFAULT(UINT_MAX));
hipError_t hipBindTexture2D(size_t* offset, const textureReference* texture_reference, const void* pointer,
                            const hipChannelFormatDesc* desc, size_t width, size_t height, size_t pitch);
hipError_t hipBindTextureToArray(const textureReference* texture_reference, hipArray_const_t array,
                                 const hipChannelFormatDesc* desc);
hipError_t hipUnbindTexture(const textureReference* texture_reference);
hipError_t hipGetTextureReference(const textureReference** texref, const void* symbol);
hipError_t hipGetTextureAlignmentOffset(size_t* offset, const textureReference* texref);
hipError_t hipModuleGetTexRef(textureReference** texture_reference, hipModule_t module, const char* name);
hipError_t hipTexRefGetBorderColor(float* border_color, const textureReference* texture_reference);
hipError_t hipTexRefGetArray(hipArray_t* array, const textureReference* texture_reference);
hipError_t hipTexRefSetAddressMode(textureReference* texture_reference, int dim,
                                   enum hipTextureAddressMode am);
hipError_t hipTexRefSetArray(textureReference* texture_reference, hipArray_const_t array, unsigned int flags);
hipError_t hipTexRefSetFilterMode(textureReference* texture_reference, enum hipTextureFilterMode fm);
hipError_t hipTexRefSetFlags(textureReference* texture_reference, unsigned int flags);
hipError_t hipTexRefSetFormat(textureReference* texture_reference, hipArray_Format fmt,
                              int num_packed_components);
hipError_t hipTexRefGetAddress(hipDeviceptr_t* pointer, const textureReference* texture_reference);
hipError_t hipTexRefGetAddressMode(enum hipTextureAddressMode* pam, const textureReference* texture_reference,
                                   int dim);
hipError_t hipTexRefGetFilterMode(enum hipTextureFilterMode* pfm, const textureReference* texture_reference);
hipError_t hipTexRefGetFlags(unsigned int* flags, const textureReference* texture_reference);
hipError_t hipTexRefGetFormat(hipArray_Format* format, int* num_channels,
                              const textureReference* texture_reference);
hipError_t hipTexRefGetMaxAnisotropy(int* pmax_ansio, const textureReference* texture_reference);
hipError_t hipTexRefGetMipmapFilterMode(enum hipTextureFilterMode* pfm,
                                        const textureReference* texture_reference);
hipError_t hipTexRefGetMipmapLevelBias(float* pbias, const textureReference* texture_reference);
hipError_t hipTexRefGetMipmapLevelClamp(float* pmin_mipmap_level_clamp, float* pmax_mipmap_level_clamp,
                                        const textureReference* texture_reference);
hipError_t hipTexRefGetMipMappedArray(hipMipmappedArray_t* array, const textureReference* texture_reference);
hipError_t hipTexRefSetAddress(size_t* byte_offset, textureReference* texture_reference,
                               hipDeviceptr_t pointer, size_t bytes);
hipError_t hipTexRefSetAddress2D(textureReference* texture_reference, const HIP_ARRAY_DESCRIPTOR* desc,
                                 hipDeviceptr_t pointer, size_t pitch);
hipError_t hipTexRefSetMaxAnisotropy(textureReference* texture_reference, unsigned int max_aniso);
hipError_t hipTexRefSetBorderColor(textureReference* texture_reference, float* border_color);
hipError_t hipTexRefSetMipmapFilterMode(textureReference* texture_reference, enum hipTextureFilterMode fm);
hipError_t hipTexRefSetMipmapLevelBias(textureReference* texture_reference, float bias);
hipError_t hipTexRefSetMipmapLevelClamp(textureReference* texture_reference, float min_mip_map_level_clamp,
                                        float max_mip_map_level_clamp);
hipError_t hipTexRefSetMipmappedArray(textureReference* texture_reference,
                                      struct hipMipmappedArray* mipmapped_array, unsigned int flags);

HIPSHARE_END_C

#ifdef __cplusplus
inline hipError_t hipBindTexture(size_t* offset, const textureReference& reference, const void* pointer,
                                 const hipChannelFormatDesc& channels, size_t bytes = UINT_MAX) {
  return hipBindTexture(offset, &reference, pointer, &channels, bytes);
}
inline hipError_t hipBindTexture(size_t* offset, const textureReference& reference, const void* pointer,
                                 size_t bytes = UINT_MAX) {
  return hipBindTexture(offset, reference, pointer, reference.channelDesc, bytes);
}
inline hipError_t hipBindTexture2D(size_t* offset, const textureReference& reference, const void* pointer,
                                   const hipChannelFormatDesc& channels, size_t width, size_t height,
                                   size_t pitch) {
  return hipBindTexture2D(offset, &reference, pointer, &channels, width, height, pitch);
}
inline hipError_t hipBindTexture2D(size_t* offset, const textureReference& reference, const void* pointer,
                                   size_t width, size_t height, size_t pitch) {
  return hipBindTexture2D(offset, reference, pointer, reference.channelDesc, width, height, pitch);
}
inline hipError_t hipBindTextureToArray(const textureReference& reference, hipArray_const_t array,
                                        const hipChannelFormatDesc& channels) {
  return hipBindTextureToArray(&reference, array, &channels);
}
inline hipError_t hipBindTextureToArray(const textureReference& reference, hipArray_const_t array) {
  return hipBindTextureToArray(reference, array, reference.channelDesc);
}
inline hipError_t hipBindTextureToMipmappedArray(const textureReference& reference,
                                                 hipMipmappedArray_const_t array,
                                                 const hipChannelFormatDesc& channels) {
  return hipBindTextureToMipmappedArray(&reference, array, &channels);
}
inline hipError_t hipBindTextureToMipmappedArray(const textureReference& reference,
                                                 hipMipmappedArray_const_t array) {
  return hipBindTextureToMipmappedArray(reference, array, reference.channelDesc);
}
inline hipError_t hipUnbindTexture(const textureReference& reference) { return hipUnbindTexture(&reference); }
#endif
