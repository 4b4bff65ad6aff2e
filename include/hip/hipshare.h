// What hipshare adds to HIP.
#pragma once

#include "api/base.h"

HIPSHARE_BEGIN_C

// The cause and the remedy of the calling thread's last failed call; empty if none has failed. The text is
// valid until another call fails on this thread.
const char* hipshareGetLastErrorMessage(void);

HIPSHARE_END_C
