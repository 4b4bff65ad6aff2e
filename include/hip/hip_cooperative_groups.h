// Cooperative groups: tiles, blocks, and the grids of a cooperative launch.
#pragma once

#include "hip_runtime.h"

#if defined(HIPSHARE_OWN_LANGUAGE_) || defined(HIPSHARE_NVCC_)
#include "detail/library/group_copies.h"
#include "detail/library/group_reduce.h"
#include "detail/library/group_scan.h"
#include "detail/library/groups.h"
#include "detail/library/warp_groups.h"
#endif
