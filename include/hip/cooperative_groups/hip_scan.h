// `cooperative_groups::inclusive_scan` and `exclusive_scan`.
#pragma once

#include "../hip_cooperative_groups.h"
