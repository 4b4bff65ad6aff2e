// The test harness: `PROGRAM --list` names the cases, and `PROGRAM CASE` runs one.
//
// The harness makes no HIP call of its own before a case starts, so a case may begin by setting
// variables or by forking. Exit status: 0 passed, 77 skipped, anything else failed.
#pragma once
#include <hip/hip_runtime.h>
#include <hip/hipshare.h>

#include <unistd.h>

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <vector>

constexpr size_t KiB = size_t{1} << 10, MiB = size_t{1} << 20, GiB = size_t{1} << 30;

namespace harness {

struct Case {
  const char* name;
  void (*run)();
};

inline std::vector<Case>& cases() {
  static std::vector<Case> all;
  return all;
}

// Skips exit handlers, which might wait for a stream that the case has blocked.
[[noreturn]] inline void leave(int status) {
  std::fflush(nullptr);
  _exit(status);
}

inline void check(bool holds, const char* condition, const char* file, int line) {
  if (holds) return;
  std::fprintf(stderr, "%s:%d: not true: %s\n", file, line, condition);
  leave(1);
}

inline void expect(hipError_t wanted, hipError_t got, const char* call, const char* file, int line) {
  if (got == wanted) return;
  std::fprintf(stderr, "%s:%d: %s\n  gave %s, not %s\n", file, line, call, hipGetErrorName(got),
               hipGetErrorName(wanted));
  if (got != hipSuccess) std::fprintf(stderr, "  %s\n", hipshareGetLastErrorMessage());
  leave(1);
}

[[noreturn]] inline void skip(const char* why) {
  std::fprintf(stderr, "skipped: %s\n", why);
  leave(77);
}

}  // namespace harness

#define CASE(name)                                                                                      \
  static void name();                                                                                   \
  [[maybe_unused]] static const bool name##_listed = (harness::cases().push_back({#name, name}), true); \
  static void name()

#define CHECK(...) harness::check(static_cast<bool>(__VA_ARGS__), #__VA_ARGS__, __FILE__, __LINE__)
#define OK(...) harness::expect(hipSuccess, (__VA_ARGS__), #__VA_ARGS__, __FILE__, __LINE__)
#define FAILS(error, ...) harness::expect(error, (__VA_ARGS__), #__VA_ARGS__, __FILE__, __LINE__)
#define SKIP(why) harness::skip(why)

#ifndef HARNESS_WITHOUT_MAIN
int main(int count, char** arguments) {
  const char* wanted = count == 2 ? arguments[1] : "";
  if (std::strcmp(wanted, "--list") == 0) {
    for (const harness::Case& one : harness::cases()) std::puts(one.name);
    return 0;
  }
  for (const harness::Case& one : harness::cases()) {
    if (std::strcmp(wanted, one.name) != 0) continue;
    alarm(300);  // A hang is a failure.
    one.run();
    return 0;
  }
  std::fprintf(stderr, "usage: %s --list | CASE\n", arguments[0]);
  return 2;
}
#endif
