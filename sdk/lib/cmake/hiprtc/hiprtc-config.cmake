# find_package(hiprtc), as hipshare provides it. One library has hiprtc and the rest of HIP.

include("${CMAKE_CURRENT_LIST_DIR}/../hip/hip-config.cmake")

set(hiprtc_INCLUDE_DIR "${hip_INCLUDE_DIR}")
set(hiprtc_INCLUDE_DIRS "${hip_INCLUDE_DIR}")
set(hiprtc_LIB_INSTALL_DIR "${hip_LIB_INSTALL_DIR}")
set(hiprtc_BIN_INSTALL_DIR "${hip_BIN_INSTALL_DIR}")
set(hiprtc_LIBRARY hiprtc::hiprtc)
set(hiprtc_LIBRARIES hiprtc::hiprtc)

if(NOT TARGET hiprtc::hiprtc)
  add_library(hiprtc::hiprtc INTERFACE IMPORTED)
  set_target_properties(hiprtc::hiprtc PROPERTIES INTERFACE_LINK_LIBRARIES hip::host)
endif()
