// Mistakes of kernels in a code object. `--genco` has made kernels.co of this very file.
#include "mistakes.hh"

static hipModule_t load() {
  std::ifstream file("kernels.co");
  const std::string image(std::istreambuf_iterator<char>(file), {});
  hipModule_t module;
  OK(hipModuleLoadData(&module, image.data()));
  return module;
}

static void launch(hipModule_t module, const char* name, unsigned threads, int* values) {
  hipFunction_t function;
  void* arguments[] = {&values};
  OK(hipModuleGetFunction(&function, module, name));
  OK(hipModuleLaunchKernel(function, 1, 1, 1, threads, 1, 1, 0, nullptr, arguments, nullptr));
}

namespace kernel_overruns_after_its_module_is_unloaded {  // out-of-bounds
extern "C" __global__ void fill(int* values) {
  values[threadIdx.x] = 1;  // @
}
CASE(kernel_overruns_after_its_module_is_unloaded) {
  int* values = device_ints(10);
  hipModule_t module = load();
  launch(module, "fill", fixed ? 10 : 11, values);
  OK(hipModuleUnload(module));
  OK(hipFree(values));
}
}

namespace kernel_overruns_shared_memory {  // out-of-bounds
extern "C" __global__ void stage(int* values) {
  __shared__ int tile[16];
  tile[threadIdx.x] = 1;  // @
  __syncthreads();
  *values = tile[*values];
}
CASE(kernel_overruns_shared_memory) {
  int* values = device_ints(1);
  hipModule_t module = load();
  launch(module, "stage", fixed ? 16 : 17, values);
  OK(hipFree(values));
  OK(hipModuleUnload(module));
}
}

namespace copy_from_an_unloaded_variable {  // use-after-free
extern "C" {
__device__ int count = 1;
}
CASE(copy_from_an_unloaded_variable) {
  hipModule_t module = load();
  hipDeviceptr_t address;
  int value;
  OK(hipModuleGetGlobal(&address, nullptr, module, "count"));
  if (!fixed) OK(hipModuleUnload(module));
  CHECK((hipMemcpyDtoH(&value, address, sizeof value) == hipSuccess) == fixed);  // @
  if (fixed) OK(hipModuleUnload(module));
}
}
