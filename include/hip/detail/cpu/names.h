// What follows a source that is compiled with name expressions, on both routes and for the amd back end.
// Each becomes a function that the driver looks into, and instantiates what it names.
#pragma once

#include "../../hip_runtime.h"

namespace __hipshare {
// An expression may be a name, or its address.
template <class Value>
constexpr Value* address_in(Value& name) {
  return __builtin_addressof(name);
}
template <class Value>
constexpr Value* address_in(Value*&& address) {
  return address;
}
}  // namespace __hipshare

#ifdef HIPSHARE_AMD_
// Only what the host's code names is kept and exported. Programs that are linked may each have the same numbers.
#define HIPSHARE_NAME_(number, ...)                                                                             \
  constexpr auto* __hipshare_address_##number = ::__hipshare::address_in(__VA_ARGS__);                          \
  __attribute__((used)) static auto* __hipshare_use_##number() { return ::__hipshare::address_in(__VA_ARGS__); } \
  extern "C" __device__ __attribute__((weak)) auto* __hipshare_name_##number() { return __hipshare_address_##number; }
#elif defined(__HIPSHARE_VECTOR__)
// Device code may not name a kernel, but may use a constant that does.
#define HIPSHARE_NAME_(number, ...)                                                      \
  constexpr auto* __hipshare_address_##number = ::__hipshare::address_in(__VA_ARGS__); \
  extern "C" __device__ auto* __hipshare_name_##number() { return __hipshare_address_##number; }
#else
#define HIPSHARE_NAME_(number, ...)                                                \
  __attribute__((used)) static void __hipshare_name_##number() {                   \
    ::__hipshare::cpu::list_name<number, ::__hipshare::address_in(__VA_ARGS__)>(); \
  }
#endif
