// A process that makes, shares, takes, checks and frees buffers at random.
#pragma once
#include "offer.hh"

#include <map>
#include <utility>

class Worker {
 public:
  explicit Worker(Who me) : me_(me), place_(board->places[me.place]) {
    for (hipStream_t& stream : streams_) stream = new_stream();
    OK(hipHostMalloc(reinterpret_cast<void**>(&reports_), 2 * sizeof(Report)));
    std::memset(static_cast<void*>(reports_), 0, 2 * sizeof(Report));
  }

  void step() {
    await_offer(me_.place, 300);
    take_offer();
    const int entry = dice.below(kMostBuffers);
    const uint64_t choice = dice.below(100);
    const Way way = choice < 60 ? Way::pool : choice < 92 ? Way::handle : Way::virtual_memory;
    if (choice < 2) destroy_pools();
    else if (choice < 8) trim();
    else if (!buffers_[entry].at) make(entry, way);
    else if (choice < 35) pass_on(entry);
    else if (choice < 45) queue_check(buffers_[entry]);
    else release(entry);
    judge(reports_[0]);
    ++place_.steps;
  }

  // Uses each way once, so that whatever the runtime keeps for good exists.
  void warm_up() {
    for (Way way : {Way::pool, Way::handle, Way::virtual_memory}) make(int(way), way);
    hipEvent_t event = new_event(kShared);
    hipIpcEventHandle_t handle;
    OK(hipIpcGetEventHandle(&handle, event));
    OK(hipLaunchHostFunc(streams_[0], [](void*) { usleep(10'000); }, nullptr));
    OK(hipEventRecord(event, streams_[0]));
    OK(hipStreamWaitEvent(streams_[1], event, 0));
    OK(hipStreamSynchronize(streams_[1]));
    OK(hipEventDestroy(event));
    release_all();
  }

  void release_all() {
    for (int entry = 0; entry < kMostBuffers; ++entry) release(entry);
    destroy_pools();
    OK(hipDeviceSynchronize());
    judge(reports_[0]);
  }

  // Returns while a kernel writes, with no end in sight, to another process's buffer. False if it has none.
  // Others are left waiting for events behind that kernel.
  bool start_scribbling() {
    release(0);
    for (Buffer& buffer : buffers_) {
      if (!buffer.at || buffer.offer.owner.life == me_.life || buffer.offer.way == Way::virtual_memory) continue;
      doing("starting a long kernel");
      write_words<<<1, kThreads, 0, buffer.stream>>>(buffer.words(), buffer.offer.contents, INT32_MAX, reports_);
      if (buffer.event) OK(hipEventRecord(buffer.event, buffer.stream));
      if (dice.one_in(2)) make(0, Way::pool, buffer.stream);
      while (!reports_->started) usleep(50);
      return true;
    }
    return false;
  }

 private:
  static constexpr unsigned kShared = hipEventInterprocess | hipEventDisableTiming;

  struct Buffer {
    void* at = nullptr;
    Offer offer{};
    bool is_opened = false;
    int pool_descriptor = -1;
    hipStream_t stream = nullptr;
    hipEvent_t event = nullptr;
    uint64_t deaths_before = 0;

    uint64_t* words() const { return static_cast<uint64_t*>(at); }
  };

  void doing(const char* what) { place_.doing = what; }

  void make(int entry, Way way, hipStream_t busy_stream = nullptr) {
    doing("making a buffer");
    Buffer& buffer = buffers_[entry];
    buffer.stream = busy_stream ? busy_stream : streams_[dice.below(2)];
    buffer.deaths_before = board->deaths;
    const size_t small = 8 + 8 * dice.below(dice.one_in(2) ? 32 : 1024);
    const size_t bytes = way == Way::virtual_memory ? kGranule : dice.one_in(40) ? MiB + small : small;
    Offer& offer = buffer.offer;
    offer.contents = {++board->last_id, bytes};
    offer.way = way;
    offer.owner = me_;
    if (way == Way::pool) {
      if (!own_pool_) create_pool();
      OK(hipMallocFromPoolAsync(&buffer.at, bytes, own_pool_, buffer.stream));
      offer.pool_id = own_pool_id_;
      buffer.pool_descriptor = descriptor_of(own_pool_);
    } else if (way == Way::handle) {
      OK(hipMalloc(&buffer.at, bytes));
    } else {
      map(buffer, new_memory(bytes));
    }
    queue_write(buffer);
    offer.has_event = busy_stream || dice.one_in(3);
    if (offer.has_event) {
      buffer.event = new_event(kShared);
      OK(hipEventRecord(buffer.event, buffer.stream));
      OK(hipIpcGetEventHandle(&offer.event, buffer.event));
    } else {
      OK(hipStreamSynchronize(buffer.stream));
    }
    offer.token = token_of(buffer);
    place_.holding[entry] = ++board->last_id;
    ++board->made;
    send(entry);
    offer.has_event = false;
    // Races the import.
    if (!busy_stream && dice.one_in(6)) release(entry);
  }

  void create_pool() {
    own_pool_ = new_pool();
    own_pool_id_ = ++board->last_id;
    uint64_t nothing = 0;
    if (dice.one_in(2)) OK(hipMemPoolSetAttribute(own_pool_, hipMemPoolAttrReleaseThreshold, &nothing));
  }

  static void map(Buffer& buffer, Memory memory) {
    buffer.at = mapped(memory, buffer.offer.contents.bytes);
    OK(hipMemRelease(memory));
  }

  static Token token_of(const Buffer& buffer) {
    if (buffer.offer.way == Way::virtual_memory) return {};
    return buffer.offer.way == Way::pool ? exported(buffer.at) : disguised<Token>(ipc_handle(buffer.at));
  }

  void send(int entry) {
    const Buffer& buffer = buffers_[entry];
    Offer offer = buffer.offer;
    offer.sender = me_;
    offer.entry = entry;
    offer.hold = place_.holding[entry];
    const int to = (me_.place + 1 + dice.below(options.workers - 1)) % options.workers;
    if (offer.way != Way::virtual_memory) return Envelope(offer).post(to, buffer.pool_descriptor);
    Memory memory;
    OK(hipMemRetainAllocationHandle(&memory, buffer.at));
    const int descriptor = descriptor_of(memory);
    OK(hipMemRelease(memory));
    Envelope(offer).post(to, descriptor);
    close(descriptor);
  }

  void pass_on(int entry) {
    doing("passing a buffer on");
    const Buffer& buffer = buffers_[entry];
    OK(hipStreamSynchronize(buffer.stream));
    if (!same_bytes(token_of(buffer), buffer.offer.token)) fail("an allocation's token has changed");
    ++board->passed_on;
    send(entry);
  }

  void take_offer() {
    Buffer buffer;
    int descriptor;
    if (!Envelope(buffer.offer).collect(me_.place, descriptor)) return;
    const int entry = dice.below(kMostBuffers);
    release(entry);
    doing("importing");
    buffer.stream = streams_[dice.below(2)];
    const bool held = hold(buffer, descriptor);
    if (held && buffer.offer.way == Way::pool) buffer.pool_descriptor = descriptor;
    else close(descriptor);
    if (!held) return;
    const bool complete = !buffer.offer.has_event || await_contents(buffer);
    buffer.offer.has_event = false;
    buffers_[entry] = buffer;
    if (!complete) return let_go(entry);
    place_.holding[entry] = ++board->last_id;
    queue_check(buffer);
    if (dice.one_in(2)) queue_write(buffer);
    if (buffer.event) OK(hipEventRecord(buffer.event, buffer.stream));
    if (dice.one_in(4)) pass_on(entry);
  }

  bool hold(Buffer& buffer, int descriptor) {
    Offer& offer = buffer.offer;
    if (offer.way == Way::virtual_memory) {
      Memory memory;
      OK(hipMemImportFromShareableHandle(&memory, as_handle(descriptor), kDescriptor));
      map(buffer, memory);
      return ++board->virtual_imports;
    }
    if (offer.way == Way::handle) {
      buffer.is_opened = true;
      const hipError_t opened = hipIpcOpenMemHandle(&buffer.at, disguised<hipIpcMemHandle_t>(offer.token), 0);
      return was_granted(opened, hipErrorInvalidHandle, offer, true) && ++board->handle_imports;
    }
    const hipError_t imported = hipMemPoolImportPointer(&buffer.at, pool_of(offer, descriptor), &offer.token);
    return was_granted(imported, kInvalid, offer, false) && ++board->pool_imports;
  }

  hipMemPool_t pool_of(const Offer& offer, int descriptor) {
    if (own_pool_ && offer.pool_id == own_pool_id_) return own_pool_;
    if (pools_.size() > options.workers && !pools_.count(offer.pool_id)) {
      OK(hipMemPoolDestroy(pools_.begin()->second));
      pools_.erase(pools_.begin());
    }
    hipMemPool_t& pool = pools_[offer.pool_id];
    return pool ? pool : pool = pool_from(descriptor);
  }

  // An import may be refused only once its sender has let go, or an IPC handle's exporter has died.
  static bool was_granted(hipError_t got, hipError_t refusal, const Offer& offer, bool needs_owner) {
    if (got == hipSuccess) return true;
    FAILS(refusal, got);
    // That sabotage loses buffers too, but is there to show that wrong bytes are found.
    const bool excused = options.sabotage == "ignore-holders";
    if (!excused && offer.is_still_held() && (!needs_owner || board->is_alive(offer.owner))) {
      fail("lost buffer: a living process holds it, but its import says: %s", hipshareGetLastErrorMessage());
    }
    ++board->stale;
    return false;
  }

  // Waits for the owner's event in one of three ways. False if the contents may be incomplete.
  bool await_contents(Buffer& buffer) {
    doing("waiting for an owner's event");
    const Offer& offer = buffer.offer;
    if (!was_granted(hipIpcOpenEventHandle(&buffer.event, offer.event), kInvalid, offer, true)) {
      buffer.event = nullptr;
      return false;
    }
    hipError_t outcome;
    if (dice.one_in(2)) {
      OK(hipStreamWaitEvent(buffer.stream, buffer.event, 0));
      check_words<<<1, kThreads, 0, buffer.stream>>>(buffer.words(), offer.contents, &reports_[1]);
      outcome = hipStreamSynchronize(buffer.stream);
      if (outcome == hipSuccess) judge(reports_[1]);
      reports_[1].wanted = 0;
    } else {
      outcome = await_on_host(buffer.event);
    }
    return was_done(outcome, !board->is_alive(offer.owner));
  }

  static hipError_t await_on_host(hipEvent_t event) {
    if (dice.one_in(2)) return hipEventSynchronize(event);
    hipError_t outcome;
    while ((outcome = hipEventQuery(event)) == hipErrorNotReady) usleep(200);
    return outcome;
  }

  static bool was_done(hipError_t outcome, bool recorder_may_be_dead) {
    ++board->event_waits;
    if (outcome == hipSuccess) return true;
    FAILS(hipErrorLaunchFailure, outcome);
    if (!recorder_may_be_dead) fail("a wait failed although its recorder lives");
    ++board->dead_recorders;
    return false;
  }

  // Now and then the stream dawdles first, so that what is queued behind this is really pending.
  void queue_write(const Buffer& buffer) {
    if (dice.one_in(4)) OK(hipLaunchHostFunc(buffer.stream, [](void*) { usleep(dice.below(3000)); }, nullptr));
    write_words<<<1, kThreads, 0, buffer.stream>>>(buffer.words(), buffer.offer.contents, 1, nullptr);
  }

  void queue_check(const Buffer& buffer) {
    check_words<<<1, kThreads, 0, buffer.stream>>>(buffer.words(), buffer.offer.contents, reports_);
    ++board->verified;
  }

  static void judge(const Report& report) {
    if (report.wanted) fail("wrong byte: found %#lx in place of %#lx (buffer, word)", report.found, report.wanted);
  }

  void release(int entry) {
    Buffer& buffer = buffers_[entry];
    if (!buffer.at) return;
    if (buffer.event && buffer.offer.owner.life == me_.life && dice.one_in(2)) {
      doing("waiting for an importer's event");
      const hipError_t outcome = await_on_host(buffer.event);
      was_done(outcome, board->deaths != buffer.deaths_before);
    }
    queue_check(buffer);
    if (dice.one_in(3)) queue_write(buffer);
    let_go(entry);
  }

  void let_go(int entry) {
    doing("freeing");
    place_.holding[entry] = 0;
    const Buffer buffer = std::exchange(buffers_[entry], {});
    if (buffer.event) OK(hipEventDestroy(buffer.event));
    close(buffer.pool_descriptor);
    if (buffer.offer.way == Way::virtual_memory) {
      OK(hipMemUnmap(buffer.at, buffer.offer.contents.bytes));
      OK(hipMemAddressFree(buffer.at, buffer.offer.contents.bytes));
    } else if (buffer.is_opened) {
      OK(hipIpcCloseMemHandle(buffer.at));
    } else if (dice.one_in(3)) {
      OK(hipFree(buffer.at));
    } else {
      OK(hipFreeAsync(buffer.at, buffer.stream));
      ++board->stream_frees;
    }
  }

  // Also takes back what dead importers held, sooner than the runtime would by itself.
  void trim() {
    doing("trimming");
    if (own_pool_) OK(hipMemPoolTrimTo(own_pool_, 0));
  }

  // Their buffers live on.
  void destroy_pools() {
    doing("destroying pools");
    if (own_pool_) OK(hipMemPoolDestroy(std::exchange(own_pool_, nullptr)));
    for (auto [id, pool] : std::exchange(pools_, {})) OK(hipMemPoolDestroy(pool));
  }

  const Who me_;
  Place& place_;
  hipStream_t streams_[2];
  // The second is for checks whose event may fail.
  Report* reports_;
  Buffer buffers_[kMostBuffers];
  hipMemPool_t own_pool_ = nullptr;
  uint64_t own_pool_id_ = 0;
  std::map<uint64_t, hipMemPool_t> pools_;
};
