// How processes end, and what the kernel counts for this one.
#pragma once
#include "peers.hh"

#include <dirent.h>
#include <sys/resource.h>

#include <fstream>
#include <string>

enum class Departure { exits, is_killed, execs, forks_and_is_killed };
constexpr Departure kDepartures[] = {Departure::exits, Departure::is_killed, Departure::execs,
                                     Departure::forks_and_is_killed};

// In a child: stands still, with all that it holds, until the parent calls `dismiss`.
[[noreturn]] inline void await_dismissal(const Peer& parent) {
  const auto departure = parent.get<Departure>();
  if (departure == Departure::exits) std::exit(0);
  if (departure == Departure::execs) CHECK(execlp("sleep", "sleep", "300", nullptr) == 0);
  if (departure == Departure::is_killed || fork() == 0) parent.nudge();
  // A grandchild stays until the test's end closes the socket.
  char byte;
  _exit(read(parent.socket, &byte, 1) != 0);
}

inline void dismiss(const Peer& child, Departure departure = Departure::exits) {
  child.put(departure);
  char byte;
  if (departure == Departure::exits) return child.join();
  // An exec closes the socket.
  CHECK(read(child.socket, &byte, 1) == (departure == Departure::execs ? 0 : 1));
  if (departure != Departure::execs) child.slay();
}

// Runs `check(child, departure)` once for each way to depart, each time with a new child that runs `body`.
template <class Body, class Check> void for_each_departure(Body body, Check check) {
  std::vector<Peer> children;
  for (size_t i = 0; i < std::size(kDepartures); ++i) children.push_back(Peer::fork_running(body));
  for (size_t i = 0; i < children.size(); ++i) {
    std::fprintf(stderr, "departure %zu\n", i);
    check(children[i], kDepartures[i]);
  }
}

// Whether the cases that are cut short for CI are to run at full length.
inline bool is_full_length() { return std::getenv("FULL_LENGTH"); }

inline size_t entries_in(const char* folder) {
  DIR* listing = opendir(folder);
  CHECK(listing);
  size_t count = 0;
  while (const dirent* entry = readdir(listing)) count += entry->d_name[0] != '.';
  closedir(listing);
  return count;
}

inline size_t open_descriptors() { return entries_in("/proc/self/fd"); }

inline void limit_descriptors(rlim_t count) {
  const rlimit limit{count, count};
  CHECK(setrlimit(RLIMIT_NOFILE, &limit) == 0);
}

// The bytes of memfds that this process maps, which is where the cpu back end keeps device memory.
inline size_t mapped_shared_bytes() {
  std::ifstream maps("/proc/self/maps");
  size_t total = 0, start, end;
  for (std::string line; std::getline(maps, line);) {
    const bool shared = line.find("/memfd:") != line.npos;
    if (shared && std::sscanf(line.c_str(), "%zx-%zx", &start, &end) == 2) total += end - start;
  }
  return total;
}
