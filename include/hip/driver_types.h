// The types of copies, arrays, pointers and functions.
#pragma once

#include "api/arrays.h"
#include "api/copies.h"
#include "api/memory.h"
#include "api/modules.h"
#include "api/texture_types.h"
