// Other CUDA libraries take their device from the thread's current context, so no call may change that.
#include "support/sharing.hh"

#include <dlfcn.h>

#include <thread>

template <class... Arguments> static void call_driver(const char* name, Arguments... arguments) {
  static void* driver = dlopen("libcuda.so.1", RTLD_NOW);
  CHECK(driver && reinterpret_cast<int (*)(Arguments...)>(dlsym(driver, name))(arguments...) == 0);
}

static void start_driver() {
#ifndef __HIPSHARE_CUDA__
  SKIP("needs NVIDIA's driver");
#endif
  call_driver("cuInit", 0u);
}

static void* current_context() {
  void* context;
  call_driver("cuCtxGetCurrent", &context);
  return context;
}

static void work_and_keep_the_context() {
  void* const before = current_context();
  int* word = from_malloc(4, 0);
  CHECK(current_context() == before);
  for (hipStream_t stream : {hipStream_t{}, new_stream(), new_stream(hipStreamDefault)}) {
    int one = 1, got = 0;
    hipEvent_t event = new_event();
    OK(hipMemsetAsync(word, 0, 4, stream));
    OK(hipMemcpyAsync(word, &one, 4, hipMemcpyHostToDevice, stream));
    add<<<1, 1, 0, stream>>>(word, 2);
    OK(hipLaunchHostFunc(stream, [](void*) {}, nullptr));
    OK(hipEventRecord(event, stream));
    OK(hipEventSynchronize(event));
    OK(hipMemcpyAsync(&got, word, 4, hipMemcpyDeviceToHost, stream));
    OK(hipStreamSynchronize(stream));
    OK(hipEventDestroy(event));
    CHECK(got == 3 && current_context() == before);
  }
  hipMemPool_t pool = new_pool();
  const Token token = exported(from_pool(pool, 4, 8));
  CHECK(first_word(imported(pool_from(descriptor_of(pool)), token)) == 8);
  OK(hipFree(word));
  CHECK(current_context() == before);
}

CASE(a_thread_that_has_no_context_gets_none) {
  start_driver();
  CHECK(current_context() == nullptr);
  work_and_keep_the_context();
  std::thread(work_and_keep_the_context).join();
}

CASE(a_thread_keeps_the_primary_context_or_one_of_its_own) {
  start_driver();
  void *primary, *own;
  call_driver("cuCtxCreate_v2", &own, 0u, 0);
  work_and_keep_the_context();
  call_driver("cuDevicePrimaryCtxRetain", &primary, 0);
  call_driver("cuCtxSetCurrent", primary);
  work_and_keep_the_context();
}
