// The forms in which kernels, launches and device variables can be written.
#include "support/harness.hh"
#include "support/results.hh"

#include <algorithm>
#include <memory>
#include <string>
#include <type_traits>

#define LEAVES(expected, ...)                  \
  do {                                         \
    Results<int> results(1);                   \
    int* out = results.device();               \
    __VA_ARGS__;                               \
    CHECK(results.read()[0] == (expected));    \
  } while (0)

__global__ void put(int* out, int value = 7) { *out = value; }
__global__ void overloaded(int* out, float) { *out = 1; }
__global__ void overloaded(int* out, const char*, unsigned) { *out = 2; }
static void __global__ internal(int* const out) { *out = 3; }
extern "C" __global__ void unmangled(int* __restrict__ out) { *out = 4; }
__global__ void declared_first(int*, int = 5);
__global__ auto trailing(int out[]) -> void { out[0] = 6; }
__global__ void nothing(void) {}

namespace outer::inner {
__global__ void defined_outside(int*);
namespace {
__global__ void hidden(int* hidden) { *hidden = 8; }
}  // namespace
}  // namespace outer::inner
__global__ void outer::inner::defined_outside(int* out) { *out = 9; }

CASE(kernels_may_be_declared_in_any_of_the_usual_ways) {
  nothing<<<1, 1>>>();
  LEAVES(7, put<<<1, 1>>>(out));
  LEAVES(1, overloaded<<<1, 1>>>(out, 1.0f));
  LEAVES(2, overloaded<<<1, 1>>>(out, nullptr, 1));
  LEAVES(3, internal<<<1, 1>>>(out));
  LEAVES(4, ::unmangled<<<1, 1>>>(out));
  LEAVES(5, declared_first<<<1, 1>>>(out));
  LEAVES(6, trailing<<<1, 1>>>(out));
  LEAVES(8, outer::inner::hidden<<<1, 1>>>(out));
  LEAVES(9, ::outer::inner::defined_outside<<<1, 1>>>(out));
}

__global__ void declared_first(int* out, int value) { *out = value; }

template <class T, int N = 2>
__global__ void scaled(T* out, T value) {
  *out = value * N;
}
template <>
__global__ void scaled<int, 0>(int* out, int) {
  *out = -1;
}
template __global__ void scaled<int, 5>(int*, int);

template <class, int, class = void, typename std::enable_if<(1 < 2), int>::type = 0>
__global__ void anonymous(int* out, std::pair<int, int>*, int (*)(int)) {
  *out = 11;
}
template <int N, typename std::enable_if<N < 4, int>::type = 0>
__global__ void chosen(int* out) {
  *out = 1;
}
template <int N, std::enable_if_t<3<N, int> = 0, std::enable_if_t<N<9, int> = 0>
__global__ void chosen(int* out) {
  *out = 2;
}
template <class... Values>
__global__ void summed(int* out, Values... values) {
  *out = (0 + ... + static_cast<int>(values));
}
template <template <class> class Trait, int Number, class... Ignored>
__global__ void counted(int* out, Ignored...) {
  *out = Trait<int>::value + Number + sizeof...(Ignored);
}
template <class T>
__global__ void dependent(T* out, typename std::remove_reference<decltype(*out)>::type value) {
  decltype(value) copy = 1;
  *out = value + copy;
}

CASE(kernels_may_be_templates) {
  LEAVES(6, scaled<<<1, 1>>>(out, 3));
  LEAVES(15, scaled<int, 5><<<1, 1>>>(out, 3));
  LEAVES(-1, scaled<int, 0><<<1, 1>>>(out, 3));
  LEAVES(24, scaled<std::remove_cv_t<const int>, 1 << 3><<<1, 1>>>(out, 3));
  LEAVES(11, anonymous<std::vector<int>, 1><<<1, 1>>>(out, nullptr, nullptr));
  LEAVES(1, chosen<3><<<1, 1>>>(out));
  LEAVES(2, chosen<4><<<1, 1>>>(out));
  LEAVES(0, summed<<<1, 1>>>(out));
  LEAVES(6, summed<<<1, 1>>>(out, 1, 2.0, '\3'));
  LEAVES(4, counted<std::is_signed, 2><<<1, 1>>>(out, 0.5));
  LEAVES(4, dependent<<<1, 1>>>(out, 3));
}

template <int Threads>
__global__ void __launch_bounds__(Threads * 2, 1) bounded(int* out) {
  *out = Threads;
}
__launch_bounds__(64) __attribute__((used)) static __global__ void attributed(int* out) { *out = 12; }

CASE(launch_bounds_and_attributes_stand_before_the_name) {
  LEAVES(12, attributed<<<1, 1>>>(out));
  hipFuncAttributes attributes;
  OK(hipFuncGetAttributes(&attributes, reinterpret_cast<const void*>(attributed)));
  CHECK(attributes.maxThreadsPerBlock == 64);
  OK(hipFuncGetAttributes(&attributes, reinterpret_cast<const void*>(bounded<48>)));
  CHECK(attributes.maxThreadsPerBlock == 96);
}

struct Table {
  void (*entries[2])(int*, int);
  auto first() const { return entries[0]; }
};
template <class T>
struct Shift {
  template <class U>
  int operator<<(U) const {
    return 13;
  }
};
static int launches_too(int* out) { return put<<<2, 2>>>(out, 0), 14; }

CASE(a_launch_is_an_expression_like_any_call) {
  const Table table{{put, scaled<int, 3>}}, *pointer = &table;
  LEAVES(6, table.entries[1]<<<1, 1>>>(out, 2));
  LEAVES(2, pointer->first()<<<dim3{1, 1}, dim3(1), 0, nullptr>>>(out, 2));
  LEAVES(2, if (pointer) (*pointer->entries[0])<<<1, 1>>>(out, 2); else (put)<<<1, 1>>>(out));
  LEAVES(14, put<<<1, 1>>>(out, launches_too(out)));
  LEAVES(15, put<<<(put<<<1, 1>>>(out), 1), 4 >> 2>>>(out, (put<<<3, 3>>>(out), 15)));
#if !defined(__HIPSHARE_VECTOR__) && !defined(__HIPSHARE_AMD__)  // clang, and so hipcc, reads a launch here.
  LEAVES(13, put<<<1, 1>>>(out, Shift<int>().operator<<<int>(0)));
#endif
  LEAVES(7, put<<<1, 1>>>(out, sizeof R"(<<<{"))"));
  LEAVES(7, hipLaunchKernelGGL(put, 1, 1, 0, 0, out));
  LEAVES(8, hipLaunchKernelGGL(HIP_KERNEL_NAME(scaled<int, 4>), dim3(1), dim3(1), 0, 0, out, 2));
  LEAVES(8, hipLaunchKernelGGL((scaled<int, 4>), 1, 1, 0, 0, out, 2));
}

struct alignas(32) Wide {
  char tag;
  double numbers[20];
};
template <class T>
__global__ void mixed(char a, Wide wide, short b, int* out) {
  *out = a + b + wide.tag + static_cast<int>(wide.numbers[19]) + sizeof(T);
}

static int launch_by_address() {
  Results<int> results(1);
  char a = 1;
  short b = 20;
  Wide wide{3, {}};
  wide.numbers[19] = 400;
  int* out = results.device();
  void* arguments[] = {&a, &wide, &b, &out};
  OK(hipLaunchKernel(reinterpret_cast<const void*>(mixed<double>), 1, 1, arguments, 0, nullptr));
  return results.read()[0];
}

CASE(an_instantiation_that_is_only_named_can_be_launched_by_address) { CHECK(launch_by_address() == 432); }

// Its copy constructor and destructor are for the host alone.
struct Counted {
  static inline int alive = 0;
  int value;
  explicit Counted(int start) : value(start) { ++alive; }
  Counted(const Counted& other) : value(other.value) { ++alive; }
  __host__ __device__ ~Counted() { value = -1; }
};
__global__ void modifies(int* out, Counted counted, int plain) {
  counted.value += threadIdx.x;
  plain += threadIdx.x;
  __syncthreads();
  out[threadIdx.x] = counted.value + plain;
}

CASE(each_thread_gets_its_own_bitwise_copy_of_the_arguments) {
  Results<int> results(64);
  modifies<<<1, 64>>>(results.device(), Counted(100), 10);
  CHECK(results.are([](int i) { return 110 + 2 * i; }));
  CHECK(Counted::alive <= 2);
}

__device__ float twice(float value) { return 2 * value; }
__global__ void twice(int* out) { *out = static_cast<int>(twice(21.0f)); }
template <class T>
__global__ void named(char* out) {
  for (const char* name = __func__; *name;) *out++ = *name++;
}

CASE(a_kernel_knows_its_name_and_may_share_it_with_a_function) {
  LEAVES(42, twice<<<1, 1>>>(out));
  Results<char> name(16);
  named<int><<<1, 1>>>(name.device());
  CHECK(std::string(name.read().data()) == "named");
}

struct Position {
  unsigned x;
  __device__ Position() : x{threadIdx.x} { x += hipBlockIdx_x * ::blockDim.x; }
};
static __device__ __forceinline__ unsigned own_dimensions() {
  const dim3 blockDim(5, 6);
  return blockDim.x * blockDim.y;
}
__device__ __noinline__ unsigned sum_of(uint3 a, dim3 b) { return a.x + b.x; }
__global__ void positions(unsigned* out) {
  static_assert(std::is_same<std::decay_t<decltype(threadIdx.x)>, unsigned>::value, "");
  auto own = ::threadIdx.x;
  own += own_dimensions();
  out[Position().x] = [=] { return own + sum_of(threadIdx, gridDim) - threadIdx.x; }();
}

CASE(the_built_in_indices_leave_the_users_names_alone) {
  const dim3 blockDim(8), gridDim(3);
  Results<unsigned> results(blockDim.x * gridDim.x);
  positions<<<gridDim, blockDim>>>(results.device());
  CHECK(results.are([](int i) { return i % 8 + 30 + 3; }));
}

__device__ int counter = 5, others[3] = {1, 2, 3};
static __constant__ float factors[4];
__device__ __managed__ int managed_total;
__device__ float (*operation)(float) = twice;
namespace outer {
__device__ struct Pair {
  short a, b;
} pair{1, 2};
}  // namespace outer
__global__ void uses_variables() {
  counter += others[2] + static_cast<int>(operation(factors[3])) + outer::pair.b;
  managed_total = counter;
}

CASE(device_variables_are_known_to_the_runtime) {
  const float factor = 10;
  OK(hipMemcpyToSymbol(HIP_SYMBOL(factors), &factor, sizeof factor, 3 * sizeof(float)));
  uses_variables<<<1, 1>>>();
  OK(hipDeviceSynchronize());
  int total = 0;
  OK(hipMemcpyFromSymbol(&total, HIP_SYMBOL(counter), sizeof total));
  CHECK(total == 30 && managed_total == 30);
  size_t size = 0;
  OK(hipGetSymbolSize(&size, HIP_SYMBOL(others)));
  CHECK(size == 3 * sizeof(int));
  OK(hipGetSymbolSize(&size, HIP_SYMBOL(outer::pair)));
  CHECK(size == 2 * sizeof(short));
  OK(hipGetSymbolSize(&size, HIP_SYMBOL(operation)));
  CHECK(size == sizeof(void*));
}

template <class T>
__global__ void streams(const T* __restrict__ in, T* __restrict__ out) <%
  __builtin_nontemporal_store(__builtin_nontemporal_load(&in<:threadIdx.x:>) + 1, out + threadIdx.x);
%>

CASE(a_template_may_have_restricted_pointers_digraphs_and_streaming_accesses) {
  Results<short> zeros(8), ones(8);
  streams<<<1, 8>>>(zeros.device(), ones.device());
  CHECK(ones.are([](int) { return 1; }));
}

__device__ __noinline__ float overwritten(float* real, void* same) {
  *real = 1;
  *static_cast<int*>(same) = 0x40000000;
  return *real;
}
__global__ void puns(float* out, int zero) { out[1] = overwritten(out, out + zero); }

CASE(a_store_through_another_type_is_seen) {
#ifndef __HIPSHARE_CPU__
  SKIP("compilers for GPUs do not promise it");
#endif
  Results<float> results(2);
  puns<<<1, 1>>>(results.device(), 0);
  CHECK(results.are([](int) { return 2; }));
}
