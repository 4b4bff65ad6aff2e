#include "support/harness.hh"
#include "support/in_kernel.hh"

// Each step returns the old value and leaves the next one.
#define EXPECT_ARITHMETIC(T, scope)                \
  {                                                \
    T* at = ZEROS(T);                              \
    *at = 5;                                       \
    EXPECT(atomicAdd##scope(at, T(7)) == 5);       \
    EXPECT(atomicSub##scope(at, T(2)) == 12);      \
    EXPECT(atomicMin##scope(at, T(11)) == 10);     \
    EXPECT(atomicMin##scope(at, T(3)) == 10);      \
    EXPECT(atomicMax##scope(at, T(2)) == 3);       \
    EXPECT(atomicMax##scope(at, T(9)) == 3);       \
    EXPECT(atomicExch##scope(at, T(4)) == 9);      \
    EXPECT(atomicCAS##scope(at, T(5), T(1)) == 4); \
    EXPECT(atomicCAS##scope(at, T(4), T(6)) == 4); \
    EXPECT(*at == 6);                              \
  }

#define EXPECT_BITWISE(T, scope)                         \
  {                                                      \
    T* at = ZEROS(T);                                    \
    const T top = T(1) << (8 * sizeof(T) - 2);           \
    *at = top | 12;                                      \
    EXPECT(atomicAnd##scope(at, top | 6) == (top | 12)); \
    EXPECT(atomicOr##scope(at, T(3)) == (top | 4));      \
    EXPECT(atomicXor##scope(at, top | 9) == (top | 7));  \
    EXPECT(*at == 14);                                   \
  }

#define FOR_INTEGERS(CHECKS, scope) \
  CHECKS(int, scope)                \
  CHECKS(unsigned, scope)           \
  CHECKS(long, scope)               \
  CHECKS(ulong, scope)              \
  CHECKS(longlong, scope)           \
  CHECKS(ulonglong, scope)

using longlong = long long;
using ulonglong = unsigned long long;

CASE(atomics_return_the_old_value_for_every_type) IN_KERNEL(1, 1) {
  FOR_INTEGERS(EXPECT_ARITHMETIC, )
  FOR_INTEGERS(EXPECT_BITWISE, )
  EXPECT_ARITHMETIC(float, )
  EXPECT_ARITHMETIC(double, )
}

CASE(system_atomics_do_the_same) IN_KERNEL(1, 1) {
  FOR_INTEGERS(EXPECT_ARITHMETIC, _system)
  FOR_INTEGERS(EXPECT_BITWISE, _system)
  EXPECT_ARITHMETIC(float, _system)
  EXPECT_ARITHMETIC(double, _system)
}

CASE(atomic_min_and_max_respect_the_sign) IN_KERNEL(1, 1) {
  long* wide = ZEROS(long);
  unsigned long* natural = ZEROS(unsigned long) + 1;
  float* real = ZEROS(float) + 4;
  atomicMin(wide, -3L);
  atomicMax(natural, ~0UL);
  atomicMin(real, -1.0f);
  unsafeAtomicMin(real, -2.0f);
  safeAtomicMax(real, -2.5f);
  EXPECT(*wide == -3 && *natural == ~0UL && *real == -2.0f);
}

CASE(atomic_inc_and_dec_wrap_at_their_limit) IN_KERNEL(1, 1) {
  unsigned* at = ZEROS(unsigned);
  for (unsigned step = 0; step < 7; ++step) EXPECT(atomicInc(at, 2) == step % 3);
  EXPECT(atomicDec(at, 5) == 1 && atomicDec(at, 5) == 0 && atomicDec(at, 3) == 5 && *at == 3);
}

CASE(atomics_that_name_an_order_and_a_scope_hand_data_over) IN_KERNEL(1, 64) {
  long* data = ZEROS(long);
  int* ready = ZEROS(int) + 2;
  if (threadIdx.x == 63) {
    *data = 40;
    __hip_atomic_store(ready, 1, __ATOMIC_RELEASE, __HIP_MEMORY_SCOPE_AGENT);
  } else if (threadIdx.x == 0) {
    while (!__hip_atomic_load(ready, __ATOMIC_ACQUIRE, __HIP_MEMORY_SCOPE_AGENT)) {
    }
    EXPECT(__hip_atomic_fetch_add(data, 2, __ATOMIC_RELAXED, __HIP_MEMORY_SCOPE_SYSTEM) == 40);
    long expected = 0;
    const auto replace = [&] {
      return __hip_atomic_compare_exchange_strong(data, &expected, 7, __ATOMIC_ACQ_REL, __ATOMIC_RELAXED,
                                                  __HIP_MEMORY_SCOPE_WORKGROUP);
    };
    EXPECT(!replace() && expected == 42 && replace() && *data == 7);
  }
}

CASE(no_atomic_update_is_lost_among_many_blocks) IN_KERNEL(256, 256) {
  struct Totals {
    unsigned arrived;
    float sum;
    double difference, largest;
    long wide;
  }* totals = ZEROS(Totals);
  const unsigned index = blockIdx.x * blockDim.x + threadIdx.x, count = 256 * 256;
  unsafeAtomicAdd(&totals->sum, 1.0f);
  atomicSub(&totals->difference, 0.5);
  atomicMax(&totals->largest, double(index));
  atomicAdd(&totals->wide, 1L << 32);
  __threadfence();
  if (atomicInc(&totals->arrived, count) != count - 1) return;
  __threadfence();
  const volatile Totals& last = *totals;
  EXPECT(last.sum == count && last.difference == -0.5 * count);
  EXPECT(last.largest == count - 1 && last.wide == long(count) << 32);
}

// On AMD's GPUs a lane that spins holds up the rest of its warp.
#ifndef __HIPSHARE_AMD__
CASE(a_thread_can_spin_until_a_later_one_of_its_block_acts) IN_KERNEL(1, 64) {
  int* turn = ZEROS(int);
  const int mine = 63 - int(threadIdx.x);
  if (mine % 2) {
    while (atomicAdd(turn, 0) != mine) {
    }
    EXPECT(atomicExch(turn, mine + 1) == mine);
  } else {
    while (atomicCAS(turn, mine, mine + 1) != mine) {
    }
  }
}
#endif
