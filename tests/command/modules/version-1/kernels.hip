// The source of the code objects beside it, which every later release must load. Never make them again.
#include <hip/hip_cooperative_groups.h>
#include <hip/hip_runtime.h>

__device__ int launches = 40;

// Each thread of one block of 64 ends with the sum of all words, plus the word from the other end.
extern "C" __global__ void mix(int* words, float scale) {
  __shared__ int fixed[64];
  extern __shared__ int sized[];
  fixed[threadIdx.x] = sized[threadIdx.x] = words[threadIdx.x];
  __syncthreads();
  int sum = fixed[threadIdx.x % 32] + fixed[threadIdx.x % 32 + 32];
  for (int step = 16; step > 0; step /= 2) sum += __shfl_xor(sum, step, 32);
  words[threadIdx.x] = sum + static_cast<int>(sqrtf(scale)) * sized[63 - threadIdx.x];
  if (threadIdx.x == 0) atomicAdd(&launches, 1);
}

// Each block takes the next one's number.
extern "C" __global__ void rotate(int* words) {
  words[blockIdx.x] = blockIdx.x;
  cooperative_groups::this_grid().sync();
  words[gridDim.x + blockIdx.x] = words[(blockIdx.x + 1) % gridDim.x];
}
