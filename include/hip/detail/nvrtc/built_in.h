// What NVRTC reads before every source: all of HIP's device library, and none of the standard library.
//
// A source may define the standard names for itself, and the toolkit's <type_traits> alone takes four times as long
// to read as all of this. So while our headers are read, a standard header is empty and `std` is the few traits that
// they use.
#pragma once

#include "assert.h"
#include "gnu.h"
#include "traits.h"

#define HIPSHARE_BUILT_IN_
#define std __hip_internal

#include "../../hip_bfloat16.h"
#include "../../hip_complex.h"
#include "../../hip_math_constants.h"
#include "../../hip_runtime.h"
// NVRTC may be installed without the toolkit's headers.
#if __has_include(<cuda_fp16.h>)
#include "../../hip_fp16.h"
#endif
#include "../../hip_cooperative_groups.h"

#undef std
#undef HIPSHARE_BUILT_IN_

#include "promotions.h"

namespace std {
// Those of hip_bfloat16.
using __hip_internal::isinf, __hip_internal::isnan, __hip_internal::iszero;
}  // namespace std

#if __HIPRTC_PTRDIFF_T_IS_LONG_LONG__
typedef long long __hiprtc_ptrdiff_t;
#define ptrdiff_t __hiprtc_ptrdiff_t
#endif
