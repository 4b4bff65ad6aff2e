// A source with the macros and functions that projects define to port from CUDA, ahead of HIP's headers.
#define __shfl_sync(mask, value, lane, width) __shfl(value, lane, width)
#define __shfl_xor_sync(mask, value, bits, width) __shfl_xor(value, bits, width)
#define __all_sync(mask, predicate) __all(predicate)
#define __any_sync(mask, predicate) __any(predicate)
#define __ballot_sync(mask, predicate) __ballot(predicate)
#define __syncwarp() __builtin_amdgcn_s_barrier()
#define __trap() abort()
#define cudaError_t hipError_t
#define cudaStream_t hipStream_t
#define cudaSuccess hipSuccess
// Sizes, as small programs name them.
#define M 4
#define N 8
#define K 16

#include <hip/hip_bf16.h>
#include <hip/hip_complex.h>
#include <hip/hip_cooperative_groups.h>
#include <hip/hip_fp16.h>
#include <hip/hip_fp8.h>
#include <hip/hip_runtime.h>

#include "support/harness.hh"
#include "support/in_kernel.hh"

CASE(a_ported_programs_macros_are_its_own) IN_KERNEL(1, 32) {
  const int lane = threadIdx.x;
  EXPECT(__shfl_xor_sync(~0u, lane, M, N) == (lane ^ 4) && __all_sync(~0u, lane < 2 * K));
  __syncwarp();
  const auto tile = cooperative_groups::tiled_partition<N>(cooperative_groups::this_thread_block());
  tile.sync();
  EXPECT(tile.shfl(lane, 1) == lane / 8 * 8 + 1 && tile.ballot(lane % 2) == 0xaa);
}

// On cuda these names are taken.
#ifndef __HIPSHARE_CUDA__
__device__ inline __half htanh(__half) { return 5; }
__device__ inline __half atomicAdd(__half*, __half) { return 6; }
__device__ inline __hip_bfloat16 __float2bfloat16_rn(float) { return 7; }
__device__ inline float __fadd_rz(float, float) { return 8; }

CASE(a_ported_programs_functions_for_what_hip_lacks_are_its_own) IN_KERNEL(1, 1) {
  EXPECT(float(htanh(half(1))) == 5 && float(atomicAdd(ZEROS(half), half(1))) == 6);
  EXPECT(float(__float2bfloat16_rn(1)) == 7 && __fadd_rz(1, 1) == 8);
}
#endif

CASE(the_runtimes_header_brings_the_standard_ones_that_amds_does) {
  const std::array<std::unique_ptr<int>, 1> owners{{std::make_unique<int>(3)}};
  const std::function<int()> read = [&] { return *owners[0]; };
  std::thread([&] { CHECK(read() == 3 && std::numeric_limits<std::uint8_t>::max() == 255); }).join();
}
