// Where a function that waits was called from, for the message when threads wait in different places.
#pragma once

// A last parameter that records it.
#define HIPSHARE_SITE_ \
  ::__hipshare::cpu::Site site = ::__hipshare::cpu::Site(__builtin_FILE(), __builtin_LINE())

namespace __hipshare {
namespace cpu {

struct Site {
  const char* file;
  unsigned line;
  __attribute__((always_inline)) constexpr Site(const char* name, int number)
      : file(name), line(static_cast<unsigned>(number)) {}
};

// The lanes that a call waits for. CUDA's full mask, 0xffffffff, means a whole warp of 64 too.
struct Mask {
  unsigned long long lanes;
  template <class Value, class = decltype(Value() & 1u)>
  __attribute__((always_inline)) constexpr Mask(Value bits)
      : lanes(sizeof(Value) == 4 && static_cast<unsigned>(bits) == ~0u
                  ? ~0ull
                  : static_cast<unsigned long long>(bits)) {}
};

}  // namespace cpu
}  // namespace __hipshare
