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
  string(REGEX MATCH "^([0-9]+)\\.([0-9]+)\\.([0-9]+)" _hip_match "@version@")
  set(${_hip_name}_VERSION_MAJOR ${CMAKE_MATCH_1})
  set(${_hip_name}_VERSION_MINOR ${CMAKE_MATCH_2})
  set(${_hip_name}_VERSION_PATCH ${CMAKE_MATCH_3})
endforeach()
set(HIP_PACKAGE_PREFIX_DIR "${_hip_prefix}")
set(HIP_CLANG_ROOT "${_hip_prefix}/llvm")
set(HIP_PLATFORM amd)
set(HIP_COMPILER clang)
set(HIP_RUNTIME rocclr)
if(NOT HIP_CXX_COMPILER)
  set(HIP_CXX_COMPILER "${CMAKE_CXX_COMPILER}")
endif()
if(DEFINED ENV{ROCM_PATH})
  set(ROCM_PATH "$ENV{ROCM_PATH}")
elseif(NOT DEFINED ROCM_PATH)
  set(ROCM_PATH "${_hip_prefix}")
endif()
if(DEFINED AMDGPU_TARGETS AND NOT DEFINED GPU_TARGETS)
  set(GPU_TARGETS "${AMDGPU_TARGETS}")
endif()
set(GPU_BUILD_TARGETS "${GPU_TARGETS}")

# ROCm's package leaves Threads::Threads behind, and projects count on it.
if(CMAKE_FIND_PACKAGE_NAME MATCHES "^(hip|HIP)$" AND (CMAKE_C_COMPILER_LOADED OR CMAKE_CXX_COMPILER_LOADED))
  find_package(Threads QUIET)
endif()

if(NOT TARGET hip::amdhip64)
  add_library(hip::amdhip64 SHARED IMPORTED)
  set_target_properties(hip::amdhip64 PROPERTIES
    IMPORTED_LOCATION "${_hip_prefix}/lib/libamdhip64.so.7"
    IMPORTED_SONAME libamdhip64.so.7)

  # The object records the back end in whatever links it.
  add_library(hip::host INTERFACE IMPORTED)
  set_target_properties(hip::host PROPERTIES
    INTERFACE_LINK_LIBRARIES "${_hip_prefix}/lib/hipshare/@backend@.o;hip::amdhip64")

  add_library(hip::device INTERFACE IMPORTED)
  set_target_properties(hip::device PROPERTIES INTERFACE_LINK_LIBRARIES hip::host)
  foreach(_hip_name IN LISTS GPU_TARGETS)
    # For the other back ends hipcc would ignore AMD's architectures.
    if(_hip_name MATCHES "^(sm_|x86)" OR "@backend@" MATCHES "^amd$")
      set_property(TARGET hip::device APPEND PROPERTY
        INTERFACE_COMPILE_OPTIONS "$<$<COMPILE_LANGUAGE:CXX>:--offload-arch=${_hip_name}>")
      set_property(TARGET hip::device APPEND PROPERTY
        INTERFACE_LINK_OPTIONS "$<$<LINK_LANGUAGE:CXX>:--offload-arch=${_hip_name}>")
    endif()
  endforeach()

  # Projects read these from any of the three.
  set_target_properties(hip::amdhip64 hip::host hip::device PROPERTIES
    INTERFACE_INCLUDE_DIRECTORIES "${_hip_prefix}/include"
    INTERFACE_COMPILE_DEFINITIONS __HIP_PLATFORM_AMD__=1)
endif()

unset(_hip_match)
unset(_hip_name)
unset(_hip_prefix)
