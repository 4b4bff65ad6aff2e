"""Times `hipshare.serve` beside safetensors and fastsafetensors, for `model.py`.

It writes a bfloat16 checkpoint with a Llama's 291 tensors, which stays in the page cache. Each timed load is a
new process's first, and ends when PyTorch has every tensor on the device. Imports and creating the context are
left out. Needs PyTorch and safetensors; fastsafetensors is timed if it is installed and there is a GPU, with the
fastest of several settings. Fails if any loader's tensors differ.
"""

import itertools
import json
import math
import multiprocessing
import os
import random
import struct
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import hipshare
import torch
from hipshare.torch import wrap
from safetensors.torch import load_file

try:
    import fastsafetensors
except ImportError:
    fastsafetensors = None

Tensors = dict[str, torch.Tensor]
# It is given the file and the device.
Loader = Callable[[str, str], Tensors]

# What must last as long as the tensors.
kept: list[object] = []


def hidden_size(gib: float) -> int:
    return max(1, round(32 * math.sqrt(gib / 8))) * 96


def llama_shapes(gib: float) -> dict[str, list[int]]:
    hidden = hidden_size(gib)
    wide, narrow, words = hidden * 10 // 3, hidden // 3, hidden * 25
    layer = {
        "input_layernorm": [hidden],
        "post_attention_layernorm": [hidden],
        "self_attn.q_proj": [hidden, hidden],
        "self_attn.k_proj": [narrow, hidden],
        "self_attn.v_proj": [narrow, hidden],
        "self_attn.o_proj": [hidden, hidden],
        "mlp.gate_proj": [wide, hidden],
        "mlp.up_proj": [wide, hidden],
        "mlp.down_proj": [hidden, wide],
    }
    shapes = {f"model.layers.{number}.{part}": shape for number in range(32) for part, shape in layer.items()}
    shapes |= {"model.embed_tokens": [words, hidden], "model.norm": [hidden], "lm_head": [words, hidden]}
    return {f"{module}.weight": shape for module, shape in sorted(shapes.items())}


def write_checkpoint(file: Path, gib: float) -> None:
    header, size = {}, 0
    for name, shape in llama_shapes(gib).items():
        start, size = size, size + 2 * math.prod(shape)
        header[name] = {"dtype": "BF16", "shape": shape, "data_offsets": [start, size]}
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    # Its length is a prime, so that bytes in the wrong place change the sums.
    noise = random.randbytes(16_777_213)
    with file.open("wb") as out:
        out.write(struct.pack("<Q", len(text)) + text)
        for done in range(0, size, len(noise)):
            out.write(noise[: size - done])
        out.flush()
        os.fsync(out.fileno())


def with_hipshare(file: str, device: str) -> Tensors:
    return {name: wrap(tensor) for name, tensor in hipshare.serve(file, f"loading {os.getpid()}").items()}


def with_safetensors(file: str, device: str) -> Tensors:
    tensors = load_file(file, device=device)
    # On the CPU it only maps the file.
    return {name: tensor.clone() for name, tensor in tensors.items()} if device == "cpu" else tensors


def with_fastsafetensors(file: str, device: str, *, threads: int, bounce_mib: int) -> Tensors:
    # By default it bypasses the page cache.
    os.environ["FASTSAFETENSORS_ODIRECT"] = "0"
    loader = fastsafetensors.SafeTensorsFileLoader(
        None, device, bbuf_size_kb=bounce_mib << 10, max_threads=threads, nogds=True
    )
    loader.add_filenames({0: [file]})
    buffers = loader.copy_files_to_device()
    kept.extend([loader, buffers])
    return {name: buffers.get_tensor(name) for name in loader.get_keys()}


def first_load(loader: Loader, file: str) -> tuple[float, dict[str, int]]:
    """The seconds that it took, and a sum of each tensor."""
    device = "cuda:0" if hipshare.device_type() == "cuda" else "cpu"
    hipshare.Pool()
    torch.zeros(1, device=device).item()
    start = time.perf_counter()
    tensors = loader(file, device)
    if device != "cpu":
        torch.cuda.synchronize()
    taken = time.perf_counter() - start
    return taken, {name: int(tensor.view(torch.int32).sum()) for name, tensor in tensors.items()}


def in_new_process(loader: Loader, file: Path) -> tuple[float, dict[str, int]]:
    # This process never uses the device, so its children can.
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as process:
        return process.submit(first_load, loader, str(file)).result()


def tune_fastsafetensors(file: Path) -> Loader:
    times: dict[Loader, float] = {}
    for threads, bounce in itertools.product([8, 12, 16], [16, 32, 48, 64, 128]):
        loader = partial(with_fastsafetensors, threads=threads, bounce_mib=bounce)
        times[loader] = in_new_process(loader, file)[0]
        print(f"fastsafetensors with {loader.keywords}: {times[loader]:.3f} s", flush=True)
    return min(times, key=times.__getitem__)


def time_loads(gib: float, runs: int) -> dict[str, list[float]]:
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as process:
        backend = process.submit(hipshare.backend).result()
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "model.safetensors")
        write_checkpoint(file, gib)
        size = file.stat().st_size
        _, expected = in_new_process(with_safetensors, file)
        loaders: dict[str, Loader] = {"hipshare.serve": with_hipshare, "safetensors": with_safetensors}
        if fastsafetensors and backend == "cuda":
            loaders["fastsafetensors"] = tune_fastsafetensors(file)
        times: dict[str, list[float]] = {title: [] for title in loaders}
        for _, (title, loader) in itertools.product(range(runs), loaders.items()):
            taken, sums = in_new_process(loader, file)
            if sums != expected:
                sys.exit(f"{title} gave other tensors than safetensors did at first")
            times[title].append(taken)
    print(f"{size / 2**30:.2f} GiB in {len(expected)} tensors, {backend} back end")
    return times
