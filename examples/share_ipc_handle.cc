// A worker doubles the numbers in another process's buffer. The buffer and the event that says when it is
// ready both travel as plain bytes.
//
//   hipshare run examples/share_ipc_handle.cc
#include <hip/hip_runtime.h>

#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <vector>

#define CHECK(condition) \
  if (!(condition)) std::fprintf(stderr, "line %d failed: %s\n", __LINE__, #condition), std::exit(1)
#define HIP(call) CHECK((call) == hipSuccess)

constexpr int kCount = 1024;

struct Job {
  hipIpcMemHandle_t values;
  hipIpcEventHandle_t ready;
};

__global__ void count_up(int* values) { values[threadIdx.x] = threadIdx.x; }
__global__ void double_each(int* values) { values[threadIdx.x] *= 2; }

void own(int socket) {
  int* values;
  hipEvent_t ready;
  HIP(hipMalloc(&values, kCount * sizeof(int)));
  HIP(hipEventCreateWithFlags(&ready, hipEventInterprocess | hipEventDisableTiming));
  count_up<<<1, kCount>>>(values);
  HIP(hipEventRecord(ready, nullptr));

  Job job;
  char done;
  HIP(hipIpcGetMemHandle(&job.values, values));
  HIP(hipIpcGetEventHandle(&job.ready, ready));
  CHECK(write(socket, &job, sizeof job) == sizeof job);
  CHECK(read(socket, &done, 1) == 1);

  std::vector<int> seen(kCount);
  HIP(hipMemcpy(seen.data(), values, kCount * sizeof(int), hipMemcpyDeviceToHost));
  for (int i = 0; i < kCount; ++i) CHECK(seen[i] == 2 * i);
  HIP(hipEventDestroy(ready));
  HIP(hipFree(values));
}

void work(int socket) {
  Job job;
  void* values;
  hipEvent_t ready;
  CHECK(read(socket, &job, sizeof job) == sizeof job);
  HIP(hipIpcOpenMemHandle(&values, job.values, hipIpcMemLazyEnablePeerAccess));
  HIP(hipIpcOpenEventHandle(&ready, job.ready));

  HIP(hipStreamWaitEvent(nullptr, ready, 0));
  double_each<<<1, kCount>>>(static_cast<int*>(values));
  HIP(hipDeviceSynchronize());
  HIP(hipEventDestroy(ready));
  HIP(hipIpcCloseMemHandle(values));
  CHECK(write(socket, "!", 1) == 1);
}

int main() {
  int sockets[2], status;
  CHECK(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, sockets) == 0);
  const pid_t child = fork();  // Before the first HIP call: a child forked later cannot use HIP.
  CHECK(child >= 0);
  close(sockets[child ? 1 : 0]);
  if (child == 0) {
    work(sockets[1]);
    return 0;
  }
  own(sockets[0]);
  CHECK(waitpid(child, &status, 0) == child && status == 0);
  std::puts("The worker doubled the owner's numbers.");
}
