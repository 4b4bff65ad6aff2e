import copy

import hipshare
import numpy as np
import pytest
from support import arrays, numbers, on_gpu, read

TYPES = "bool uint8 uint16 uint32 uint64 int8 int16 int32 int64 float16 float32 float64 complex64 complex128"


def test_a_tensor_describes_itself(pool):
    tensor = pool.zeros((2, 3, 4), np.float32)
    assert (tensor.shape, tensor.strides, tensor.dtype) == ((2, 3, 4), (12, 4, 1), "float32")
    assert (tensor.nbytes, tensor.device, tensor.readonly) == (96, 0, False)
    assert repr(tensor) == f"hipshare.Tensor(shape=(2, 3, 4), dtype='float32', device={hipshare.backend()}:0)"
    assert not read(tensor).any()


@pytest.mark.parametrize("dtype", TYPES.split())
def test_each_type_keeps_its_values(dtype):
    values = np.arange(6).astype(dtype)
    tensor = hipshare.share(values)
    assert tensor.dtype == dtype
    np.testing.assert_array_equal(read(tensor), values, strict=True)


@pytest.mark.parametrize(
    "values",
    [
        np.array(2.5),
        np.zeros((3, 0, 2)),
        np.arange(24).reshape(2, 3, 4).transpose(2, 0, 1),
        np.arange(24).reshape(4, 6)[1:, ::2],
        np.arange(5)[::-1],
        np.broadcast_to(np.arange(3), (4, 3)),
    ],
    ids=["scalar", "empty", "transposed", "with gaps", "backwards", "broadcast"],
)
def test_any_layout_is_copied_rightly(values):
    np.testing.assert_array_equal(read(hipshare.share(values)), values, strict=True)


def test_an_array_is_the_tensors_memory_and_keeps_it(pool):
    tensor = pool.zeros(1000, "int32")
    array = arrays().from_dlpack(tensor)
    array[3] = 9
    assert read(tensor)[3] == 9
    del tensor
    assert pool.occupied >= 4000
    assert int(array[3]) == 9


@pytest.mark.parametrize("version", [None, (0, 8), (1, 0), (2, 0)])
def test_a_capsule_fits_its_consumer_and_frees_when_unused(pool, version):
    capsule = pool.empty(1000, "uint8").__dlpack__(max_version=version)
    assert ('"dltensor_versioned"' if version and version[0] else '"dltensor"') in repr(capsule)
    assert pool.occupied
    del capsule
    assert pool.occupied == 0


def test_a_library_that_knows_only_legacy_capsules_works_both_ways():
    class Old:
        def __init__(self, array):
            self.array = array
            self.__dlpack_device__ = array.__dlpack_device__

        def __dlpack__(self, stream=None):
            return self.array.__dlpack__(stream=stream)

    assert arrays().from_dlpack(Old(hipshare.share(Old(np.arange(3))))).tolist() == [0, 1, 2]


def test_a_view_is_shared_in_place_at_its_own_offset():
    whole = numbers(24)
    view = hipshare.share(arrays().from_dlpack(whole).reshape(4, 6)[1:, ::2].T, copy=False)
    assert (view.data_ptr() - whole.data_ptr(), view.shape, view.strides) == (24, (3, 3), (2, 6))
    assert read(view).tolist() == [[6, 12, 18], [8, 14, 20], [10, 16, 22]]


def test_copies_are_made_only_when_allowed_or_asked_for():
    tensor = numbers(4)
    assert hipshare.share(tensor).data_ptr() == tensor.data_ptr()
    for duplicate in hipshare.share(tensor, copy=True), copy.deepcopy(tensor):
        assert duplicate.data_ptr() != tensor.data_ptr()
        assert read(duplicate).tolist() == [0, 1, 2, 3]
    arrays().from_dlpack(tensor, copy=True)[0] = 5
    assert read(tensor)[0] == 0
    with pytest.raises(ValueError, match="takes a copy"):
        hipshare.share(arrays().arange(4), copy=False)


def test_only_a_gpu_tensor_has_the_cuda_array_interface(pool):
    assert hasattr(pool.empty(4, "float32"), "__cuda_array_interface__") == on_gpu()
    assert not hasattr(pool.empty(4, "bfloat16"), "__cuda_array_interface__")


def test_a_pool_stays_usable_after_meeting_its_limit():
    pool = hipshare.Pool(limit=8 << 20)
    with pytest.raises(MemoryError):
        pool.empty(9 << 20, "uint8")
    assert pool.empty(1 << 20, "uint8").nbytes == 1 << 20


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda pool: pool.empty((2, -1), "uint8"), ValueError, "negative"),
        (lambda pool: pool.empty((1 << 40, 1 << 40), "uint8"), ValueError, None),
        (lambda pool: pool.empty([1] * 99, "uint8"), ValueError, "dimensions"),
        (lambda pool: pool.empty(1 << 50, "uint8"), MemoryError, None),
        (lambda pool: pool.empty(2, "float31"), ValueError, "float31"),
        (lambda pool: pool.empty(2.5, "uint8"), TypeError, None),
        (lambda pool: pool.empty(2, "uint8").__dlpack__(dl_device=(7, 0)), BufferError, "device"),
        (lambda pool: hipshare.Pool(99), ValueError, "99"),
        (lambda pool: hipshare.share([1, 2]), TypeError, "__dlpack__"),
        (lambda pool: hipshare.attach("x", timeout=-1), ValueError, "timeout"),
    ],
)
def test_bad_input_is_refused_with_its_cause(pool, call, error, words):
    with pytest.raises(error, match=words):
        call(pool)
