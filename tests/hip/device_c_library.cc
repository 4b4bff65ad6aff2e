// The functions of the C library that kernels may call.
#include "support/harness.hh"
#include "support/in_kernel.hh"

#include <algorithm>
#include <string>

__constant__ char greeting[8] = "thread";

__global__ void print_a_line() {
  const int index = blockIdx.x * blockDim.x + threadIdx.x;
  printf("%s %02d: %.2f %llx\n", greeting, index, index / 4.0, 1ull << 40);
}

CASE(printf_gives_whole_lines_by_the_time_the_device_is_synchronised) {
  FILE* file = std::tmpfile();
  CHECK(file && dup2(fileno(file), STDOUT_FILENO) >= 0);
  print_a_line<<<8, 8>>>();
  OK(hipDeviceSynchronize());
  std::fflush(stdout);
  std::rewind(file);
  std::vector<std::string> lines;
  for (char line[64]; std::fgets(line, sizeof line, file);) lines.push_back(line);
  std::sort(lines.begin(), lines.end());
  CHECK(lines.size() == 64 && std::adjacent_find(lines.begin(), lines.end()) == lines.end());
  CHECK(lines[0] == "thread 00: 0.00 10000000000\n" && lines[63] == "thread 63: 15.75 10000000000\n");
}

CASE(kernels_allocate_fill_and_copy) IN_KERNEL(2, 16) {
  char* bytes = static_cast<char*>(malloc(16));
  memset(bytes, 'x', 16);
  memcpy(bytes + 4, greeting, opaque(3));
  EXPECT(bytes[3] == 'x' && bytes[6] == 'r' && bytes[7] == 'x');
  free(bytes);
}

__global__ void abort_if(bool condition) {
  if (condition) abort();
}

CASE(abort_fails_the_kernel_and_spares_the_process) {
  NEEDS_TO_OUTLIVE_A_FAULT();
  abort_if<<<1, 1>>>(false);
  OK(hipDeviceSynchronize());
  abort_if<<<1, 1>>>(true);
  CHECK(hipDeviceSynchronize() != hipSuccess);
}
