// Another name for texture_types.h.
#pragma once

#include "api/texture_types.h"
