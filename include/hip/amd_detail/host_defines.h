// AMD's own libraries include this for the qualifiers, which a HIP source has without it.
#pragma once

#if !defined(__HIPCC__) && !defined(__CUDACC__)
#include "../detail/host_qualifiers.h"
#endif
