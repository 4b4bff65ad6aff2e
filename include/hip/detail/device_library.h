// The part of the device language's library that every C++ file gets. Without a back end, as when
// a plain compiler builds host code, that is the vector types alone.
#pragma once

#include "library/vector_operators.h"

#if defined(__HIPSHARE_CPU__) || defined(__CUDACC__)
#include "library/atomics.h"
#endif
