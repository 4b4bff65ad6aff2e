// The types of textures.
#pragma once

#include "api/texture_types.h"
