// The device library and the standard headers, as a source uses them under NVRTC.
#include <assert.h>
#include <hip/hip_bf16.h>
#include <hip/hip_cooperative_groups.h>
#include <hip/hip_fp8.h>
#include <hip/hip_runtime.h>
#include <stdio.h>

#include <array>
#include <cfloat>
#include <cmath>
#include <complex>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <type_traits>
#include <utility>

#include "in/memory.h"

struct Pair {
  char first;
  double second;
};
static_assert(offsetof(Pair, second) == 8 && sizeof(int64_t) == 8 && UINT16_MAX == 65535);
static_assert(std::is_same_v<float3, HIP_vector_type<float, 3>> && sizeof(float3) == 12 && alignof(int4) == 16);
static_assert(std::numeric_limits<float>::max() == FLT_MAX && HIP_PI == M_PI);
static_assert(std::is_same_v<decltype(std::sqrt(2)), double> && std::is_same_v<decltype(std::sqrt(2.f)), float>);
static_assert(std::is_same_v<decltype(fmax(1.f, 2.)), double> && std::is_same_v<decltype(pow(2, 2)), double>);
static_assert(std::is_same_v<decltype(__ballot(1)), unsigned long long>);

__host__ __device__ int anywhere() { return 1; }
__host__ int on_the_host() { return 2; }
int unmarked() { return on_the_host(); }

extern "C" __global__ void __launch_bounds__(64) library(float4* out, long* count, float x) {
  float sum = (make_float2(x, 2) * 2.f + 1.f).y + anywhere() + from_memory() + min(1, 2.5) + std::abs(x) + std::isnan(x);
  sum += __shfl_xor_sync(~0ull, x, 1) + __shfl_down(x, 1) + __popcll(__ballot_sync(~0ull, x > 0));
  sum += __low2float(__half2(x) + 1) + float(__hip_bfloat16(x)) + float(hip_bfloat16(x)) + float(__hip_fp8_e4m3(x));
  sum += hipCabsf(make_hipFloatComplex(x, x)) + std::abs(std::pow(std::sqrt(std::complex<float>(x, 1)), x));
  const auto tile = cooperative_groups::tiled_partition<8>(cooperative_groups::this_thread_block());
  sum += cooperative_groups::reduce(tile, x, cooperative_groups::plus<float>());
  sum += cooperative_groups::exclusive_scan(tile, x, cooperative_groups::less<float>());
  cooperative_groups::this_multi_grid().sync();
  std::array<int, 2> numbers{1, 2};
  std::swap(numbers[0], numbers[1]);
  atomicAdd(count, long(std::move(numbers)[0]));
  atomicMax(&out->x, sum);
  __hip_atomic_store(count, 1, __ATOMIC_RELEASE, __HIP_MEMORY_SCOPE_AGENT);
  free(malloc(8));
  assert(sum > 0);
  printf("%f\n", sum);
  if (x < 0) abort();
}
