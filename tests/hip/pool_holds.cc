// A pool's allocation lives exactly as long as a living process holds it.
#include "support/harness.hh"
#include "support/sharing.hh"

constexpr size_t kBytes = 64 * MiB;

static bool drains(hipMemPool_t pool) {
  return eventually([&] { return reserved_after_trim(pool) == 0; });
}

// Overwrites whatever the pool believes to be free.
static void churn(hipMemPool_t pool) {
  int* taken[3];
  for (int*& at : taken) at = from_pool(pool, kBytes, 99);
  for (int* at : taken) OK(hipFree(at));
  reserved_after_trim(pool);
}

// The holder's side of `lend`.
static void* borrow(const Peer& owner, int imports = 1) {
  hipMemPool_t pool = receive_pool(owner);
  const auto token = owner.get<Token>();
  void* at = nullptr;
  for (int i = 0; i < imports; ++i) at = imported(pool, token);
  owner.nudge();
  return at;
}

// Shares an allocation that holds 7 from a new pool, and frees it once `holder` has it.
static hipMemPool_t lend(const Peer& holder, Token* token = nullptr) {
  hipMemPool_t pool = send_pool(holder);
  int* shared = from_pool(pool, kBytes, 7);
  if (token) *token = exported(shared);
  holder.put(exported(shared));
  holder.await();
  OK(hipFreeAsync(shared, nullptr));
  return pool;
}

CASE(a_holder_keeps_its_bytes_until_its_last_free) {
  const Peer holder = Peer::fork_running([](const Peer& owner) {
    void* at = borrow(owner, 3);
    for (int i = 0; i < 3; ++i) {
      owner.await();
      CHECK(first_word(at) == 7);
      OK(hipFree(at));
      owner.nudge();
    }
    await_dismissal(owner);
  });
  hipMemPool_t pool = lend(holder);
  for (int i = 0; i < 3; ++i) {
    churn(pool);
    holder.nudge();
    holder.await();
  }
  CHECK(drains(pool));
  dismiss(holder);
}

CASE(an_export_that_nobody_imports_holds_nothing) {
  const Peer holder = Peer::fork_running([](const Peer& owner) {
    borrow(owner, 0);
    await_dismissal(owner);
  });
  CHECK(drains(lend(holder)));
  dismiss(holder);
}

CASE(a_holder_that_departs_gives_its_memory_back) {
  const auto holder = [](const Peer& owner) {
    borrow(owner, 3);
    await_dismissal(owner);
  };
  for_each_departure(holder, [](const Peer& child, Departure departure) {
    hipMemPool_t pool = lend(child);
    CHECK(reserved_after_trim(pool) >= kBytes);
    dismiss(child, departure);
    CHECK(drains(pool));
  });
}

CASE(a_stopped_holder_still_holds) {
  const Peer holder = Peer::fork_running([](const Peer& owner) {
    void* at = borrow(owner);
    owner.await();
    CHECK(first_word(at) == 7);
  });
  hipMemPool_t pool = lend(holder);
  holder.stop();
  for (int i = 0; i < 10; ++i, linger()) churn(pool);
  holder.resume();
  holder.nudge();
  holder.join();
}

CASE(the_exit_of_a_holders_child_releases_nothing) {
  const Peer holder = Peer::fork_running([](const Peer& owner) {
    void* at = borrow(owner);
    Peer::fork_running([=](const Peer&) { REFUSED(hipFree(at)); }).join();
    CHECK(std::system("true") == 0);
    owner.nudge();
    owner.await();
    CHECK(first_word(at) == 7);
  });
  hipMemPool_t pool = lend(holder);
  holder.await();
  churn(pool);
  holder.nudge();
  holder.join();
}

CASE(a_holders_stream_ordered_free_holds_until_its_stream_gets_there) {
  const Peer holder = Peer::fork_running([](const Peer& owner) {
    hipStream_t stream = new_stream();
    int* copy = from_malloc(KiB, 0);
    void* at = borrow(owner);
    Gate gate;
    gate.block(stream);
    OK(hipMemcpyAsync(copy, at, sizeof(int), hipMemcpyDeviceToDevice, stream));
    OK(hipFreeAsync(at, stream));
    owner.nudge();
    owner.await();
    gate.open();
    CHECK(eventually([&] { return first_word(copy) == 7; }));
    await_dismissal(owner);
  });
  hipMemPool_t pool = lend(holder);
  holder.await();
  churn(pool);
  holder.nudge();
  CHECK(drains(pool));
  dismiss(holder);
}

CASE(a_holder_keeps_its_bytes_when_the_owner_destroys_the_pool_and_departs) {
  const auto owner = [](const Peer& holder) {
    OK(hipMemPoolDestroy(lend(holder)));
    churn(new_pool());
    await_dismissal(holder);
  };
  for_each_departure(owner, [](const Peer& child, Departure departure) {
    void* at = borrow(child);
    dismiss(child, departure);
    CHECK(first_word(at) == 7);
    OK(hipFree(at));
  });
}

CASE(a_destroyed_pool_leaves_no_block_in_its_descriptor) {
  for (const bool frees_first : {true, false}) {
    hipMemPool_t pool = new_pool();
    uint64_t keep = UINT64_MAX;
    OK(hipMemPoolSetAttribute(pool, hipMemPoolAttrReleaseThreshold, &keep));
    const int descriptor = descriptor_of(pool);
    int* shared = from_pool(pool, kBytes, 7);
    exported(shared);
    if (frees_first) OK(hipFree(shared));
    OK(hipMemPoolDestroy(pool));
    if (!frees_first) OK(hipFree(shared));
    // The ledger's descriptor is all that stays parked there.
    CHECK(eventually([&] {
      char byte, control[CMSG_SPACE(8 * sizeof(int))];
      iovec part{&byte, 1};
      msghdr message{nullptr, 0, &part, 1, control, sizeof control, 0};
      CHECK(recvmsg(descriptor, &message, MSG_PEEK) == 1);
      return CMSG_FIRSTHDR(&message)->cmsg_len == CMSG_LEN(sizeof(int));
    }));
  }
}

CASE(what_an_owner_had_exported_stays_importable_after_it_departs) {
  const auto owner = [](const Peer& importer) {
    // The pool grows after its export.
    hipMemPool_t pool = send_pool(importer);
    for (int i = 0; i < 3; ++i) importer.put(exported(from_pool(pool, kBytes << i, i)));
    await_dismissal(importer);
  };
  for_each_departure(owner, [](const Peer& child, Departure departure) {
    const int descriptor = child.get_descriptor();
    const Token tokens[] = {child.get<Token>(), child.get<Token>(), child.get<Token>()};
    dismiss(child, departure);
    hipMemPool_t pool = pool_from(descriptor);
    close(descriptor);
    for (int i = 0; i < 6; ++i) {
      void* at = imported(pool, tokens[i % 3]);
      CHECK(first_word(at) == i % 3);
      OK(hipFree(at));
    }
    OK(hipMemPoolDestroy(pool));
  });
}

CASE(a_newcomer_attaches_through_a_holder_after_the_owner_has_freed_and_died) {
  const Peer owner = Peer::fork_running([](const Peer& holder) {
    churn(lend(holder));
    await_dismissal(holder);
  });
  const Peer newcomer =
      Peer::fork_running([](const Peer& holder) { CHECK(first_word(borrow(holder)) == 7); });
  hipMemPool_t pool = receive_pool(owner);
  const auto token = owner.get<Token>();
  void* at = imported(pool, token);
  owner.nudge();
  dismiss(owner, Departure::is_killed);
  CHECK(same_bytes(exported(at), token));
  send_pool(newcomer, pool);
  newcomer.put(token);
  newcomer.join();
}

CASE(a_token_imports_while_anyone_holds_it_and_no_longer) {
  const auto hold = [](const Peer& owner) {
    void* at = borrow(owner);
    owner.await();
    CHECK(first_word(at) == 7);
    OK(hipFree(at));
  };
  const Peer first = Peer::fork_running(hold), second = Peer::fork_running(hold);
  Token token;
  hipMemPool_t pool = lend(first, &token);
  churn(pool);
  send_pool(second, pool);
  second.put(token);
  second.await();
  for (const Peer& holder : {first, second}) {
    holder.nudge();
    holder.join();
    churn(pool);
  }
  CHECK(drains(pool));
  void* at;
  REFUSED(hipMemPoolImportPointer(&at, pool, &token));
}

CASE(an_idle_importer_lets_go_of_a_block_that_its_owner_has_released) {
  simulate_devices(1);
  const Peer owner = Peer::fork_running([](const Peer& holder) {
    CHECK(drains(lend(holder)));
    await_dismissal(holder);
  });
  void* at = borrow(owner);
  const size_t while_held = mapped_shared_bytes();
  OK(hipFree(at));
  CHECK(eventually([&] { return mapped_shared_bytes() + kBytes <= while_held; }));
  dismiss(owner);
}

CASE(more_holders_than_a_pool_has_seats_come_and_are_killed) {
  simulate_devices(1);
  std::vector<Peer> holders;
  for (int i = 0; i < 300; ++i) {
    holders.push_back(Peer::fork_running([](const Peer& owner) {
      borrow(owner);
      owner.await();
    }));
  }
  hipMemPool_t pool = new_pool();
  int* shared = from_pool(pool, MiB, 7);
  // The first 256 hold it all at once.
  for (size_t i = 0; i < holders.size(); ++i) {
    if (i >= 256) holders[i - 256].slay();
    send_pool(holders[i], pool);
    holders[i].put(exported(shared));
    holders[i].await();
  }
  OK(hipFree(shared));
  for (size_t i = holders.size() - 256; i < holders.size(); ++i) holders[i].slay();
  CHECK(drains(pool));
}
