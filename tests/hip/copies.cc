// Allocation, copies and fills, and what each kind of memory does in each call that takes a pointer.
#include "support/harness.hh"
#include "support/sharing.hh"

constexpr size_t kBytes = kGranule;

static char* on_gpu(size_t bytes = kBytes) { return reinterpret_cast<char*>(from_malloc(bytes, 0)); }

static char* pinned() {
  char* at;
  OK(hipHostMalloc(&at, kBytes));
  return at;
}

enum class Kind { pageable, pinned, device, pooled, shareable, mapped };
constexpr Kind kKinds[] = {Kind::pageable, Kind::pinned,    Kind::device,
                           Kind::pooled,   Kind::shareable, Kind::mapped};

static char* allocate(Kind kind) {
  switch (kind) {
    case Kind::pageable:
      return new char[kBytes];
    case Kind::pinned:
      return pinned();
    case Kind::device:
      return on_gpu();
    case Kind::pooled:
      return (char*)from_pool(new_pool(pool_properties(hipMemHandleTypeNone)), kBytes, 0);
    case Kind::shareable:
      return (char*)from_pool(new_pool(), kBytes, 0);
    default:
      return mapped(new_memory());
  }
}

static std::vector<char> pattern(size_t bytes, int seed) {
  std::vector<char> values(bytes);
  for (size_t i = 0; i < bytes; ++i) values[i] = char(i % 251 + seed);
  return values;
}

static std::vector<char> contents(const void* at, size_t bytes) {
  std::vector<char> values(bytes);
  OK(hipMemcpy(values.data(), at, bytes, hipMemcpyDefault));
  return values;
}

CASE(malloc_and_free_check_their_arguments) {
  void* at = wild();
  FAILS(kInvalid, hipMalloc(nullptr, KiB));
  FAILS(kInvalid, hipHostMalloc(nullptr, KiB, 0));
  OK(hipMalloc(&at, 0));
  CHECK(at == nullptr);
  OK(hipFree(nullptr));
  OK(hipHostFree(nullptr));
  FAILS(hipErrorOutOfMemory, hipHostMalloc(&at, SIZE_MAX, 0));
  char *device = on_gpu(), *host = pinned();
  for (void* bad : {wild(), (void*)&at, (void*)(device + 256), (void*)(host + 256)}) {
    FAILS(kInvalid, hipFree(bad));
    FAILS(kInvalid, hipHostFree(bad));
  }
  REFUSED(hipFree(allocate(Kind::mapped)));
  OK(hipFree(device));
  OK(hipHostFree(host));
  FAILS(kInvalid, hipFree(device));
  FAILS(kInvalid, hipHostFree(host));
}

CASE(allocations_are_aligned_and_do_not_overlap) {
  std::vector<std::pair<void*, size_t>> all;
  for (size_t bytes = 1; bytes < 40 * MiB; bytes += bytes / 2 + 1) {
    void* at;
    OK(hipMalloc(&at, bytes));
    CHECK(reinterpret_cast<uintptr_t>(at) % 256 == 0);
    OK(hipMemset(at, int(all.size()), bytes));
    all.emplace_back(at, bytes);
  }
  for (size_t i = 0; i < all.size(); ++i) CHECK(all_bytes_are(all[i].first, all[i].second, i));
}

CASE(bytes_travel_between_every_two_kinds_of_memory) {
  hipStream_t stream = new_stream();
  int seed = 0;
  for (Kind from : kKinds) {
    for (Kind to : kKinds) {
      char *source = allocate(from) + 1, *target = allocate(to) + 2;
      const auto sent = pattern(kBytes - 5, ++seed);
      OK(hipMemcpy(source, sent.data(), sent.size(), hipMemcpyDefault));
      OK(hipDeviceSynchronize());
      OK(hipMemcpyAsync(target, source, sent.size(), hipMemcpyDefault, stream));
      OK(hipStreamSynchronize(stream));
      CHECK(contents(target, sent.size()) == sent);
    }
  }
}

CASE(each_export_call_takes_its_own_kind_of_memory_and_refuses_the_rest) {
  hipIpcMemHandle_t handle;
  Token token;
  Memory memory;
  for (Kind kind : kKinds) {
    std::fprintf(stderr, "kind %d\n", int(kind));
    char* at = allocate(kind);
    FAILS(kind == Kind::shareable ? hipSuccess : kInvalid, hipMemPoolExportPointer(&token, at));
    FAILS(kind == Kind::mapped ? hipSuccess : kInvalid, hipMemRetainAllocationHandle(&memory, at));
    FAILS(kInvalid, hipIpcCloseMemHandle(at));
    const bool in_heap = kind == Kind::device || kind == Kind::pooled || kind == Kind::shareable;
    FAILS(in_heap ? hipSuccess : kInvalid, hipIpcGetMemHandle(&handle, at));
    if (in_heap) CHECK(first_word(opened(ipc_handle(stamped(at, 7)), 0)) == 7);
  }
  REFUSED(hipMemPoolExportPointer(&token, allocate(Kind::shareable) + 256));

  char *reserved = reserved_range(kBytes), *freed = on_gpu(), *freed_in_pool = allocate(Kind::shareable);
  OK(hipFree(freed));
  OK(hipFreeAsync(freed_in_pool, nullptr));
  for (char* bad : {(char*)nullptr, wild<char*>(), reserved, freed, freed_in_pool}) {
    FAILS(kInvalid, hipMemPoolExportPointer(&token, bad));
    FAILS(kInvalid, hipMemRetainAllocationHandle(&memory, bad));
    FAILS(kInvalid, hipIpcGetMemHandle(&handle, bad));
  }
}

CASE(pointer_attributes_and_ranges_describe_each_kind_of_memory) {
  for (Kind kind : kKinds) {
    char* at = allocate(kind);
    hipPointerAttribute_t got;
    OK(hipPointerGetAttributes(&got, at + 100));
    if (kind == Kind::pageable) {
      CHECK(got.type == hipMemoryTypeUnregistered);
      continue;
    }
    CHECK(got.type == (kind == Kind::pinned ? hipMemoryTypeHost : hipMemoryTypeDevice));
    CHECK(got.device == 0 && got.devicePointer == at + 100 && !got.isManaged);
    void* base;
    size_t bytes;
    OK(hipMemGetAddressRange(&base, &bytes, at + kBytes - 1));
    CHECK(base == at && bytes == kBytes);
  }
}

CASE(a_bad_copy_or_fill_is_refused_and_writes_nothing) {
  char *small = on_gpu(KiB), *large = on_gpu(), *freed = on_gpu(), *host = pinned();
  OK(hipMemset(small, 1, KiB));
  OK(hipMemset(large, 2, kBytes));
  OK(hipFree(freed));
  FAILS(kInvalid, hipMemcpy(nullptr, host, 4, hipMemcpyHostToDevice));
  FAILS(kInvalid, hipMemcpy(small, nullptr, 4, hipMemcpyHostToDevice));
  FAILS(hipErrorInvalidMemcpyDirection, hipMemcpy(small, host, 4, hipMemcpyKind(9)));
  for (size_t bytes : {KiB + 1, SIZE_MAX}) {
    FAILS(kInvalid, hipMemcpy(small, large, bytes, hipMemcpyDeviceToDevice));
    FAILS(kInvalid, hipMemcpyAsync(large, small, bytes, hipMemcpyDeviceToDevice));
    FAILS(kInvalid, hipMemset(small, 0, bytes));
  }
  FAILS(kInvalid, hipMemsetD32(small, 0, SIZE_MAX / 4 + 2));
  for (char* bad : {(char*)nullptr, wild<char*>(), freed}) {
    FAILS(kInvalid, hipMemset(bad, 0, 4));
    FAILS(kInvalid, hipMemcpy(bad, host, 4, hipMemcpyHostToDevice));
    FAILS(kInvalid, hipMemcpy(host, bad, 4, hipMemcpyDeviceToHost));
  }
  OK(hipMemcpy(small, large, 0, hipMemcpyDeviceToDevice));
  OK(hipMemset(small, 0, 0));
  CHECK(all_bytes_are(small, KiB, 1) && all_bytes_are(large, kBytes, 2));
}

CASE(fills_of_each_width_touch_only_their_range) {
  char* at = on_gpu(16);
  OK(hipMemset(at, 0x101, 16));
  OK(hipMemsetD8(at + 1, 2, 1));
  OK(hipMemsetD16(at + 2, 0x0403, 2));
  OK(hipMemsetD32Async(at + 8, 0x08070605, 1, nullptr));
  OK(hipMemsetAsync(at + 13, 9, 2, nullptr));
  CHECK(contents(at, 16) == std::vector<char>{1, 2, 3, 4, 3, 4, 1, 1, 5, 6, 7, 8, 1, 9, 9, 1});
}

CASE(pitched_copies_and_fills_leave_the_padding_alone) {
  constexpr size_t kWidth = 37, kHeight = 5;
  char* rows;
  size_t pitch;
  OK(hipMallocPitch(&rows, &pitch, kWidth + 1, kHeight));
  OK(hipMemset(rows, 0, pitch * kHeight));
  auto expected = pattern(kWidth * kHeight, 1);
  OK(hipMemcpy2D(rows, pitch, expected.data(), kWidth, kWidth, kHeight, hipMemcpyHostToDevice));
  OK(hipMemset2D(rows + pitch, pitch, 0, 3, 2));
  for (size_t row : {1, 2}) std::fill_n(&expected[row * kWidth], 3, 0);
  std::vector<char> got(expected.size());
  OK(hipMemcpy2D(got.data(), kWidth, rows, pitch, kWidth, kHeight, hipMemcpyDeviceToHost));
  CHECK(got == expected);
  for (size_t row = 0; row < kHeight; ++row)
    CHECK(all_bytes_are(rows + row * pitch + kWidth, pitch - kWidth, 0));
  FAILS(hipErrorInvalidPitchValue,
        hipMemcpy2D(got.data(), kWidth - 1, rows, pitch, kWidth, kHeight, hipMemcpyDeviceToHost));
  FAILS(kInvalid, hipMemset2D(rows, pitch, 0, kWidth, kHeight + 1));
}

CASE(an_async_copy_from_pinned_memory_reads_when_its_stream_gets_there) {
  hipStream_t stream = new_stream();
  char *device = on_gpu(), *host = pinned();
  Gate gate;
  gate.block(stream);
  OK(hipMemcpyAsync(device, host, kBytes, hipMemcpyHostToDevice, stream));
  std::memset(host, 7, kBytes);
  gate.open();
  OK(hipStreamSynchronize(stream));
  CHECK(all_bytes_are(device, kBytes, 7));
}

CASE(pageable_memory_may_be_reused_as_soon_as_an_async_copy_returns) {
  hipStream_t stream = new_stream();
  char* device = on_gpu();
  std::vector<char> host(kBytes, 7);
  OK(hipLaunchHostFunc(stream, [](void*) { linger(); }, nullptr));
  OK(hipMemcpyAsync(device, host.data(), kBytes, hipMemcpyHostToDevice, stream));
  std::fill(host.begin(), host.end(), 0);
  OK(hipStreamSynchronize(stream));
  CHECK(all_bytes_are(device, kBytes, 7));
}
