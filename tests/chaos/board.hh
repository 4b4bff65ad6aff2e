// What the supervisor and the workers share. No lock guards it, since any of them may die at any time.
#pragma once
#define HARNESS_WITHOUT_MAIN
#include "../hip/support/sharing.hh"

#include <sys/mman.h>

#include <cstdarg>
#include <string_view>

#ifndef __HIPSHARE_CPU__
constexpr bool kOnGpu = true;
#else
constexpr bool kOnGpu = false;
#endif

constexpr int kMostWorkers = 32, kMostBuffers = 10, kMostPoints = 64;

struct Options {
  uint64_t seed = 1, kills = 200;
  uint64_t workers = kOnGpu ? 8 : 5;
  // The mean length of a life. A GPU's are longer, so that they overlap in spite of its slow starts.
  uint64_t steps = kOnGpu ? 200 : 30;
  // Seconds without progress that count as a hang, or as a leak at the end.
  uint64_t patience = 60;
  // Whether nothing else uses the machine's shared memory or the GPU, so that their totals can be checked.
  bool alone = false;
  std::string sabotage;
};
inline Options options;

// SplitMix64. The runtime's threads draw from it too, at fail points.
class Random {
 public:
  void seed(uint64_t seed) { state_ = seed; }
  uint64_t next() {
    uint64_t bits = state_ += 0x9e3779b97f4a7c15;
    bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
    bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
    return bits ^ bits >> 31;
  }
  uint64_t below(uint64_t count) { return next() % count; }
  bool one_in(uint64_t count) { return below(count) == 0; }

 private:
  std::atomic<uint64_t> state_{0};
};
inline Random dice;

// One life of one worker.
struct Who {
  int place;
  uint64_t life;
};

// The place of a worker, which each of its lives takes over.
struct Place {
  // 0 from just before the worker dies.
  std::atomic<uint64_t> life;
  std::atomic<uint64_t> steps;
  std::atomic<const char*> doing;
  // Its certain holds: entered after it gets a buffer, and struck before it lets go. Each has a number of
  // its own, since a buffer may come back to an owner who has destroyed its event.
  std::atomic<uint64_t> holding[kMostBuffers];
  int inbox[2];
};

struct Point {
  std::atomic<size_t> hash;
  char name[40];
  std::atomic<uint64_t> passes, stops, kills;
};

#define TALLIES(each)                                                                                  \
  each(made) each(pool_imports) each(handle_imports) each(virtual_imports) each(passed_on) each(stale) \
      each(verified) each(event_waits) each(dead_recorders) each(stream_frees) each(stops) each(exits) \
          each(kills_at_random) each(kills_in_kernels) each(kills_at_points)

struct Board {
  Place places[kMostWorkers];
  Point points[kMostPoints];
  // Rises just before each death.
  std::atomic<uint64_t> deaths;
  std::atomic<uint64_t> last_id;
  // Tells the witness that it is the only one left.
  std::atomic<bool> over;
#define DECLARE(name) std::atomic<uint64_t> name;
  TALLIES(DECLARE)

  bool is_alive(Who who) const { return places[who.place].life == who.life; }

  void announce_death(int place) {
    ++deaths;
    places[place].life = 0;
  }

  // A fail point's entry, which the first process to get there makes.
  Point& point(std::string_view name) {
    const size_t hash = std::hash<std::string_view>{}(name) | 1;
    for (Point& point : points) {
      size_t found = 0;
      if (!point.hash.compare_exchange_strong(found, hash) && found != hash) continue;
      name.copy(point.name, sizeof point.name - 1);
      return point;
    }
    std::abort();
  }
};
inline Board* board;

[[noreturn]] __attribute__((format(printf, 1, 2))) inline void fail(const char* format, ...) {
  char text[1024];
  va_list arguments;
  va_start(arguments, format);
  std::vsnprintf(text, sizeof text, format, arguments);
  va_end(arguments);
  std::fprintf(stderr, "FAILED: %s\n", text);
  harness::leave(1);
}

inline double seconds_now() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}
