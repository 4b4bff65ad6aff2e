// The platform macros. hipshare stands in for AMD's library on every back end.
#pragma once

#ifndef __HIP_PLATFORM_AMD__
#define __HIP_PLATFORM_AMD__ 1
#endif

#define HIP_PUBLIC_API __attribute__((visibility("default")))
#define HIP_DEPRECATED(message) __attribute__((deprecated(message)))
