"""What is particular to the amd back end. None of it needs a PyTorch for ROCm."""

import os
import pickle
import threading
import time
from ctypes import CDLL, POINTER, byref, c_int, c_size_t, c_void_p
from pathlib import Path

import hipshare
import pytest
from support import hold, numbers, read, run_python

ROCM = 10
NON_BLOCKING = 1


@pytest.fixture(autouse=True)
def amd():
    if hipshare.backend() != "amd":
        pytest.skip("needs the amd back end")


def runtimes():
    """The copies of AMD's HIP that this process has loaded."""
    return sorted({line.split()[-1] for line in Path("/proc/self/maps").open() if "/libamdhip64" in line})


def test_a_tensor_is_on_dlpacks_rocm_device_and_crosses_between_processes(start):
    tensor = numbers(3)
    assert (tensor.__dlpack_device__(), hipshare.device_type()) == ((ROCM, 0), "cuda")
    assert start(hold).ask(tensor) == read(tensor).tolist() == [0, 1, 2]


def test_it_is_the_default_where_the_only_gpu_is_amds():
    if Path("/dev/nvidiactl").exists():
        pytest.skip("this machine has NVIDIA's too")
    assert run_python("-c", "import hipshare; print(hipshare.backend())", HIPSHARE_BACKEND="") == "amd\n"


def test_the_runtime_that_pytorch_brings_is_used_before_pytorch_is_imported(tmp_path):
    (installed,) = map(Path, runtimes())
    folder = tmp_path / "torch/lib"
    folder.mkdir(parents=True)
    for library in installed.parent.glob("lib*.so*"):
        if not library.name.startswith("libamdhip64"):
            (folder / library.name).symlink_to(library)
    (folder / "libamdhip64.so").write_bytes(installed.read_bytes())
    (folder / "libtorch_hip.so").touch()
    (tmp_path / "torch/__init__.py").write_text("raise AssertionError")
    path = os.pathsep.join([str(tmp_path), str(Path(__file__).parent), os.environ.get("PYTHONPATH", "")])
    program = "from test_rocm import *; print(read(numbers(2)).tolist(), *runtimes())"
    output = run_python("-c", program, PYTHONPATH=path, HIPSHARE_BACKEND="")
    assert output == f"[0, 1] {folder / 'libamdhip64.so'}\n"


class OtherLibrary:
    """Uses the runtime as PyTorch does, on a stream of its own that waits until `release`."""

    def __init__(self):
        (path,) = runtimes()
        self.hip, self.stream, self.word = CDLL(path), c_void_p(), POINTER(c_int)()
        assert self.hip.hipStreamCreateWithFlags(byref(self.stream), NON_BLOCKING) == 0
        assert self.hip.hipHostMalloc(byref(self.word), c_size_t(4), 0) == 0
        self.word[0] = 0
        assert self.hip.hipStreamWaitValue32(self.stream, self.word, 1, 0, -1) == 0

    def take(self, tensor):
        return tensor.__dlpack__(stream=self.stream.value)

    def fill(self, tensor, value):
        assert self.hip.hipMemsetD32Async(c_void_p(tensor.data_ptr()), value, c_size_t(1), self.stream) == 0

    def release(self):
        self.word[0] = 1


def launch_after_a_pickle(pipe):
    tensor = numbers(1)
    other = OtherLibrary()
    other.take(tensor)
    other.fill(tensor, 6)
    pickle.dumps(tensor)
    time.sleep(0.2)  # for the wait that the pickle has begun
    other.fill(tensor, 7)
    other.release()
    pipe.send(read(tensor).tolist())


def take_twice(pipe):
    tensor = numbers(1)
    other = OtherLibrary()
    other.take(tensor)
    other.fill(tensor, 7)
    threading.Timer(0.2, other.release).start()
    other.take(tensor)
    pipe.send(read(tensor).tolist())


def test_another_library_can_launch_while_a_pickle_waits_for_its_work(start):
    assert start(launch_after_a_pickle).receive() == [7]


def test_threads_run_while_a_hand_over_waits_for_another_librarys_work(start):
    assert start(take_twice).receive() == [7]
