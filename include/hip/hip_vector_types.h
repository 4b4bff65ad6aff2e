/* The vector types, char1 to double4, with their make_ functions and operators. */
#pragma once

#ifdef __cplusplus
#include "detail/library/vector_operators.h"
#endif
