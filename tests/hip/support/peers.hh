// Real processes for tests of sharing, and ways to wait that do not depend on the machine's speed.
#pragma once
#include "harness.hh"

#include <signal.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <atomic>
#include <chrono>

// One end of a socket to another process.
struct Peer {
  int socket;
  pid_t pid;

  // Runs `body(parent)` in a child, which dies with this process. The child can use HIP only if this
  // process has not used it yet.
  template <class Body> static Peer fork_running(Body body) {
    int ends[2];
    CHECK(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) == 0);
    std::fflush(nullptr);
    const pid_t parent = getpid(), child = fork();
    CHECK(child >= 0);
    close(ends[child ? 1 : 0]);
    if (child) return {ends[0], child};
    CHECK(prctl(PR_SET_PDEATHSIG, SIGKILL) == 0 && getppid() == parent);
    body(Peer{ends[1], parent});
    std::exit(0);
  }

  // Waits for the child to exit with success.
  void join() const {
    int status = -1;
    CHECK(waitpid(pid, &status, 0) == pid && status == 0);
  }
  // Kills the child, which must not have failed by itself, and waits until it is gone.
  void slay() const {
    int status = -1;
    CHECK(kill(pid, SIGKILL) == 0 && waitpid(pid, &status, 0) == pid);
    CHECK(WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL);
  }
  // Stops the child, and waits until it stands still.
  void stop() const {
    int status = -1;
    CHECK(kill(pid, SIGSTOP) == 0 && waitpid(pid, &status, WUNTRACED) == pid && WIFSTOPPED(status));
  }
  void resume() const { CHECK(kill(pid, SIGCONT) == 0); }

  template <class T> void put(const T& value) const {
    CHECK(send(socket, &value, sizeof value, MSG_NOSIGNAL) == ssize_t{sizeof value});
  }
  template <class T> T get() const {
    T value;
    CHECK(recv(socket, &value, sizeof value, MSG_TRUNC) == ssize_t{sizeof value});
    return value;
  }
  void nudge() const { put('!'); }
  void await() const { get<char>(); }

  void put_descriptor(int descriptor) const { CHECK(try_to_put_descriptor(descriptor)); }
  bool try_to_put_descriptor(int descriptor) const {
    Letter letter;
    cmsghdr* rights = CMSG_FIRSTHDR(&letter.message);
    rights->cmsg_len = CMSG_LEN(sizeof descriptor);
    rights->cmsg_level = SOL_SOCKET;
    rights->cmsg_type = SCM_RIGHTS;
    std::memcpy(CMSG_DATA(rights), &descriptor, sizeof descriptor);
    return sendmsg(socket, &letter.message, MSG_NOSIGNAL) == 1;
  }
  int get_descriptor() const {
    Letter letter;
    CHECK(recvmsg(socket, &letter.message, MSG_CMSG_CLOEXEC) == 1 && CMSG_FIRSTHDR(&letter.message));
    int descriptor;
    std::memcpy(&descriptor, CMSG_DATA(CMSG_FIRSTHDR(&letter.message)), sizeof descriptor);
    return descriptor;
  }

 private:
  struct Letter {
    char byte = 0;
    iovec body{&byte, 1};
    alignas(cmsghdr) char control[CMSG_SPACE(sizeof(int))] = {};
    msghdr message{nullptr, 0, &body, 1, control, sizeof control, 0};
  };
};

// Whether `holds()` becomes true. The limit only keeps a failing test from running for ever.
template <class Condition> bool eventually(Condition holds) {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(30);
  while (!holds()) {
    if (std::chrono::steady_clock::now() > deadline) return false;
    usleep(1000);
  }
  return true;
}

// Holds streams still until it is opened. They must get past it before it goes out of scope.
class Gate {
 public:
  void block(hipStream_t stream) { OK(hipLaunchHostFunc(stream, wait, this)); }
  void open() { open_ = true; }

 private:
  static void wait(void* gate) {
    while (!static_cast<Gate*>(gate)->open_) usleep(200);
  }
  std::atomic<bool> open_{false};
};
