// Times memory sharing through the HIP API alone, so that it builds for hipshare and, with ../nvidia, for
// NVIDIA's runtime. It prints `row median p99` in nanoseconds, and checks the buffers that it shares.
#include "allocation.hh"
#include "footprint.hh"
#include "handoffs.hh"
#include "launches.hh"
#include "pointers.hh"

int main() {
  // Every process is forked before the first HIP call, and starts its runtime only when its turn comes.
  const Peer importer = Peer::fork_running([](const Peer& exporter) {
    exporter.await();
    OK(hipStreamCreate(&stream));
    import_pointers(exporter);
    take_handoffs(exporter);
  });
  std::vector<Peer> crowd;
  while (crowd.size() < 8) crowd.push_back(Peer::fork_running(import_in_crowd));

  OK(hipStreamCreate(&stream));
  measure_malloc_cache();
  measure_reserve_under_churn();
  time_pairs();
  time_churn();
  time_frees_across_streams();
  time_threads();
  time_launches();
  importer.nudge();
  export_pointers(importer);
  give_handoffs(importer);
  importer.join();
  export_to_crowd(crowd);
  for (const Peer& peer : crowd) peer.join();
}
