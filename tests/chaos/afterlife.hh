// A killed process's kernel can write on for some milliseconds after the process has lost its locks. Random
// kills hardly ever meet a reuse so soon, so this aims at that moment.
//
// Whether there is such a moment depends on the order in which the system takes a process apart. So on a GPU
// some writers make one: they lose their locks first, and are killed a little later.
#pragma once
#include "lives.hh"

namespace afterlife {

constexpr int kRounds = kOnGpu ? 4 : 2;
constexpr size_t kBytes = 4 * KiB;
// Several times as long as a dead process's kernel has been seen to run.
constexpr double kSecondsToWatch = 0.05;
// How long a writer may outlive its locks. The back ends of GPUs allow for 0.25 or more.
constexpr double kSecondsToLinger = 0.15;

// The other rules are for the workers to miss.
inline bool is_sabotaged(const char* name, size_t length, bool is_sabotage) {
  return is_sabotage && std::string_view(name, length) == "skip-afterlife" && options.sabotage == "skip-afterlife";
}

inline Report* new_report() {
  Report* report;
  OK(hipHostMalloc(reinterpret_cast<void**>(&report), sizeof(Report)));
  return new (report) Report{};
}

// Lets go of the ledgers, and so of the locks on them, as a death does.
inline void lose_locks() {
  const int null = open("/dev/null", O_RDONLY);
  for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd")) {
    std::error_code closed;
    if (std::filesystem::read_symlink(entry, closed).string().find("/memfd:hipshare-ledger") != 0) continue;
    CHECK(dup2(null, std::stoi(entry.path().filename())) >= 0);
  }
  std::ifstream maps("/proc/self/maps");
  size_t start, end;
  for (std::string line; std::getline(maps, line);) {
    if (line.find("/memfd:hipshare-ledger") == line.npos) continue;
    CHECK(std::sscanf(line.c_str(), "%zx-%zx", &start, &end) == 2);
    const int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED;
    CHECK(mmap(reinterpret_cast<void*>(start), end - start, PROT_READ | PROT_WRITE, flags, -1, 0) != MAP_FAILED);
  }
}

inline void write_until_killed(Peer owner) {
  hipMemPool_t pool = receive_pool(owner);
  auto* words = static_cast<uint64_t*>(imported(pool, owner.get<Token>()));
  Report* report = new_report();
  write_words<<<1, kThreads, 0, new_stream()>>>(words, {1, kBytes}, INT32_MAX, report);
  while (!report->started) usleep(50);
  owner.nudge();
  owner.await();
  lose_locks();
  owner.await();
}

// Allocates until the pool gives out `words` again, and calls `meanwhile` after each attempt.
template <class Action> void take_back(hipMemPool_t pool, uint64_t* words, Action meanwhile) {
  const double deadline = seconds_now() + options.patience;
  for (void* got = nullptr; got != words; usleep(100)) {
    if (seconds_now() > deadline) fail("leak: a killed process's buffer has not come back");
    // A trim looks for dead holders at once.
    OK(hipMemPoolTrimTo(pool, SIZE_MAX));
    OK(hipMallocFromPoolAsync(&got, kBytes, pool, nullptr));
    if (got != words) OK(hipFreeAsync(got, nullptr));
    meanwhile();
  }
}

inline void kill_writers_and_reuse_their_buffers(Peer) {
  std::vector<Peer> writers;
  for (int round = 0; round < kRounds; ++round) writers.push_back(Peer::fork_running(write_until_killed));
  if (fail_points::installer()) fail_points::installer()(is_sabotaged);
  Report* report = new_report();
  const Contents fresh{2, kBytes};
  for (int round = 0; round < kRounds; ++round) {
    const Peer& writer = writers[round];
    const bool lingers = round >= 2;
    hipMemPool_t pool = send_pool(writer);
    // Its neighbours keep the block from going back to the device, and the buffer from merging with others.
    from_pool(pool, kBytes, 0);
    auto* words = reinterpret_cast<uint64_t*>(from_pool(pool, kBytes, 0));
    from_pool(pool, kBytes, 0);
    // Loading a kernel would take the moment.
    write_words<<<1, kThreads>>>(words, fresh, 1, nullptr);
    check_words<<<1, kThreads>>>(words, fresh, report);
    OK(hipStreamSynchronize(nullptr));
    writer.put(exported(words));
    writer.await();
    OK(hipFree(words));

    const double began = seconds_now();
    if (lingers) writer.nudge();
    else CHECK(kill(writer.pid, SIGKILL) == 0);
    bool is_gone = false;
    const auto end_writer = [&] {
      if (!std::exchange(is_gone, true)) writer.slay();
    };
    // However slow this process is, it never uses the buffer late with the writer still there.
    take_back(pool, words, [&] {
      if (lingers && seconds_now() > began + kSecondsToLinger) end_writer();
    });
    write_words<<<1, kThreads>>>(words, fresh, 1, nullptr);
    for (const double end = seconds_now() + kSecondsToWatch; seconds_now() < end;) {
      check_words<<<1, kThreads>>>(words, fresh, report);
      OK(hipStreamSynchronize(nullptr));
    }
    end_writer();
    if (report->wanted) fail("wrong byte: a dead process's kernel wrote to reused memory, in round %d", round);
  }
}

// It makes no HIP call in this process.
inline void check() { Peer::fork_running(kill_writers_and_reuse_their_buffers).join(); }

}  // namespace afterlife
