// `cooperative_groups::memcpy_async`.
#pragma once

#include "../hip_cooperative_groups.h"
