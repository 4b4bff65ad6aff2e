// Device code of every kind, among host code of which none may run or be needed. Each kernel takes an `int*`.
#include <hip/hip_runtime.h>

#include <iostream>
#include <string>

int defined_nowhere();
struct Noisy {
  std::string text = "host";
  Noisy() { _Exit(hipDeviceSynchronize() + defined_nowhere() + 1); }
  ~Noisy() { abort(); }
} noisy;
__attribute__((constructor(101))) static void early() { abort(); }
__attribute__((destructor)) static void late() { abort(); }

__device__ int counter = 5;
__constant__ int steps[3] = {1, 2, 3};
__managed__ long managed = 7;
namespace ns {
__device__ short inner[5];
template <class T, int n>
__global__ void add(T* out) {
  // On the vector route the rounding is not device code.
  *out += static_cast<T>(ceilf(__fadd_ru(n - 1, 1e-20f)));
}
template __global__ void add<int, 3>(int*);
}  // namespace ns

inline __device__ int next() {
  static int calls;
  return ++calls;
}

extern "C" __global__ void count(int* out) { *out = (counter += steps[1]) + 100 * next() + 1000 * managed; }

struct Cell {
  int value;
  __device__ ~Cell() {}
};

extern __shared__ int third[];

__global__ void reverse(int* out) {
  __shared__ Cell first[64];
  __shared__ int second[64];
  first[threadIdx.x].value = threadIdx.x, second[threadIdx.x] = 100, third[threadIdx.x] = 1000;
  __syncthreads();
  out[threadIdx.x] = first[63 - threadIdx.x].value + second[0] + third[0];
}

int main() {
  ns::add<int, 4><<<1, 1>>>(nullptr);
  std::cout << hipGetErrorName(hipDeviceSynchronize()) << noisy.text;
}
