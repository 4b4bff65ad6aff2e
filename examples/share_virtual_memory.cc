// Two processes map the same physical memory: one writes it, and the other maps it read-only.
//
//   hipshare run examples/share_virtual_memory.cc
#include <hip/hip_runtime.h>

#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <vector>

#define CHECK(condition) \
  if (!(condition)) std::fprintf(stderr, "line %d failed: %s\n", __LINE__, #condition), std::exit(1)
#define HIP(call) CHECK((call) == hipSuccess)

// A multiple of what hipMemGetAllocationGranularity gives.
constexpr size_t kBytes = 2 << 20, kCount = kBytes / sizeof(unsigned);
constexpr auto kDescriptor = hipMemHandleTypePosixFileDescriptor;
constexpr hipMemLocation kDevice{hipMemLocationTypeDevice, 0};

__global__ void count_up(unsigned* values) {
  const unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
  values[i] = i;
}

// A descriptor crosses a Unix socket as the control data of a message.
struct Message {
  char byte = 0;
  iovec body{&byte, 1};
  alignas(cmsghdr) char control[CMSG_SPACE(sizeof(int))] = {};
  msghdr header{nullptr, 0, &body, 1, control, sizeof control, 0};
};

void send_descriptor(int socket, int descriptor) {
  Message message;
  cmsghdr* rights = CMSG_FIRSTHDR(&message.header);
  *rights = {CMSG_LEN(sizeof descriptor), SOL_SOCKET, SCM_RIGHTS};
  std::memcpy(CMSG_DATA(rights), &descriptor, sizeof descriptor);
  CHECK(sendmsg(socket, &message.header, 0) == 1);
  close(descriptor);
}

int receive_descriptor(int socket) {
  Message message;
  int descriptor;
  CHECK(recvmsg(socket, &message.header, 0) == 1 && CMSG_FIRSTHDR(&message.header));
  std::memcpy(&descriptor, CMSG_DATA(CMSG_FIRSTHDR(&message.header)), sizeof descriptor);
  return descriptor;
}

unsigned* map(hipMemGenericAllocationHandle_t memory, hipMemAccessFlags flags) {
  void* address;
  const hipMemAccessDesc access{kDevice, flags};
  HIP(hipMemAddressReserve(&address, kBytes, 0, nullptr, 0));
  HIP(hipMemMap(address, kBytes, 0, memory, 0));
  HIP(hipMemSetAccess(address, kBytes, &access, 1));
  return static_cast<unsigned*>(address);
}

void let_go(hipMemGenericAllocationHandle_t memory, void* address) {
  HIP(hipMemUnmap(address, kBytes));
  HIP(hipMemAddressFree(address, kBytes));
  HIP(hipMemRelease(memory));
}

void write_and_export(int socket) {
  hipMemAllocationProp properties{};
  properties.type = hipMemAllocationTypePinned;
  properties.requestedHandleTypes = kDescriptor;
  properties.location = kDevice;
  hipMemGenericAllocationHandle_t memory;
  HIP(hipMemCreate(&memory, kBytes, &properties, 0));
  unsigned* values = map(memory, hipMemAccessFlagsProtReadWrite);
  count_up<<<kCount / 256, 256>>>(values);
  HIP(hipDeviceSynchronize());

  int descriptor;
  HIP(hipMemExportToShareableHandle(&descriptor, memory, kDescriptor, 0));
  send_descriptor(socket, descriptor);
  let_go(memory, values);  // The descriptor keeps the memory alive.
}

void import_and_read(int socket) {
  const intptr_t descriptor = receive_descriptor(socket);
  hipMemGenericAllocationHandle_t memory;
  HIP(hipMemImportFromShareableHandle(&memory, reinterpret_cast<void*>(descriptor), kDescriptor));
  close(descriptor);
  unsigned* values = map(memory, hipMemAccessFlagsProtRead);

  std::vector<unsigned> seen(kCount);
  HIP(hipMemcpy(seen.data(), values, kBytes, hipMemcpyDeviceToHost));
  for (unsigned i = 0; i < kCount; ++i) CHECK(seen[i] == i);
  let_go(memory, values);
}

int main() {
  int sockets[2], status;
  CHECK(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, sockets) == 0);
  const pid_t child = fork();  // Before the first HIP call: a child forked later cannot use HIP.
  CHECK(child >= 0);
  close(sockets[child ? 1 : 0]);
  if (child == 0) {
    import_and_read(sockets[1]);
    return 0;
  }
  write_and_export(sockets[0]);
  CHECK(waitpid(child, &status, 0) == child && status == 0);
  std::puts("The importer read what the exporter wrote.");
}
