// The part of the device language's library that every C++ file gets. Without a back end, as when
// a plain compiler builds host code, that is the vector types alone.
#pragma once

#include "library/features.h"
#include "library/vector_operators.h"

#ifdef HIPSHARE_NVCC_
#include "cuda/math.h"
#elif defined(HIPSHARE_OWN_LANGUAGE_)
#ifdef HIPSHARE_AMD_
#include "amd/lanes.h"
#else
#include "cpu/amd_lanes.h"
#endif
#include "library/host_intrinsics.h"
#include "library/host_math.h"
#include "library/host_rounding.h"
#endif

#if defined(HIPSHARE_OWN_LANGUAGE_) || defined(HIPSHARE_NVCC_)
#ifndef HIPSHARE_AMD_
#include "library/amd_builtins.h"
#endif
#include "library/amd_functions.h"
#include "library/atomics.h"
#include "library/bit_fields.h"
#include "library/min_max.h"
#ifndef HIPSHARE_CLANG_
#include "library/ordered_atomics.h"
#endif
#include "library/std_math.h"
#include "library/textures.h"
#endif
