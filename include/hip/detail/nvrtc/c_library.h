// <cmath>, <cstddef>, <cstdio>, <cstdlib>, <cstring> and their C names for NVRTC, which has the functions built in.
#pragma once

#undef offsetof
#define offsetof __builtin_offsetof

#ifndef INFINITY
#define INFINITY __builtin_inff()
#define NAN __builtin_bit_cast(float, 0x7fc00000)
#define HUGE_VALF __builtin_inff()
#define HUGE_VAL __builtin_inf()
#endif

#define M_E 2.718281828459045
#define M_LOG2E 1.4426950408889634
#define M_LOG10E 0.4342944819032518
#define M_LN2 0.6931471805599453
#define M_LN10 2.302585092994046
#define M_PI 3.141592653589793
#define M_PI_2 1.5707963267948966
#define M_PI_4 0.7853981633974483
#define M_1_PI 0.3183098861837907
#define M_2_PI 0.6366197723675814
#define M_2_SQRTPI 1.1283791670955126
#define M_SQRT2 1.4142135623730951
#define M_SQRT1_2 0.7071067811865476

namespace std {

typedef decltype(nullptr) nullptr_t;
using ::clock_t, ::ptrdiff_t, ::size_t;
using ::abort, ::abs, ::free, ::labs, ::llabs, ::malloc, ::memcpy, ::memset, ::printf;
using ::isfinite, ::isinf, ::isnan, ::signbit;

#define HIPSHARE_USING_(name) using ::name, ::name##f;
HIPSHARE_OF_ONE_(HIPSHARE_USING_)
HIPSHARE_OF_TWO_(HIPSHARE_USING_)
HIPSHARE_USING_(fma)
HIPSHARE_USING_(frexp)
HIPSHARE_USING_(ldexp)
HIPSHARE_USING_(modf)
HIPSHARE_USING_(nan)
HIPSHARE_USING_(remquo)
HIPSHARE_USING_(scalbln)
HIPSHARE_USING_(scalbn)
#undef HIPSHARE_USING_

}  // namespace std
