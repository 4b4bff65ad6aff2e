// The device language's intrinsics, which come with the runtime's header.
#pragma once

#include "hip_runtime.h"
