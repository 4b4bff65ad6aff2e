import ctypes
import gc
import os
import signal
import subprocess
import threading

import hipshare
import numpy as np
import pytest
from support import arrays, numbers, read

SOURCE = """
#include "unit.h"
__constant__ int offset;
template <class Number>
__global__ void scale(const Number* in, Number* out, float factor, bool adds, const int* absent) {
  const unsigned at = (blockIdx.y * gridDim.x + blockIdx.x) * blockDim.x + threadIdx.x;
  out[at] = in[at] * factor + (adds && !absent ? offset * UNIT : 0);
}
"""


@pytest.fixture(scope="module", autouse=True)
def cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HIPSHARE_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield


def compiled():
    options = {"headers": {"unit.h": "#define UNIT TEN"}, "options": ["-DTEN=10"], "exports": ["scale<int>"]}
    return hipshare.compile_module(SOURCE, **options)


def scale_in_place(pipe):
    frame = pipe.recv()
    compiled().kernel("scale<int>").launch(1, 8, frame, frame, np.float32(2), False, None)
    pipe.send(frame)


def test_a_kernel_works_on_tensors_and_arrays_that_processes_share(pool, start):
    module, out = compiled(), pool.zeros(8, "int32")
    module.write_variable("offset", ctypes.c_int(3))
    assert module.read_variable("offset") == np.int32(3).tobytes()
    scale, view = module.kernel("scale<int>"), arrays().from_dlpack(out)
    del module
    gc.collect()
    scale.launch((2, 2), 2, numbers(8), view, np.float32(3), True, None)
    assert view.tolist() == [30 + 3 * at for at in range(8)]
    peer = start(scale_in_place)
    answer = peer.ask(out)
    assert read(answer).tolist() == [60 + 6 * at for at in range(8)]


def test_a_file_is_loaded_and_its_blocks_wait_for_each_other(pool, tmp_path):
    source, code = tmp_path / "rotate.hip", tmp_path / "rotate $HOME.code"
    source.write_text("""#include <hip/hip_cooperative_groups.h>
    extern "C" __global__ void rotate(int* words) {
      words[blockIdx.x] = blockIdx.x;
      cooperative_groups::this_grid().sync();
      words[gridDim.x + blockIdx.x] = words[(blockIdx.x + 1) % gridDim.x];
    }""")
    subprocess.run(
        ["hipshare", "cc", "--backend", hipshare.backend(), "--genco", source, "-o", code], check=True
    )
    module = hipshare.load_module(code)
    assert module.kernel_names() == ["rotate"]
    rotate = module.kernel("rotate")
    blocks = rotate.resident_blocks(1)
    words = pool.zeros(2 * blocks + 2, "int32")
    rotate.launch(blocks, 1, words, cooperative=True)
    assert read(words)[blocks : 2 * blocks].tolist() == [*range(1, blocks), 0]
    with pytest.raises(ValueError, match="cooperative"):
        rotate.launch(blocks + 1, 1, words, cooperative=True)


def test_mistakes_are_errors_with_their_cause(tmp_path):
    with pytest.raises(ValueError, match=r"mine\.hip.2\b(.|\n)*undeclared"):
        hipshare.compile_module("\n__global__ void bad() { undeclared(); }", name="mine.hip")
    with pytest.raises(TypeError, match="list"):
        hipshare.compile_module(SOURCE, options="-O2")
    with pytest.raises(hipshare.NotFoundError, match="absent"):
        hipshare.load_module(tmp_path / "absent")
    with pytest.raises(hipshare.NotFoundError, match="scale"):
        compiled().kernel("scale")
    scale, words = compiled().kernel("scale<int>"), numbers(8)
    evens = arrays().from_dlpack(words)[::2]
    for error, cause, size, arguments in [
        (TypeError, "argument 3 is a float", 1, (words, words, 2.0)),
        (ValueError, "argument 3 .* 4 bytes, not 8", 1, (words, words, np.float64(2))),
        (ValueError, "argument 2", 1, (words, np.zeros(8, "int32"), np.float32(2))),
        (ValueError, "argument 1 is not contiguous", 1, (evens, words, np.float32(2))),
        (TypeError, "by itself", 1, ((words, words),)),
        (ValueError, "no size", -1, (words, words, np.float32(2))),
        (ValueError, "no size", (1, 1, 1, 1), (words, words, np.float32(2))),
    ]:
        with pytest.raises(error, match=cause):
            scale.launch(size, 1, *arguments, False, None)
    assert read(words).tolist() == list(range(8))
    scale.launch(1, 2, evens, words, np.float32(5), False, None, strided=True)
    assert read(words).tolist()[:3] == [0, 5, 2]


def test_a_compilation_answers_ctrl_c(tmp_path, monkeypatch, ctrl_c):
    silent = tmp_path / "silent"
    silent.write_text("#!/bin/sh\ncat >/dev/null\n")
    silent.chmod(0o755)
    monkeypatch.setenv("HIPSHARE_COMMAND", str(silent))
    with pytest.raises(KeyboardInterrupt):
        threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
        compiled()
