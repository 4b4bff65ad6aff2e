// HIP's host API, with the names, values and layouts of HIP 7. Valid as C99 and as C++11.
//
// Every function declared here is exported by libamdhip64.so.7. One that hipshare does not implement
// returns hipErrorNotSupported.
#pragma once

// NVRTC has no host, and needs only the types that kernels take.
#ifdef __CUDACC_RTC__
#include "api/texture_types.h"
#include "surface_types.h"
#else
#include "api/arrays.h"
#include "api/contexts.h"
#include "api/copies.h"
#include "api/device_attributes.h"
#include "api/devices.h"
#include "api/errors.h"
#include "api/graph_nodes.h"
#include "api/graphs.h"
#include "api/interop.h"
#include "api/ipc.h"
#include "api/launch.h"
#include "api/memory.h"
#include "api/modules.h"
#include "api/per_thread.h"
#include "api/pools.h"
#include "api/streams.h"
#include "api/textures.h"
#include "api/virtual_memory.h"

#ifdef __cplusplus
#include "api/overloads.h"
#include "hip_vector_types.h"
#endif
#endif
