// Exporting and importing pool pointers.
//
// Each round shares a new pool, so `first` pays for whatever must be mapped. `grown` is a batch for which
// the pool may have to grow, and `warm` is a batch of new allocations in memory that was shared before.
#pragma once
#include "support.hh"

// Exporters and importers both count the buffers, and each buffer holds its own number.
static int serial;

// Exports a batch of new buffers to every peer, and frees it when they have finished with it.
inline void export_batch(Timings& timings, const std::vector<Peer>& peers, hipMemPool_t pool, size_t bytes, int count) {
  std::vector<void*> buffers(count);
  std::vector<hipMemPoolPtrExportData> data(count);
  for (void*& at : buffers) stamp<<<1, 1, 0, stream>>>(static_cast<int*>(at = allocate(pool, bytes)), ++serial);
  OK(hipStreamSynchronize(stream));
  timings.time(count, [&](int i) { OK(hipMemPoolExportPointer(&data[i], buffers[i])); });
  for (const auto& each : data) {
    for (const Peer& peer : peers) peer.put(each);
  }
  for (const Peer& peer : peers) peer.await();
  for (void* at : buffers) OK(hipFreeAsync(at, stream));
}

// Imports a batch, and checks every `stride`th buffer of it.
inline void import_batch(Timings& timings, const Peer& exporter, hipMemPool_t pool, int count, int stride = 1) {
  std::vector<hipMemPoolPtrExportData> data(count);
  std::vector<void*> buffers(count);
  for (auto& each : data) each = exporter.get<hipMemPoolPtrExportData>();
  timings.time(count, [&](int i) { OK(hipMemPoolImportPointer(&buffers[i], pool, &data[i])); });
  for (int i = 0; i < count; i += stride) expect_word(buffers[i], serial + i + 1);
  serial += count;
  for (void* at : buffers) OK(hipFreeAsync(at, stream));
  OK(hipStreamSynchronize(stream));
  exporter.nudge();
}

// Runs `batch(row, pool, bytes, count)` three times in each of many pools from `open()`.
template <class Open, class Batch> void in_new_pools(const std::string& stem, Open open, Batch batch) {
  for (const auto& size : kSizes) {
    Row first(stem + "first_" + size.name), grown(stem + "grown_" + size.name), warm(stem + "warm_" + size.name);
    for (int round = 0; round < kRounds; ++round) {
      hipMemPool_t pool = open();
      batch(first, pool, size.bytes, 1);
      batch(grown, pool, size.bytes, kBatch);
      batch(warm, pool, size.bytes, kBatch);
      OK(hipStreamSynchronize(stream));
      OK(hipMemPoolDestroy(pool));
    }
  }
}

inline void export_pointers(const Peer& importer) {
  const auto open = [&] {
    hipMemPool_t pool = new_pool();
    send_pool(importer, pool);
    return pool;
  };
  in_new_pools("pool_export_pointer_", open, [&](Row& row, hipMemPool_t pool, size_t bytes, int count) {
    export_batch(row, {importer}, pool, bytes, count);
  });
}

inline void import_pointers(const Peer& exporter) {
  in_new_pools("pool_import_pointer_", [&] { return receive_pool(exporter); },
               [&](Row& row, hipMemPool_t pool, size_t, int count) { import_batch(row, exporter, pool, count); });
}

// Every importer imports the same 16 KiB buffers at the same time. A first batch, not timed, maps the memory.
inline void export_to_crowd(const std::vector<Peer>& importers) {
  hipMemPool_t pool = new_pool();
  for (const Peer& importer : importers) importer.put(serial), send_pool(importer, pool);
  Timings unreported;
  for (int round = 0; round <= kRounds; ++round) export_batch(unreported, importers, pool, 16 * KiB, kBatch);
  std::vector<Figures> figures;
  for (const Peer& importer : importers) figures.push_back(importer.get<Figures>());
  report_worst("pool_import_pointer_" + std::to_string(importers.size()) + "_importers", figures);
}

inline void import_in_crowd(const Peer& exporter) {
  serial = exporter.get<int>();
  OK(hipStreamCreate(&stream));
  hipMemPool_t pool = receive_pool(exporter);
  Timings mapping, timings;
  for (int round = 0; round <= kRounds; ++round) import_batch(round ? timings : mapping, exporter, pool, kBatch, 16);
  exporter.put(timings.figures());
}
