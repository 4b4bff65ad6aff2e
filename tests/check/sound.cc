// Correct programs that look like mistakes, and programs for the command's flags.
#include "mistakes.hh"

#include <hip/hip_cooperative_groups.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/time.h>

#include <thread>

__global__ void fill(int* values, int count, int value) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < count) values[i] = value;
}
__global__ void add(int* total) { atomicAdd(total, 1); }
__global__ void copy(int* to, const int* from) { to[threadIdx.x] = from[threadIdx.x]; }

// Each block reads, through its own shared memory, what the last block of the last grid has written.
__global__ void read_the_last(int* values) {
  __shared__ int own[32];
  const auto all = cooperative_groups::this_multi_grid();
  own[threadIdx.x] = values[all.thread_rank()] = all.thread_rank();
  all.sync();
  const int last = values[all.size() - 1];
  all.sync();
  values[own[threadIdx.x]] = last;
}

CASE(sound_blocks_and_grids_wait_for_each_other) {
  simulate_devices(2);
  int* values = pinned_ints(2 * 5 * 32);
  void* arguments[] = {&values};
  hipLaunchParams grids[2];
  for (int device : {0, 1}) {
    OK(hipSetDevice(device));
    grids[device] = {reinterpret_cast<void*>(read_the_last), 5, 32, arguments, 0, new_stream()};
  }
  // Only the first launches from a place are watched.
  for (int launch = 0; launch < 4; ++launch) {
    OK(hipLaunchCooperativeKernelMultiDevice(grids, 2, 0));
    OK(hipDeviceSynchronize());
    for (int i = 0; i < 2 * 5 * 32; ++i) CHECK(values[i] == 2 * 5 * 32 - 1);
  }
  OK(hipHostFree(values));
}

CASE(sound_streams_work_on_parts_of_one_page) {
  int *values = device_ints(400), *host = pinned_ints(400);
  for (int part = 0; part < 4; ++part) {
    const hipStream_t stream = new_stream();
    std::fill_n(host + 100 * part, 100, -1);
    OK(hipMemcpyAsync(values + 100 * part, host + 100 * part, 400, hipMemcpyHostToDevice, stream));
    fill<<<1, 128, 0, stream>>>(values + 100 * part, 100, part);
    OK(hipMemcpyAsync(host + 100 * part, values + 100 * part, 400, hipMemcpyDeviceToHost, stream));
  }
  OK(hipDeviceSynchronize());
  for (int i = 0; i < 400; ++i) CHECK(host[i] == i / 100);
  OK(hipFree(values));
  OK(hipHostFree(host));
}

CASE(sound_streams_share_an_input_a_counter_and_a_flag) {
  int *input = device_ints(64), *output = device_ints(128), *total = device_ints(1), *flag = device_ints(1);
  for (int part = 0; part < 2; ++part) {
    const hipStream_t stream = new_stream();
    copy<<<1, 64, 0, stream>>>(output + 64 * part, input);
    add<<<2, 64, 0, stream>>>(total);
    fill<<<1, 1, 0, stream>>>(flag, 1, 1);
  }
  OK(hipDeviceSynchronize());
  CHECK(first_word(total) == 256);
  for (int* buffer : {input, output, total, flag}) OK(hipFree(buffer));
}

CASE(sound_host_polls) {
  int *flag = pinned_ints(1), *value = device_ints(1);
  fill<<<1, 1>>>(flag, 1, 1);
  while (!*static_cast<volatile int*>(flag)) continue;
  OK(hipDeviceSynchronize());
  OK(hipMemcpyAsync(flag, value, sizeof(int), hipMemcpyDeviceToHost));
  while (*static_cast<volatile int*>(flag)) usleep(1000);
  fill<<<1, 1>>>(flag, 1, 2);
  while (hipStreamQuery(nullptr) == hipErrorNotReady) continue;
  CHECK(*flag == 2);
  OK(hipFree(value));
  OK(hipHostFree(flag));
}

// Passes a word through a pipe and a file and back, by each kind of system call.
void pass_through_the_system(int* word) {
  int ends[2];
  CHECK(socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0);
  CHECK(write(ends[0], word, 4) == 4 && read(ends[1], word, 4) == 4);
  FILE* file = std::tmpfile();
  CHECK(file && setvbuf(file, nullptr, _IONBF, 0) == 0 && std::fwrite(word, 4, 1, file) == 1);
  std::rewind(file);
  CHECK(std::fread(word, 4, 1, file) == 1 && std::fclose(file) == 0);
  CHECK(send(ends[0], word, 4, 0) == 4 && recv(ends[1], word, 4, 0) == 4);
  CHECK(close(ends[0]) == 0 && close(ends[1]) == 0);
}

CASE(sound_system_calls_use_the_rest_of_a_page) {
  int *device = device_ints(8), *pinned = pinned_ints(100), *managed;
  OK(hipMallocManaged(&managed, 400));
  OK(hipMemcpyAsync(pinned, device, 32, hipMemcpyDeviceToHost));
  pass_through_the_system(pinned + 50);
  fill<<<1, 8>>>(managed, 8, 1);
  pass_through_the_system(managed + 50);
  copy<<<1, 8>>>(device, pinned);
  std::thread(pass_through_the_system, pinned + 50).join();
  copy<<<1, 8>>>(device, managed);
  const Peer child = Peer::fork_running([=](Peer) { pass_through_the_system(managed + 50); });
  child.join();
  const auto host_function = [](void* word) { pass_through_the_system(static_cast<int*>(word)); };
  const hipStream_t other = new_stream();
  fill<<<1, 8>>>(pinned, 8, 2);
  OK(hipLaunchHostFunc(other, host_function, pinned + 50));
  OK(hipStreamSynchronize(other));
  for (int* buffer : {device, pinned, managed}) OK(hipFree(buffer));
}

CASE(sound_thread_saves_an_input_while_kernels_read_it) {
  int *input = pinned_ints(64), *output = device_ints(64);
  std::atomic<bool> done{false};
  std::thread saver([&] {
    sigset_t all;
    CHECK(sigfillset(&all) == 0 && pthread_sigmask(SIG_BLOCK, &all, nullptr) == 0);
    FILE* file = std::tmpfile();
    do CHECK(pwrite(fileno(file), input, 256, 0) == 256 && *input == 0);
    while (!done);
  });
  copy<<<1, 64>>>(output, input);
  linger();
  OK(hipDeviceSynchronize());
  done = true;
  saver.join();
  for (int* buffer : {input, output}) OK(hipFree(buffer));
}

CASE(sound_handler_that_blocks_all_signals_makes_a_system_call) {
  static int* words = pinned_ints(100);
  static std::atomic<bool> done{false};
  struct sigaction action = {};
  action.sa_handler = [](int) { done = getrandom(words + 50, 4, 0) == 4; };
  CHECK(sigfillset(&action.sa_mask) == 0 && sigaction(SIGALRM, &action, nullptr) == 0);
  ualarm(20'000, 0);
  fill<<<1, 8>>>(words, 8, 1);
  while (!done) continue;
  OK(hipFree(words));
}

__device__ void announce(volatile int* flag, int value) {
  __threadfence_system();
  *flag = value;
}
__global__ void answer(int* words) {
  while (*static_cast<volatile int*>(words) == 0) continue;
  words[3] = words[2] + 1;
  announce(words + 1, 1);
}
CASE(sound_host_and_kernel_take_turns_by_flags) {
  int *pinned = pinned_ints(4), *managed;
  OK(hipMallocManaged(&managed, 16));
  for (int* words : {pinned, managed}) {
    std::fill_n(words, 4, 0);
    answer<<<1, 1>>>(words);
    words[2] = 41;
    __atomic_store_n(words, 1, __ATOMIC_RELEASE);
    while (!__atomic_load_n(words + 1, __ATOMIC_ACQUIRE)) usleep(100);
    CHECK(words[3] == 42);
    OK(hipFree(words));
  }
}

CASE(sound_copies_set_and_poll_a_kernels_flags) {
  const hipStream_t one = new_stream(), other = new_stream();
  int *words = device_ints(4), *host = pinned_ints(1);
  answer<<<1, 1, 0, one>>>(words);
  for (int at : {2, 0}) OK(hipMemsetD32Async(words + at, 7, 1, other));
  const auto read = [&](int at) {
    OK(hipMemcpyWithStream(host, words + at, 4, hipMemcpyDeviceToHost, other));
    return *host;
  };
  while (read(1) == 0) continue;
  CHECK(read(3) == 8);
  fill<<<1, 1, 0, one>>>(words + 1, 1, 0);
  while (read(1) != 0) continue;
  for (int* buffer : {words, host}) OK(hipFree(buffer));
}

CASE(sound_host_polls_the_flags_of_several_streams) {
  int *device = device_ints(1), *words = pinned_ints(6);
  volatile int* flags = words + 3;
  std::fill_n(words, 3, -1);
  for (int part = 0; part < 3; ++part) {
    const hipStream_t stream = new_stream();
    OK(hipMemcpyAsync(words + part, device, 4, hipMemcpyDeviceToHost, stream));
    OK(hipStreamWriteValue32(stream, words + 3 + part, 1, 0));
  }
  while (flags[0] + flags[1] + flags[2] < 3) continue;
  CHECK(!words[0] && !words[1] && !words[2]);
  for (int* buffer : {device, words}) OK(hipFree(buffer));
}

CASE(sound_importer_polls_a_flag) {
  const Peer child = Peer::fork_running([](Peer parent) {
    void* flag = opened(parent.get<hipIpcMemHandle_t>());
    parent.nudge();
    parent.await();
    CHECK(first_word(flag) <= 1);
    parent.nudge();
    while (first_word(flag) == 0) usleep(100);
    OK(hipIpcCloseMemHandle(flag));
  });
  int* flag = device_ints(1);
  child.put(ipc_handle(flag));
  child.await();
  fill<<<1, 1>>>(flag, 1, 1);
  child.nudge();
  child.await();
  linger();
  OK(hipDeviceSynchronize());
  child.join();
  OK(hipFree(flag));
}

__global__ void use_all_shared_memory(int* out, int count) {
  __shared__ char odd[37];
  extern __shared__ int rest[];
  odd[threadIdx.x % 37] = 1;
  for (int i = threadIdx.x; i < count; i += blockDim.x) rest[i] = i;
  __syncthreads();
  out[threadIdx.x] = odd[36 - threadIdx.x % 37] + rest[count - 1];
}
CASE(sound_kernels_fill_shared_memory_of_changing_sizes) {
  int* out = device_ints(64);
  for (int count : {1, 2000, 1024, 3, 16'000, 3, 3}) {
    use_all_shared_memory<<<1, 64, count * sizeof(int)>>>(out, count);
    CHECK(first_word(out) == count);
  }
  OK(hipFree(out));
}

__global__ void reverse(int* values, unsigned count) {
  __shared__ int slots[128];
  if (threadIdx.x >= count) return;
  slots[threadIdx.x] = threadIdx.x;
  __syncthreads();
  values[threadIdx.x] = slots[count - 1 - threadIdx.x];
}
CASE(sound_threads_return_before_a_barrier) {
  int* values = device_ints(128);
  for (int count : {128, 128, 50, 51}) {
    reverse<<<1, 128>>>(values, count);
    CHECK(first_word(values) == count - 1);
  }
  reverse<<<1, 128>>>(values, 70);
  CHECK(first_word(values) == 69);
  OK(hipFree(values));
}

CASE(sound_program_puts_back_the_handler_that_it_found) {
  int* words = pinned_ints(2);
  signal(SIGSEGV, signal(SIGSEGV, SIG_IGN));
  fill<<<1, 1>>>(words, 1, 1);
  words[1] = 2;
  OK(hipFree(words));
}

CASE(sound_host_waits_for_a_host_function) {
  int* value = pinned_ints(1);
  std::atomic<bool> done{false};
  fill<<<1, 1>>>(value, 1, 5);
  OK(hipLaunchHostFunc(nullptr, [](void* done) { *static_cast<std::atomic<bool>*>(done) = true; }, &done));
  CHECK(eventually([&] { return done.load(); }) && *value == 5);
  OK(hipHostFree(value));
}

CASE(sound_words_and_host_functions_put_work_in_order) {
  const hipStream_t one = new_stream(), other = new_stream();
  int *value = device_ints(1), *word = device_ints(1), *host = pinned_ints(1);
  OK(hipStreamWaitValue32(other, word, 1, hipStreamWaitValueEq));
  OK(hipMemcpyAsync(host, value, sizeof(int), hipMemcpyDeviceToHost, other));
  fill<<<1, 1, 0, one>>>(value, 1, 9);
  OK(hipStreamWriteValue32(one, word, 1, 0));
  OK(hipStreamSynchronize(other));
  CHECK(*host == 9);
  Gate gate;
  gate.block(one);
  OK(hipMemcpyAsync(value, host, sizeof(int), hipMemcpyHostToDevice, one));
  *host = 10;
  gate.open();
  OK(hipStreamSynchronize(one));
  CHECK(first_word(value) == 10);
  for (int* buffer : {value, word, host}) OK(hipFree(buffer));
}

__global__ void post(int* flag, int* value) {
  *value = 5;
  __threadfence();
  atomicExch(flag, 1);
}
__global__ void await_flag(int* flag, int* value) {
  while (atomicAdd(flag, 0) == 0) continue;
  __threadfence();
  *value += 1;
}
CASE(sound_kernel_waits_for_an_earlier_one) {
  int *flag = device_ints(1), *value = device_ints(1);
  post<<<1, 1, 0, new_stream()>>>(flag, value);
  await_flag<<<1, 1, 0, new_stream()>>>(flag, value);
  OK(hipFree(flag));
  CHECK(first_word(value) == 6);
  OK(hipFree(value));
}

__global__ void add_under_lock(int* lock, int* total) {
  while (atomicCAS(lock, 0, 1) != 0) continue;
  *total += 1;
  atomicExch(lock, 0);
}
CASE(sound_kernels_take_a_lock_with_all_signals_blocked) {
  sigset_t all;
  CHECK(sigfillset(&all) == 0 && pthread_sigmask(SIG_BLOCK, &all, nullptr) == 0);
  int *lock = device_ints(1), *total = device_ints(1);
  for (int i = 0; i < 2; ++i) add_under_lock<<<1, 1, 0, new_stream()>>>(lock, total);
  OK(hipFree(lock));
  CHECK(first_word(total) == 2);
  OK(hipFree(total));
}

CASE(sound_threads_allocate_and_free_in_order) {
  std::vector<std::thread> threads;
  for (int id = 0; id < 3; ++id) {
    threads.emplace_back([id] {
      const hipStream_t stream = new_stream();
      for (int count = 1; count < 300; ++count) {
        int *values, last = -1;
        OK(hipMallocAsync(&values, count * sizeof(int), stream));
        fill<<<3, 128, 0, stream>>>(values, count, id);
        if (count % 50 == 0) OK(hipMemcpyWithStream(&last, values + count - 1, 4, hipMemcpyDeviceToHost, stream));
        CHECK(count % 50 != 0 || last == id);
        OK(hipFreeAsync(values, stream));
      }
    });
  }
  for (std::thread& thread : threads) thread.join();
}

CASE(sound_program_has_a_handler_of_its_own) {
  static char* page = static_cast<char*>(mmap(nullptr, 4096, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  int* values = device_ints(10);
  signal(SIGSEGV, [](int) { mprotect(page, 4096, PROT_READ | PROT_WRITE); });
  fill<<<1, 10>>>(values, 10, 3);
  CHECK(first_word(values) == 3);
  *static_cast<volatile char*>(page) = 1;
  OK(hipFree(values));
}

CASE(sound_destructors_and_resets_free_memory) {
  static struct Owner {
    void* at;
    ~Owner() { OK(hipFree(at)); }
  } owner;
  device_ints(1);
  from_pool(new_pool(), 4, 0);
  OK(hipDeviceReset());
  owner.at = device_ints(1);
}

CASE(sound_killed_importer_neither_leaks_nor_holds) {
  const Peer child = Peer::fork_running([](Peer parent) {
    opened(parent.get<hipIpcMemHandle_t>());
    parent.nudge();
    pause();
  });
  int* value = device_ints(1);
  child.put(ipc_handle(value));
  child.await();
  child.slay();
  OK(hipFree(value));
}

CASE(sound_program_has_more_allocations_than_guards) {
  std::vector<void*> all(17'000);
  for (void*& at : all) OK(hipMalloc(&at, 4));
  fill<<<1, 1>>>(static_cast<int*>(all.back()), 1, 4);
  CHECK(first_word(all.back()) == 4);
  for (void* at : all) OK(hipFree(at));
}

__device__ void meet() { __syncthreads(); }
__device__ void meet_if_below(unsigned count) {
  if (threadIdx.x >= count) return;
  meet();
}
__device__ int count_if_below(unsigned count) {
  if (threadIdx.x >= count) return 0;
  __syncthreads();
  return 1;
}
__global__ void return_in_the_barriers_function(unsigned count) { count_if_below(count); }
__global__ void return_on_the_way_to_it(unsigned count) { meet_if_below(count); }
#define ONLY_BELOW(count) \
  if (threadIdx.x >= count) return
__global__ void return_in_a_macro(unsigned count) {
  ONLY_BELOW(count);
  __syncthreads();
}
CASE(sound_macro_returns_early) {
  return_in_a_macro<<<1, 64>>>(40);
  OK(hipDeviceSynchronize());
}

CASE(sound_functions_return_before_a_barrier) {
  return_in_the_barriers_function<<<1, 128>>>(40);
  return_on_the_way_to_it<<<1, 128>>>(40);
  OK(hipDeviceSynchronize());
}

__global__ void run_until_told(int* words, int*, int*) {
  announce(words, 1);
  while (*static_cast<volatile int*>(words + 1) == 0) continue;
}
CASE(sound_system_calls_use_a_pool_and_a_mapping_beside_work) {
  int *pooled = ints_from_a_managed_pool(100), *mapped = ints_mapped_for_the_host(), *gate = pinned_ints(1024);
  gate[0] = gate[1] = 0;
  run_until_told<<<1, 1>>>(gate, pooled, mapped);
  while (!__atomic_load_n(gate, __ATOMIC_ACQUIRE)) usleep(100);
  for (int* words : {pooled, mapped}) pass_through_the_system(words + 50);
  __atomic_store_n(gate + 1, 1, __ATOMIC_RELEASE);
  fill<<<1, 8>>>(pooled, 8, 1);
  pass_through_the_system(pooled + 50);
  OK(hipDeviceSynchronize());
  fill<<<1, 8>>>(mapped, 8, 1);
  pass_through_the_system(mapped + 50);
  for (int* buffer : {pooled, gate}) OK(hipFree(buffer));
  unmap_and_free(mapped);
}

// Only the first launch from a place is watched.
template <int kPlaces>
void launch_from_many_places(int* words) {
  if constexpr (kPlaces > 0) {
    fill<<<1, 64>>>(words, 64, kPlaces);
    usleep(300);
    OK(hipDeviceSynchronize());
    launch_from_many_places<kPlaces - 1>(words);
  }
}
CASE(sound_handler_uses_a_watched_page_at_any_moment) {
  static int* words = pinned_ints(1000);
  signal(SIGALRM, [](int) { __atomic_fetch_add(words + 900, 1, __ATOMIC_RELAXED); });
  const itimerval often = {{0, 200}, {0, 200}}, never = {};
  CHECK(setitimer(ITIMER_REAL, &often, nullptr) == 0);
  launch_from_many_places<60>(words);
  CHECK(setitimer(ITIMER_REAL, &never, nullptr) == 0 && words[0] == 1);
  OK(hipHostFree(words));
}

CASE(sound_thread_wakes_and_uses_the_rest_of_a_page) {
  int* words = pinned_ints(100);
  {
    const Sleeper sleeper([=] { pass_through_the_system(words + 50); });
    fill<<<1, 8>>>(words, 8, 1);
  }
  OK(hipHostFree(words));
}

CASE(sound_program_handles_sigsys) {
  static std::atomic<bool> is_handled{false};
  int* words = pinned_ints(100);
  signal(SIGSYS, [](int) { is_handled = true; });
  fill<<<1, 8>>>(words, 8, 1);
  pass_through_the_system(words + 50);
  CHECK(raise(SIGSYS) == 0 && is_handled);
  OK(hipHostFree(words));
}

// Prints the order in which independent streams ran.
__global__ void say(int number) { printf("%d ", number); }
CASE(prints_its_schedule) {
  for (int number = 0; number < 8; ++number) say<<<1, 1, 0, new_stream()>>>(number);
  OK(hipDeviceSynchronize());
  std::puts("in that order");
}

CASE(forgets_the_first_if_the_second_fails) {
  void *first, *second;
  if (hipMalloc(&first, 4) != hipSuccess) return;
  if (hipHostMalloc(&second, 4) != hipSuccess) return;
  OK(hipHostFree(second));
  OK(hipFree(first));
}

CASE(takes_all_keys_and_overruns) {
  while (pkey_alloc(0, 0) >= 0) continue;
  int* values = device_ints(10);
  use(values[0]);
  fill<<<1, 11>>>(values, 11, 0);
  OK(hipFree(values));
}

// As test frameworks do.
CASE(reports_a_signal_and_raises_it_again) {
  static struct sigaction own, before;
  OK(hipDeviceSynchronize());
  own.sa_handler = [](int signal) {
    CHECK(sigaction(signal, &before, nullptr) == 0 && write(1, "caught\n", 7) == 7);
    raise(signal);
  };
  CHECK(sigaction(SIGSEGV, &own, &before) == 0);
  fill<<<1, 65>>>(device_ints(64), 65, 0);
  OK(hipDeviceSynchronize());
}

CASE(loses_a_child) {
  const Peer child = Peer::fork_running([](Peer parent) {
    OK(hipDeviceSynchronize());
    raise(parent.get<int>());
  });
  child.put(std::atoi(std::getenv("SIGNAL")));
  waitpid(child.pid, nullptr, 0);
}

CASE(fails_by_itself) {
  device_ints(1);
  std::exit(3);
}

CASE(sound_threads_import_and_free_one_token) {
  const hipMemPool_t pool = new_pool(), view = pool_from(descriptor_of(pool));
  void* own;
  OK(hipMallocFromPoolAsync(&own, KiB, pool, nullptr));
  OK(hipDeviceSynchronize());
  const Token token = exported(own);
  const auto work = [&] {
    hipStream_t stream = new_stream();
    for (int round = 0, word; round < 1000; ++round) {
      void* held = imported(view, token);
      OK(hipMemcpyWithStream(&word, held, sizeof word, hipMemcpyDefault, stream));
      OK(hipFreeAsync(held, stream));
    }
    OK(hipStreamSynchronize(stream));
  };
  std::thread other(work);
  work();
  other.join();
  OK(hipMemPoolDestroy(view));
  OK(hipFree(own));
  OK(hipMemPoolDestroy(pool));
}

CASE(leaks_twice_on_one_line) {
  void* at;
  CHECK(!hipMalloc(&at, 100) && !hipMalloc(&at, 2000));
}
