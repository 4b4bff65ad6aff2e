// AMD's own libraries include the runtime under this name.
#pragma once

#include "../hip_runtime.h"
