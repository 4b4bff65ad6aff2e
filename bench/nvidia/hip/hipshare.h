// NVIDIA's runtime has no message beyond its code.
#pragma once

inline const char* hipshareGetLastErrorMessage() { return ""; }
