// Device memory for a kernel to leave its results in.
#pragma once
#include "harness.hh"

// Starts as zeros.
template <class T>
class Results {
 public:
  explicit Results(size_t count) : count_(count) {
    OK(hipMalloc(&device_, count * sizeof(T)));
    OK(hipMemset(device_, 0, count * sizeof(T)));
  }
  Results(const Results&) = delete;
  ~Results() { OK(hipFree(device_)); }

  T* device() const { return device_; }

  // Waits for the kernels, which must have succeeded.
  std::vector<T> read() const {
    OK(hipGetLastError());
    OK(hipDeviceSynchronize());
    std::vector<T> values(count_);
    OK(hipMemcpy(values.data(), device_, count_ * sizeof(T), hipMemcpyDeviceToHost));
    return values;
  }

  // Whether each element is `expected(its index)`.
  template <class Expected>
  bool are(Expected expected) const {
    const std::vector<T> values = read();
    for (size_t i = 0; i < count_; ++i) {
      if (values[i] == static_cast<T>(expected(static_cast<int>(i)))) continue;
      std::fprintf(stderr, "element %zu is wrong\n", i);
      return false;
    }
    return true;
  }

 private:
  T* device_ = nullptr;
  size_t count_;
};
