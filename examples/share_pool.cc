// A producer hands frames to a consumer without a copy. The pool is sent once, and after that each frame
// costs a 64-byte token.
//
//   hipshare run examples/share_pool.cc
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

constexpr int kFrames = 10, kPixels = 1 << 18;
constexpr auto kDescriptor = hipMemHandleTypePosixFileDescriptor;

__global__ void draw(int* pixels, int frame) { pixels[blockIdx.x * blockDim.x + threadIdx.x] = frame; }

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

void produce(int socket) {
  hipMemPoolProps properties{};
  properties.allocType = hipMemAllocationTypePinned;
  properties.handleTypes = kDescriptor;
  properties.location = {hipMemLocationTypeDevice, 0};
  hipMemPool_t pool;
  int descriptor;
  HIP(hipMemPoolCreate(&pool, &properties));
  HIP(hipMemPoolExportToShareableHandle(&descriptor, pool, kDescriptor, 0));
  send_descriptor(socket, descriptor);

  for (int frame = 1; frame <= kFrames; ++frame) {
    int* pixels;
    HIP(hipMallocFromPoolAsync(&pixels, kPixels * sizeof(int), pool, nullptr));
    draw<<<kPixels / 256, 256>>>(pixels, frame);
    HIP(hipStreamSynchronize(nullptr));

    hipMemPoolPtrExportData token;
    char done;
    HIP(hipMemPoolExportPointer(&token, pixels));
    CHECK(write(socket, &token, sizeof token) == sizeof token);
    CHECK(read(socket, &done, 1) == 1);
    // HIP wants the consumer to free first. hipshare would keep the frame for it even if it had not.
    HIP(hipFreeAsync(pixels, nullptr));
  }
  HIP(hipMemPoolDestroy(pool));
}

void consume(int socket) {
  const intptr_t descriptor = receive_descriptor(socket);
  hipMemPool_t pool;
  HIP(hipMemPoolImportFromShareableHandle(&pool, reinterpret_cast<void*>(descriptor), kDescriptor, 0));
  close(descriptor);

  for (int frame = 1; frame <= kFrames; ++frame) {
    hipMemPoolPtrExportData token;
    void* pixels;
    CHECK(read(socket, &token, sizeof token) == sizeof token);
    HIP(hipMemPoolImportPointer(&pixels, pool, &token));

    std::vector<int> seen(kPixels);
    HIP(hipMemcpy(seen.data(), pixels, kPixels * sizeof(int), hipMemcpyDeviceToHost));
    CHECK(seen == std::vector<int>(kPixels, frame));
    HIP(hipFree(pixels));
    CHECK(write(socket, "!", 1) == 1);
  }
  HIP(hipMemPoolDestroy(pool));
}

int main() {
  int sockets[2], status;
  CHECK(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, sockets) == 0);
  const pid_t child = fork();  // Before the first HIP call: a child forked later cannot use HIP.
  CHECK(child >= 0);
  close(sockets[child ? 1 : 0]);
  if (child == 0) {
    consume(sockets[1]);
    return 0;
  }
  produce(sockets[0]);
  CHECK(waitpid(child, &status, 0) == child && status == 0);
  std::puts("The consumer saw every frame.");
}
