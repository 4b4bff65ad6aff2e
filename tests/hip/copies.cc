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

CASE(the_pointers_decide_where_a_copy_goes_whatever_its_direction_says) {
  char* device = on_gpu(KiB);
  const auto sent = pattern(KiB, 3);
  std::vector<char> halfway(KiB), got(KiB);
  OK(hipMemcpy(device, sent.data(), KiB, hipMemcpyDeviceToHost));
  OK(hipMemcpy(halfway.data(), device, KiB, hipMemcpyDeviceToDevice));
  OK(hipMemcpy(got.data(), halfway.data(), KiB, hipMemcpyHostToDevice));
  CHECK(got == sent);
  FAILS(kInvalid, hipMemset(got.data(), 0, KiB));
}

// Boxes

// A volume on the device, and the bytes that it should hold.
struct Volume {
  static constexpr hipExtent kSize{40, 6, 4};
  hipPitchedPtr at;
  std::vector<char> expected;

  explicit Volume(int seed) {
    OK(hipMalloc3D(&at, kSize));
    expected = pattern(at.pitch * kSize.height * kSize.depth, seed);
    OK(hipMemcpy(at.ptr, expected.data(), expected.size(), hipMemcpyHostToDevice));
  }

  size_t offset(size_t x, size_t y, size_t z) const { return (z * at.ysize + y) * at.pitch + x; }
  char* address(hipPos p) const { return static_cast<char*>(at.ptr) + offset(p.x, p.y, p.z); }

  template <class Value> void expect(hipPos p, hipExtent box, Value value) {
    for (size_t z = 0; z < box.depth; ++z)
      for (size_t y = 0; y < box.height; ++y)
        for (size_t x = 0; x < box.width; ++x) expected[offset(p.x + x, p.y + y, p.z + z)] = value(x, y, z);
  }

  bool is_right() const {
    OK(hipDeviceSynchronize());
    return contents(at.ptr, expected.size()) == expected;
  }
};

constexpr hipPos kFrom{3, 1, 0}, kTo{5, 2, 1};

static hipMemcpy3DParms runtime_box(const Volume& to, const Volume& from, hipExtent box) {
  return {nullptr, kFrom, from.at, nullptr, kTo, to.at, box, hipMemcpyDefault};
}

static HIP_MEMCPY3D driver_box(const Volume& to, const Volume& from, hipExtent box) {
  const size_t pitch = to.at.pitch, height = to.at.ysize;
  return {kFrom.x, kFrom.y, kFrom.z, 0, hipMemoryTypeDevice, nullptr, from.at.ptr, nullptr, pitch, height,
          kTo.x, kTo.y, kTo.z, 0, hipMemoryTypeUnified, nullptr, to.at.ptr, nullptr, pitch, height,
          box.width, box.height, box.depth};
}

static hipMemcpy3DBatchOp batched_box(const Volume& to, const Volume& from, hipExtent box) {
  hipMemcpy3DBatchOp copy{{hipMemcpyOperandTypePointer, {}}, {hipMemcpyOperandTypePointer, {}}, box,
                          hipMemcpySrcAccessOrderStream, 0};
  copy.src.op.ptr = {from.address(kFrom), from.at.pitch, from.at.ysize, {}};
  copy.dst.op.ptr = {to.address(kTo), to.at.pitch, to.at.ysize, {}};
  return copy;
}

CASE(each_description_of_a_box_moves_that_box_alone) {
  hipStream_t stream = new_stream();
  const Volume from(1);
  for (hipExtent box : {hipExtent{7, 3, 2}, hipExtent{7, 1, 3}, hipExtent{7, 4, 1}, hipExtent{7, 0, 2}}) {
    for (int form = 0; form < 6; ++form) {
      Volume to(100);
      const hipMemcpy3DParms plain = runtime_box(to, from, box);
      const HIP_MEMCPY3D driver = driver_box(to, from, box);
      hipMemcpy3DPeerParms peer{nullptr, kFrom, from.at, 0, nullptr, kTo, to.at, 0, box};
      hipMemcpy3DBatchOp batch = batched_box(to, from, box);
      OK(form == 0   ? hipMemcpy3D(&plain)
         : form == 1 ? hipMemcpy3DAsync_spt(&plain, nullptr)
         : form == 2 ? hipDrvMemcpy3D(&driver)
         : form == 3 ? hipDrvMemcpy3DAsync(&driver, stream)
         : form == 4 ? hipMemcpy3DPeer(&peer)
                     : hipMemcpy3DBatchAsync(1, &batch, nullptr, 0, stream));
      to.expect(kTo, box, [&](size_t x, size_t y, size_t z) {
        return from.expected[from.offset(kFrom.x + x, kFrom.y + y, kFrom.z + z)];
      });
      CHECK(to.is_right());
    }
  }
}

CASE(a_driver_rectangle_has_offsets_and_may_leave_a_pitch_out) {
  Volume to(0);
  const auto sent = pattern(7 * 3, 50);
  const hip_Memcpy2D copy{0, 0, hipMemoryTypeHost,   sent.data(), nullptr,   nullptr, 0,
                          5, 2, hipMemoryTypeDevice, nullptr,     to.at.ptr, nullptr, to.at.pitch, 7, 3};
  OK(hipMemcpyParam2D(&copy));
  to.expect({5, 2, 0}, {7, 3, 1}, [&](size_t x, size_t y, size_t) { return sent[y * 7 + x]; });
  CHECK(to.is_right());
}

CASE(fills_of_rectangles_and_boxes_touch_nothing_around_them) {
  Volume to(0);
  for (hipExtent box : {hipExtent{9, 6, 3}, hipExtent{11, 2, 4}}) {
    OK(hipMemset3D(to.at, int(box.width), box));
    to.expect({}, box, [&](auto...) { return char(box.width); });
  }
  OK(hipMemsetD2D16(to.address({20, 0, 0}), to.at.pitch, 0x0201, 3, 2));
  to.expect({20, 0, 0}, {6, 2, 1}, [](size_t x, auto...) { return char(x % 2 + 1); });
  OK(hipMemsetD2D32Async(to.address({28, 1, 2}), to.at.pitch, 0x04030201, 2, 4, nullptr));
  to.expect({28, 1, 2}, {8, 4, 1}, [](size_t x, auto...) { return char(x % 4 + 1); });
  CHECK(to.is_right());
}

CASE(a_box_that_does_not_fit_is_refused_and_writes_nothing) {
  const Volume to(0), from(1);
  const size_t pitch = to.at.pitch;
  for (hipExtent box : {hipExtent{pitch - kTo.x + 1, 1, 1}, hipExtent{1, 5, 2}, hipExtent{1, 1, 4},
                        hipExtent{SIZE_MAX, 2, 2}, hipExtent{2, SIZE_MAX, 1}, hipExtent{2, 2, SIZE_MAX}}) {
    const hipMemcpy3DParms plain = runtime_box(to, from, box);
    const HIP_MEMCPY3D driver = driver_box(to, from, box);
    FAILS(kInvalid, hipMemcpy3D(&plain));
    FAILS(kInvalid, hipDrvMemcpy3D(&driver));
  }
  for (hipExtent box : {hipExtent{pitch + 1, 1, 1}, hipExtent{1, 7, 2}, hipExtent{1, 2, 5},
                        hipExtent{2, 2, SIZE_MAX}})
    FAILS(kInvalid, hipMemset3D(to.at, 9, box));
  hipMemcpy3DParms copy = runtime_box(to, from, {1, 1, 1});
  copy.dstPos.z = SIZE_MAX / pitch;
  FAILS(kInvalid, hipMemcpy3D(&copy));
  copy.srcPtr = {};
  copy.srcArray = wild<hipArray_t>();
  FAILS(hipErrorNotSupported, hipMemcpy3D(&copy));
  FAILS(kInvalid, hipMemcpy3D(nullptr));
  CHECK(to.is_right());
  hipPitchedPtr huge;
  FAILS(hipErrorOutOfMemory, hipMalloc3D(&huge, {GiB, GiB, GiB}));
  FAILS(kInvalid, hipMalloc3D(&huge, {SIZE_MAX, 1, 1}));
}

// Batches and peers

CASE(a_batch_is_checked_whole_and_names_its_bad_copy) {
  hipStream_t stream = new_stream();
  char *device = on_gpu(2 * KiB), *host = pinned();
  OK(hipMemset(device, 1, 2 * KiB));
  OK(hipDeviceSynchronize());
  std::memset(host, 7, kBytes);
  void *to[] = {device, device + KiB}, *from[] = {host, host};
  size_t sizes[] = {KiB, KiB + 1}, first = 0, failed = 0;
  hipMemcpyAttributes attributes{hipMemcpySrcAccessOrderDuringApiCall, {}, {}, 0};
  FAILS(kInvalid, hipMemcpyBatchAsync(to, from, sizes, 2, &attributes, &first, 1, &failed, stream));
  OK(hipStreamSynchronize(stream));
  CHECK(failed == 1 && all_bytes_are(device, 2 * KiB, 1));
  FAILS(kInvalid, hipMemcpyBatchAsync(to, from, sizes, 0, nullptr, nullptr, 0, &failed, stream));
  CHECK(failed == SIZE_MAX);

  sizes[1] = KiB;
  OK(hipLaunchHostFunc(stream, [](void*) { linger(); }, nullptr));
  OK(hipMemcpyBatchAsync(to, from, sizes, 2, &attributes, &first, 1, &failed, stream));
  std::memset(host, 0, kBytes);
  OK(hipStreamSynchronize(stream));
  CHECK(all_bytes_are(device, 2 * KiB, 7));
}

__device__ char variable[KiB];

// Through every kind of memory of both devices in turn, on the stream of each, in one piece and in rows.
static void copy_through_both_devices() {
  simulate_devices(2);
  std::vector<char*> places;
  for (int device : {0, 1}) {
    OK(hipSetDevice(device));
    void *managed, *symbol;
    OK(hipMallocManaged(&managed, KiB));
    OK(hipGetSymbolAddress(&symbol, variable));
    places.insert(places.end(), {on_gpu(), pinned(), new char[KiB], (char*)managed, (char*)symbol});
  }
  char value = 0;
  for (int device : {0, 1}) {
    OK(hipSetDevice(device));
    for (char* from : places) {
      for (char* to : places) {
        if (from == to) continue;
        for (size_t width : {256, 200}) {
          std::vector<char> sent(KiB, ++value), got(KiB);
          OK(hipMemcpy(from, sent.data(), KiB, hipMemcpyDefault));
          OK(hipMemcpy2DAsync(to, 256, from, 256, width, 4, hipMemcpyDefault, nullptr));
          OK(hipMemcpy(got.data(), to, KiB, hipMemcpyDefault));
          CHECK(got[0] == value && got[768 + width - 1] == value);
        }
      }
    }
  }
}

CASE(any_stream_copies_between_any_devices_memory) { copy_through_both_devices(); }

CASE(copies_need_no_peers) {
  if (kOnCpu) SKIP("all of the cpu back end's devices are peers");
  setenv("AMD_STAND_IN_PEERS", "0", 1);
  copy_through_both_devices();
}

CASE(a_peer_copy_is_ordered_with_the_null_streams_of_both_devices) {
  simulate_devices(3);
  OK(hipSetDevice(1));
  int* source = from_malloc(KiB, 1);
  Gate gate;
  OK(hipSetDevice(2));
  int* target = from_malloc(KiB, 2);
  OK(hipSetDevice(1));
  gate.block(nullptr);
  stamp<<<1, 1>>>(source, 5);
  OK(hipSetDevice(0));
  FAILS(hipErrorInvalidDevice, hipMemcpyPeer(target, 3, source, 1, KiB));
  OK(hipMemcpyPeer(target, 2, source, 1, KiB));
  OK(hipSetDevice(2));
  add<<<1, 1>>>(target, 10);
  linger();
  gate.open();
  CHECK(first_word(target) == 15);
}
