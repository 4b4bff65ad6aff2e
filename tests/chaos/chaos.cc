// Processes share memory in every way while a supervisor kills and stops them. See docs/testing.md.
#include "afterlife.hh"
#include "lives.hh"

namespace {

constexpr int kWitness = 0;

// The supervisor's own record of the process in one place.
struct Child {
  pid_t pid = 0;
  Fate fate;
  // When to continue it, if it is stopped.
  double stopped_until = 0;
  uint64_t steps_seen = 0;
  double seen_at = 0;
};

// It makes no HIP call, so that it can go on forking.
class Supervisor {
 public:
  void run() {
    start(kWitness, {}, [](Who me, const Fate&) { bear_witness(me); });
    while (board->places[kWitness].steps == 0) watch();
    for (uint64_t told = 0; kills() < options.kills; watch()) {
      for (uint64_t place = 1; place < options.workers; ++place) {
        if (!children_[place].pid) start(place, draw_fate(), live_and_die);
        else if (is_due(place)) slay(place);
      }
      if (dice.one_in(50)) send_signal(dice.below(options.workers), SIGSTOP);
      if (kills() * 10 / options.kills > told) std::printf("%lu%% at %.1f s\n", ++told * 10, seconds_now() - began_);
    }
    for (uint64_t place = 1; place < options.workers; ++place) slay(place);
    while (living() > 1) watch();
    board->over = true;
    while (living() > 0) watch();
    start(kWitness, {}, [](Who, const Fate&) { export_and_exit(); });
    while (living() > 0) watch();
  }

  static uint64_t kills() { return board->kills_at_random + board->kills_in_kernels + board->kills_at_points; }

  void report() const {
#define PRINT(name) std::printf("%-20s %lu\n", #name, board->name.load());
    TALLIES(PRINT)
    for (const Point& point : board->points) {
      if (!point.hash) break;
      std::printf("%-28s passed %8lu  stopped %5lu  killed %5lu\n", point.name, point.passes.load(),
                  point.stops.load(), point.kills.load());
    }
    std::printf("seed %lu: %lu kills in %.1f s, with no wrong byte, lost buffer, hang or leak\n", options.seed,
                kills(), seconds_now() - began_);
  }

 private:
  static Fate draw_fate() {
    const uint64_t choice = dice.below(100), step = 1 + dice.below(2 * options.steps);
    const size_t known = std::count_if(board->points, std::end(board->points), [](Point& one) { return !!one.hash; });
    if (choice < 50 && known) {
      Point *one = &board->points[dice.below(known)], *other = &board->points[dice.below(known)];
      Point* point = one->kills <= other->kills ? one : other;
      const uint64_t passes_in_a_life = point->passes / (board->deaths + 1);
      return {End::at_a_point, step, point, int(dice.below(passes_in_a_life + 1))};
    }
    if (choice >= 94) return {choice % 2 ? End::exits : End::execs, step};
    return {choice < 70 ? End::in_a_kernel : End::at_random, step};
  }

  void start(int place, const Fate& fate, void (*body)(Who, const Fate&)) {
    const Who who{place, ++board->last_id};
    for (auto& id : board->places[place].holding) id = 0;
    board->places[place].steps = 0;
    board->places[place].doing = "starting";
    board->places[place].life = who.life;
    const uint64_t seed = dice.next();
    const Peer child = Peer::fork_running([&](Peer parent) {
      close(parent.socket);
      dice.seed(seed);
      body(who, fate);
    });
    close(child.socket);
    children_[place] = {child.pid, fate, 0, 0, seconds_now()};
  }

  // Also one whose own end has failed to come.
  bool is_due(int place) const {
    const Fate& fate = children_[place].fate;
    return board->places[place].steps >= (fate.end == End::at_random ? fate.step : 4 * options.steps);
  }

  void slay(int place) {
    if (!children_[place].pid) return;
    board->kills_at_random += board->places[place].life != 0;
    board->announce_death(place);
    send_signal(place, SIGKILL);
  }

  void send_signal(int place, int signal) const {
    if (children_[place].pid) kill(children_[place].pid, signal);
  }

  long living() const {
    return std::count_if(children_, std::end(children_), [](const Child& child) { return child.pid; });
  }

  // Sleeps a moment, and then sees to those that have ended, stopped or hung.
  void watch() {
    usleep(500 + dice.below(1000));
    const double now = seconds_now();
    for (uint64_t place = 0; place < options.workers; ++place) {
      Child& child = children_[place];
      int status;
      if (!child.pid) continue;
      if (waitpid(child.pid, &status, WNOHANG | WUNTRACED) == child.pid) {
        note(place, status);
      } else if (child.stopped_until && now > child.stopped_until) {
        child.stopped_until = 0;
        send_signal(place, SIGCONT);
      } else if (board->places[place].steps != child.steps_seen) {
        child.steps_seen = board->places[place].steps;
        child.seen_at = now;
      } else if (now - child.seen_at > options.patience) {
        fail("hang: process %d has been %s for %lu s", child.pid, board->places[place].doing.load(), options.patience);
      }
    }
  }

  void note(int place, int status) {
    Child& child = children_[place];
    if (WIFSTOPPED(status)) {
      ++board->stops;
      child.stopped_until = seconds_now() + dice.below(dice.one_in(20) ? 150 : 8) / 1e3;
      return;
    }
    const bool foreseen = board->places[place].life == 0 && WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL;
    if (status != 0 && !foreseen) {
      fail("process %d ended with status %#x while %s", child.pid, status, board->places[place].doing.load());
    }
    child.pid = 0;
  }

  Child children_[kMostWorkers];
  const double began_ = seconds_now();
};

bool read_options(char** arguments) {
  const std::map<std::string, uint64_t*> numbers{{"--seed", &options.seed},   {"--kills", &options.kills},
                                                 {"--steps", &options.steps}, {"--workers", &options.workers},
                                                 {"--patience", &options.patience}};
  while (const char* given = *++arguments) {
    const std::string name = given;
    if (name == "--alone") options.alone = true;
    else if (!*++arguments) return false;
    else if (name == "--sabotage") options.sabotage = *arguments;
    else if (!numbers.count(name) || std::sscanf(*arguments, "%lu", numbers.at(name)) != 1) return false;
  }
  return options.workers >= 2 && options.workers <= kMostWorkers && options.steps > 0 && options.kills > 0;
}

size_t machine_shared_kib() {
  std::ifstream figures("/proc/meminfo");
  size_t kib = 0;
  for (std::string word; figures >> word && word != "Shmem:";) {}
  figures >> kib;
  return kib;
}

size_t files_in_folder() { return getenv("HIPSHARE_DIR") ? entries_in(getenv("HIPSHARE_DIR")) : 0; }

}  // namespace

int main(int, char** arguments) {
  if (!read_options(arguments)) {
    std::fprintf(stderr, "usage: chaos [--seed N] [--kills N] [--workers 2..32] [--steps N] [--patience SECONDS]\n"
                         "             [--alone] [--sabotage RULE]\n");
    return 2;
  }
  if (!fail_points::installer() && !options.sabotage.empty()) SKIP("this library has no fail points");
  std::setvbuf(stdout, nullptr, _IOLBF, 0);
  dice.seed(options.seed);
  void* shared = mmap(nullptr, sizeof(Board), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  CHECK(shared != MAP_FAILED);
  board = new (shared) Board{};
  for (uint64_t place = 0; place < options.workers; ++place) {
    CHECK(socketpair(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0, board->places[place].inbox) == 0);
    // A short queue keeps offers fresh.
    const int room = 16 * KiB;
    CHECK(setsockopt(board->places[place].inbox[1], SOL_SOCKET, SO_SNDBUF, &room, sizeof room) == 0);
  }

  const size_t shared_before = machine_shared_kib(), files_before = files_in_folder();
  afterlife::check();
  Supervisor supervisor;
  supervisor.run();
  if (files_in_folder() > files_before) fail("leak: sockets are left in HIPSHARE_DIR");
  // The kernel's count is approximate, and a block is at least 2 MiB.
  const auto is_back = [&] { return machine_shared_kib() < shared_before + 2048; };
  if (options.alone && !eventually(is_back)) fail("leak: the machine has more shared memory than before");
  std::printf("machine's shared memory: %zu KiB before, %zu after\n", shared_before, machine_shared_kib());
  supervisor.report();
}
