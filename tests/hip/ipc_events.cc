// Events that order work between processes.
#include "support/harness.hh"
#include "support/sharing.hh"

#include <thread>

using Handle = hipIpcEventHandle_t;
constexpr unsigned kShareable = hipEventInterprocess | hipEventDisableTiming;

static hipEvent_t send_new_event(const Peer& to) {
  hipEvent_t event = new_event(kShareable);
  to.put(handle_of(event));
  return event;
}

// Records behind a gate once the waiter is ready, and says so.
static void record_behind(Gate& gate, hipEvent_t event, const Peer& waiter) {
  hipStream_t stream = new_stream();
  waiter.await();
  gate.block(stream);
  OK(hipEventRecord(event, stream));
  waiter.nudge();
}

static hipEvent_t await_pending_record(hipEvent_t event, const Peer& recorder) {
  recorder.nudge();
  recorder.await();
  FAILS(hipErrorNotReady, hipEventQuery(event));
  return event;
}

static void record_when_told(hipEvent_t event, const Peer& waiter) {
  Gate gate;
  record_behind(gate, event, waiter);
  waiter.await();
  gate.open();
  OK(hipDeviceSynchronize());
}

static void record_for_ever(const Peer& waiter) {
  Gate never;
  record_behind(never, send_new_event(waiter), waiter);
  // An exit may wait for the stream, so it is made abrupt.
  std::atexit([] { _exit(0); });
  await_dismissal(waiter);
}

// Checks that a stream's wait lasts until `recorder`, in `record_when_told`, lets its record land.
static void check_wait_orders(hipEvent_t event, const Peer& recorder) {
  hipStream_t stream = new_stream();
  int* word = from_malloc(KiB, 0);
  OK(hipStreamWaitEvent(stream, await_pending_record(event, recorder), 0));
  stamp<<<1, 1, 0, stream>>>(word, 7);
  recorder.stop();
  for (int i = 0; i < 10; ++i, linger()) FAILS(hipErrorNotReady, hipStreamQuery(stream));
  CHECK(first_word(word) == 0);
  recorder.resume();
  recorder.nudge();
  OK(hipEventSynchronize(event));
  OK(hipStreamSynchronize(stream));
  CHECK(first_word(word) == 7);
  recorder.join();
  OK(hipEventQuery(event));
}

CASE(calls_check_their_arguments) {
  hipEvent_t event = new_event(kShareable), other;
  Handle handle = handle_of(event);
  CHECK(same_bytes(handle, handle_of(event)) && !same_bytes(handle, handle_of(new_event(kShareable))));
  FAILS(kInvalid, hipEventCreateWithFlags(&other, hipEventInterprocess));
  FAILS(kInvalid, hipIpcGetEventHandle(nullptr, event));
  FAILS(kInvalid, hipIpcOpenEventHandle(nullptr, handle));
  FAILS(hipErrorInvalidContext, hipIpcOpenEventHandle(&other, handle));
  FAILS(hipErrorInvalidConfiguration, hipIpcGetEventHandle(&handle, new_event(hipEventDisableTiming)));
  OK(hipEventDestroy(event));
  for (auto bad : {hipEvent_t{}, event, wild<hipEvent_t>(), hipEvent_t(new_stream())})
    REFUSED(hipIpcGetEventHandle(&handle, bad));
}

CASE(damaged_and_wrong_kind_handles_are_refused) {
  const Peer creator = Peer::fork_running([](const Peer& opener) {
    for (int i = 0; i < 4; ++i) new_event(kShareable);
    send_new_event(opener);
    opener.put(ipc_handle(from_malloc(KiB, 0)));
    await_dismissal(opener);
  });
  const Handle good = creator.get<Handle>(), of_memory = creator.get<Handle>();
  const auto refuse = [](Handle bad) {
    hipEvent_t event;
    FAILS(kInvalid, hipIpcOpenEventHandle(&event, bad));
  };
  for_each_damaged(good, refuse);
  for (Handle bad : {filled_with<Handle>(0), filled_with<Handle>(255), of_memory}) refuse(bad);
  // An event that was never recorded is complete.
  OK(hipEventSynchronize(event_from(good)));
}

CASE(the_handle_of_a_destroyed_event_is_refused) {
  const Peer creator = Peer::fork_running([](const Peer& opener) {
    OK(hipEventDestroy(send_new_event(opener)));
    opener.nudge();
    await_dismissal(opener);
  });
  const auto destroyed = creator.get<Handle>();
  creator.await();
  hipEvent_t event;
  FAILS(kInvalid, hipIpcOpenEventHandle(&event, destroyed));
}

CASE(the_handle_of_a_creator_that_departed_is_refused) {
  const auto creator = [](const Peer& opener) {
    send_new_event(opener);
    await_dismissal(opener);
  };
  for_each_departure(creator, [](const Peer& child, Departure departure) {
    const auto orphaned = child.get<Handle>();
    dismiss(child, departure);
    hipEvent_t event;
    FAILS(kInvalid, hipIpcOpenEventHandle(&event, orphaned));
  });
}

CASE(the_opener_waits_for_the_creators_record_even_while_it_is_stopped) {
  const Peer recorder =
      Peer::fork_running([](const Peer& waiter) { record_when_told(send_new_event(waiter), waiter); });
  check_wait_orders(receive_event(recorder), recorder);
}

CASE(the_creator_waits_for_the_openers_record) {
  const Peer recorder =
      Peer::fork_running([](const Peer& waiter) { record_when_told(receive_event(waiter), waiter); });
  check_wait_orders(send_new_event(recorder), recorder);
}

CASE(a_pending_record_lands_after_its_event_is_destroyed) {
  const Peer recorder = Peer::fork_running([](const Peer& waiter) {
    Gate gate;
    hipEvent_t event = send_new_event(waiter);
    record_behind(gate, event, waiter);
    OK(hipEventDestroy(event));
    waiter.await();
    gate.open();
    OK(hipDeviceSynchronize());
  });
  check_wait_orders(receive_event(recorder), recorder);
}

CASE(every_round_is_ordered_also_after_reopening) {
  constexpr int kRounds = 1000;
  const Peer producer = Peer::fork_running([](const Peer& consumer) {
    hipEvent_t event = send_new_event(consumer);
    hipStream_t stream = new_stream();
    int* word = from_malloc(KiB, -1);
    consumer.put(ipc_handle(word));
    for (int round = 0; round < kRounds; ++round) {
      if (round % 50 == 0) OK(hipLaunchHostFunc(stream, [](void*) { usleep(3000); }, nullptr));
      stamp<<<1, 1, 0, stream>>>(word, round);
      OK(hipEventRecord(event, stream));
      consumer.nudge();
      consumer.await();
    }
  });
  const auto handle = producer.get<Handle>();
  void* word = opened(producer.get<hipIpcMemHandle_t>());
  hipStream_t stream = new_stream();
  hipEvent_t event = event_from(handle);
  for (int round = 0, seen = -1; round < kRounds; ++round) {
    if (round % 111 == 0) {
      OK(hipEventDestroy(event));
      event = event_from(handle);
    }
    producer.await();
    OK(hipStreamWaitEvent(stream, event, 0));
    OK(hipMemcpyAsync(&seen, word, sizeof seen, hipMemcpyDeviceToHost, stream));
    OK(hipStreamSynchronize(stream));
    CHECK(seen == round);
    producer.nudge();
  }
  producer.join();
}

CASE(an_event_follows_its_latest_record_when_an_older_one_lands_late) {
  const Peer recorder = Peer::fork_running([](const Peer& waiter) {
    hipStream_t quick = new_stream();
    hipEvent_t event = send_new_event(waiter);
    Gate gate;
    record_behind(gate, event, waiter);
    waiter.await();
    OK(hipEventRecord(event, quick));
    waiter.await();
    gate.open();
    OK(hipDeviceSynchronize());
  });
  hipEvent_t event = await_pending_record(receive_event(recorder), recorder);
  recorder.nudge();
  CHECK(eventually([&] { return hipEventQuery(event) == hipSuccess; }));
  recorder.nudge();
  recorder.join();
  OK(hipEventQuery(event));
}

CASE(a_recorder_that_departs_ends_host_waits_with_an_error) {
  for_each_departure(record_for_ever, [](const Peer& recorder, Departure departure) {
    hipEvent_t event = await_pending_record(receive_event(recorder), recorder);
    std::thread waiter([=] { FAILS(hipErrorLaunchFailure, hipEventSynchronize(event)); });
    linger();
    dismiss(recorder, departure);
    waiter.join();
    FAILS(hipErrorLaunchFailure, hipEventQuery(event));
    // A new record makes the event usable again.
    OK(hipEventRecord(event, nullptr));
    OK(hipEventSynchronize(event));
  });
}

CASE(a_recorders_death_releases_a_stream_which_reports_it_once) {
  const Peer recorder = Peer::fork_running(record_for_ever);
  hipStream_t waiting = new_stream(), other = new_stream();
  int* word = from_malloc(KiB, 0);
  OK(hipStreamWaitEvent(waiting, await_pending_record(receive_event(recorder), recorder), 0));
  stamp<<<1, 1, 0, waiting>>>(word, 7);
  recorder.slay();
  CHECK(eventually([&] { return first_word(word) == 7; }));
  OK(hipStreamSynchronize(other));
  FAILS(hipErrorLaunchFailure, hipStreamSynchronize(waiting));
  OK(hipStreamSynchronize(waiting));
  OK(hipDeviceSynchronize());
}

CASE(a_record_that_landed_survives_its_recorders_death) {
  const Peer recorder = Peer::fork_running([](const Peer& waiter) {
    OK(hipEventRecord(send_new_event(waiter), nullptr));
    OK(hipDeviceSynchronize());
    await_dismissal(waiter);
  });
  hipEvent_t event = receive_event(recorder);
  dismiss(recorder, Departure::is_killed);
  OK(hipStreamWaitEvent(nullptr, event, 0));
  OK(hipStreamSynchronize(nullptr));
  OK(hipEventSynchronize(event));
}

CASE(a_new_event_for_each_frame_leaves_descriptors_flat) {
  limit_descriptors(256);
  constexpr int kFrames = 2000;
  const Peer consumer = Peer::fork_running([](const Peer& producer) {
    for (int frame = 0; frame < kFrames; ++frame) {
      hipEvent_t event = receive_event(producer);
      OK(hipStreamWaitEvent(nullptr, event, 0));
      OK(hipEventDestroy(event));
      producer.nudge();
    }
    OK(hipDeviceSynchronize());
  });
  for (int frame = 0; frame < kFrames; ++frame) {
    hipEvent_t event = new_event(kShareable);
    OK(hipEventRecord(event, nullptr));
    consumer.put(handle_of(event));
    consumer.await();
    OK(hipEventDestroy(event));
  }
  OK(hipDeviceSynchronize());
  consumer.join();
}
