// What clang and nvcc give every source, and NVRTC does not.
#pragma once

// NVRTC refuses host functions. A function that has no qualifier is the device's, and is dropped if nothing calls it.
#undef __host__
#define __host__

#define __asm__ asm
#define __volatile__ volatile
#define __extension__
#define __typeof__(...) typename ::__hip_internal::remove_reference<decltype(__VA_ARGS__)>::type

#define __ATOMIC_RELAXED 0
#define __ATOMIC_CONSUME 1
#define __ATOMIC_ACQUIRE 2
#define __ATOMIC_RELEASE 3
#define __ATOMIC_ACQ_REL 4
#define __ATOMIC_SEQ_CST 5

constexpr float __builtin_inff() { return __builtin_bit_cast(float, 0x7f800000); }
constexpr double __builtin_inf() { return __builtin_bit_cast(double, 0x7ff0ll << 48); }
constexpr float __builtin_huge_valf() { return __builtin_inff(); }
constexpr double __builtin_huge_val() { return __builtin_inf(); }
constexpr float __builtin_nanf(const char*) { return __builtin_bit_cast(float, 0x7fc00000); }
constexpr double __builtin_nan(const char*) { return __builtin_bit_cast(double, 0x7ff8ll << 48); }
#define __builtin_offsetof(type, member) ((size_t)__INTADDR__(&((type*)0)->member))
#define __builtin_memcpy memcpy
#define __builtin_memset memset
#define __builtin_trap __trap
inline int __builtin_popcount(unsigned x) { return __popc(x); }
inline int __builtin_popcountll(unsigned long long x) { return __popcll(x); }
inline int __builtin_clz(unsigned x) { return __clz(x); }
inline int __builtin_clzll(unsigned long long x) { return __clzll(x); }
inline int __builtin_ctz(unsigned x) { return __clz(__brev(x)); }
inline int __builtin_ctzll(unsigned long long x) { return __clzll(__brevll(x)); }

typedef unsigned char uchar;
typedef unsigned short ushort;
typedef unsigned uint;
typedef unsigned long ulong;

// A source that defines these can only agree. For the other widths it has a choice.
typedef unsigned char uint8_t;
typedef short int16_t;
typedef unsigned short uint16_t;
typedef int int32_t;
typedef unsigned uint32_t;
