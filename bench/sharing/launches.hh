// Launches, graphs, and work that only the device's bandwidth limits.
#pragma once
#include "support.hh"

__global__ void square(unsigned* words) {
  unsigned& word = words[size_t{blockIdx.x} * blockDim.x + threadIdx.x];
  word *= word;
}

inline void time_launches() {
  constexpr size_t kBytes = 256 * MiB;
  Row waited("launch_and_wait"), queued("launch_queued"), replayed("graph_of_32_and_wait");
  Row copied("copy_256M"), squared("square_256M");
  unsigned *from, *to;
  OK(hipMalloc(&from, kBytes));
  OK(hipMalloc(&to, kBytes));
  OK(hipMemset(from, 3, kBytes));
  hipGraph_t graph;
  hipGraphExec_t exec;
  OK(hipStreamBeginCapture(stream, hipStreamCaptureModeGlobal));
  for (int i = 1; i <= 32; ++i) stamp<<<1, 1, 0, stream>>>(reinterpret_cast<int*>(to), i);
  OK(hipStreamEndCapture(stream, &graph));
  OK(hipGraphInstantiate(&exec, graph, nullptr, nullptr, 0));
  const auto and_wait = [](auto work) { return [=](int) { work(), OK(hipStreamSynchronize(stream)); }; };
  for (int round = 0; round < kRounds; ++round) {
    waited.time(100, and_wait([] { nothing<<<1, 1, 0, stream>>>(); }));
    queued.time(500, [](int i) {
      nothing<<<1, 1, 0, stream>>>();
      if (i == 499) OK(hipStreamSynchronize(stream));
    });
    replayed.time(20, and_wait([=] { OK(hipGraphLaunch(exec, stream)); }));
    expect_word(to, 32);
    copied.time(1, and_wait([=] { OK(hipMemcpyAsync(to, from, kBytes, hipMemcpyDeviceToDevice, stream)); }));
    squared.time(1, and_wait([=] { square<<<kBytes / 4 / 512, 512, 0, stream>>>(to); }));
    expect_word(to + kBytes / 4 - 1, int(0x03030303u * 0x03030303u));
  }
  OK(hipFree(from));
  OK(hipFree(to));
}
