// hiprtc's built-in header on the cpu and amd back ends: what a source has without any #include.
#pragma once

#include "../../hip_runtime.h"

#include "../../hip_bfloat16.h"
#include "../../hip_complex.h"
#include "../../hip_cooperative_groups.h"
#include "../../hip_fp16.h"
#include "../../hip_math_constants.h"

// Sources for AMD's hiprtc use these, as it has no standard library of its own.
namespace __hip_internal {
using std::bool_constant;
using std::conditional;
using std::enable_if;
using std::false_type;
using std::integral_constant;
using std::is_arithmetic;
using std::is_floating_point;
using std::is_integral;
using std::is_same;
using std::is_signed;
using std::is_standard_layout;
using std::is_trivial;
using std::numeric_limits;
using std::true_type;
typedef signed char int8_t;
typedef unsigned char uint8_t;
typedef short int16_t;
typedef unsigned short uint16_t;
typedef int int32_t;
typedef unsigned uint32_t;
typedef long long int64_t;
typedef unsigned long long uint64_t;
}  // namespace __hip_internal

#if defined(__HIPRTC_PTRDIFF_T_IS_LONG_LONG__) && __HIPRTC_PTRDIFF_T_IS_LONG_LONG__
typedef long long __hiprtc_ptrdiff_t;
namespace std {
using ::__hiprtc_ptrdiff_t;
}
#define ptrdiff_t __hiprtc_ptrdiff_t
#endif
