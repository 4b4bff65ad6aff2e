# find_package(hip), as hipshare provides it.
#   hip::host    the headers and the library, for any C or C++ compiler
#   hip::device  the same, for sources with kernels; the compiler must be this prefix's hipcc

get_filename_component(_hip_prefix "${CMAKE_CURRENT_LIST_DIR}/../../.." REALPATH)

foreach(_hip_name hip HIP)
  set(${_hip_name}_INCLUDE_DIR "${_hip_prefix}/include")
  set(${_hip_name}_INCLUDE_DIRS "${_hip_prefix}/include")
  set(${_hip_name}_LIB_INSTALL_DIR "${_hip_prefix}/lib")
  set(${_hip_name}_BIN_INSTALL_DIR "${_hip_prefix}/bin")
  set(${_hip_name}_HIPCC_EXECUTABLE "${_hip_prefix}/bin/hipcc")
  set(${_hip_name}_HIPCONFIG_EXECUTABLE "${_hip_prefix}/bin/hipconfig")
  set(${_hip_name}_LIBRARY hip::host hip::device)
  set(${_hip_name}_LIBRARIES hip::host hip::device)
  set(${_hip_name}_VERSION "@version@")
endforeach()
set(HIP_PACKAGE_PREFIX_DIR "${_hip_prefix}")
set(HIP_PLATFORM amd)
set(HIP_COMPILER clang)
set(HIP_RUNTIME rocclr)
if(NOT HIP_CXX_COMPILER)
  set(HIP_CXX_COMPILER "${CMAKE_CXX_COMPILER}")
endif()

if(NOT TARGET hip::amdhip64)
  add_library(hip::amdhip64 SHARED IMPORTED)
  set_target_properties(hip::amdhip64 PROPERTIES
    IMPORTED_LOCATION "${_hip_prefix}/lib/libamdhip64.so.7"
    IMPORTED_SONAME libamdhip64.so.7
    INTERFACE_INCLUDE_DIRECTORIES "${_hip_prefix}/include"
    INTERFACE_COMPILE_DEFINITIONS __HIP_PLATFORM_AMD__)

  # The object records the back end in whatever links it.
  add_library(hip::host INTERFACE IMPORTED)
  set_target_properties(hip::host PROPERTIES
    INTERFACE_LINK_LIBRARIES "${_hip_prefix}/lib/hipshare/@backend@.o;hip::amdhip64")

  add_library(hip::device INTERFACE IMPORTED)
  set_target_properties(hip::device PROPERTIES INTERFACE_LINK_LIBRARIES hip::host)
endif()

unset(_hip_name)
unset(_hip_prefix)
