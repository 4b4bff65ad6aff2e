// The device language's maths functions, which come with the runtime's header.
#pragma once

#include "hip_runtime.h"
