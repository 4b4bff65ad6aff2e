// Small programs with one mistake each, which `hipshare check` must find. With FIXED=1 each is its corrected twin.
//
// `namespace NAME {  // KIND` begins one. A comment `@LABEL` says that the report must give that line that label.
#pragma once
#include "../hip/support/sharing.hh"

inline const bool fixed = std::getenv("FIXED");

inline int* device_ints(size_t count) {
  int* values;
  OK(hipMalloc(&values, count * sizeof(int)));
  OK(hipMemset(values, 0, count * sizeof(int)));
  OK(hipDeviceSynchronize());
  return values;
}

inline int* pinned_ints(size_t count) {
  int* values;
  OK(hipHostMalloc(&values, count * sizeof(int)));
  return values;
}

// Makes the program read a value, though nothing depends on it.
inline void use(int value) { std::printf("%d\n", value); }

inline void unmap_and_free(void* at) {
  OK(hipMemUnmap(at, kGranule));
  OK(hipMemAddressFree(at, kGranule));
}
