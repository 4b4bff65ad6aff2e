// Other users, and containers.
#pragma once
#include "sharing.hh"

#include <grp.h>
#include <sched.h>
#include <sys/mount.h>

constexpr uid_t kSomeUser = 61001, kOtherUser = 61002;

// Leaves root for `user`. Anybody else stays who they are.
inline void drop_privileges(uid_t user = kSomeUser) {
  if (geteuid() != 0) return;
  if (setgroups(0, nullptr) || setgid(user) || setuid(user)) SKIP("root cannot become another user here");
  CHECK(prctl(PR_SET_DUMPABLE, 1) == 0);
}

// Moves to new user, IPC, mount and network namespaces, and has children start a pid namespace.
inline bool unshare_everything() {
  const auto map = [](const char* file, const std::string& text) {
    return bool(std::ofstream(file) << text << std::flush);
  };
  const std::string user = "0 " + std::to_string(geteuid()) + " 1", group = "0 " + std::to_string(getegid()) + " 1";
  return unshare(CLONE_NEWUSER | CLONE_NEWPID | CLONE_NEWIPC | CLONE_NEWNS | CLONE_NEWNET) == 0 &&
         map("/proc/self/setgroups", "deny") && map("/proc/self/uid_map", user) && map("/proc/self/gid_map", group);
}

// Drops privileges, and skips the case unless the kernel still allows containers.
inline void require_containers() {
  drop_privileges();
  const Peer probe = Peer::fork_running([](Peer parent) { parent.put(unshare_everything()); });
  if (!probe.get<bool>()) SKIP("the kernel refuses namespaces to this user");
  probe.join();
}

// Runs `body(parent)` as process 1 of a container of its own, which ends with the returned child.
template <class Body> Peer contained(Body body) {
  return Peer::fork_running([body](Peer parent) {
    CHECK(unshare_everything());
    if (const pid_t first = fork()) return Peer{-1, first}.join();
    CHECK(getpid() == 1 && prctl(PR_SET_PDEATHSIG, SIGKILL) == 0);
    // Inside another container this is refused, and the outer /proc serves.
    mount("proc", "/proc", "proc", 0, nullptr);
    body(parent);
  });
}

// Kills a container, and waits until its process is gone.
inline void tear_down(const Peer& container) {
  container.slay();
  char byte;
  CHECK(read(container.socket, &byte, 1) == 0);
}
