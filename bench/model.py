"""Serves GPT-2 once to several workers, beside a direct load: python bench/model.py [FOLDER]

FOLDER holds config.json and model.safetensors. Without it, GPT-2 comes from the Hugging Face hub. Needs
PyTorch, transformers, and the `hipshare` command on the PATH. Fails if any worker's logits differ.
"""

import multiprocessing
import os
import re
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import hipshare
import torch
from hipshare.torch import wrap
from transformers import GPT2Config, GPT2LMHeadModel
from transformers.utils import cached_file

DEVICE = hipshare.backend()
TOKENS = [[464, 2068, 7586, 21831, 18045, 625, 262, 16931, 3290]]


def memory_in_use() -> int:
    """On a GPU, by all processes. On the CPU, by this one, apart from what it shares through hipshare."""
    if DEVICE == "cuda":
        torch.cuda.synchronize()
        free, total = torch.cuda.mem_get_info()
        return int(total - free)
    return (
        sum(map(int, re.findall(r"Rss(?:Anon|File):\s*(\d+)", Path("/proc/self/status").read_text()))) << 10
    )


def load(folder: str) -> tuple[Any, float]:
    start = time.perf_counter()
    model = GPT2LMHeadModel.from_pretrained(folder).to(DEVICE)
    if DEVICE == "cuda":
        torch.cuda.synchronize()
    return model, time.perf_counter() - start


def attach(folder: str, name: str) -> tuple[Any, float]:
    start = time.perf_counter()
    weights = {
        key.removeprefix("transformer."): wrap(tensor) for key, tensor in hipshare.attach(name).items()
    }
    taken = time.perf_counter() - start
    with torch.device("meta"):
        model = GPT2LMHeadModel(GPT2Config.from_pretrained(folder))
    assert not model.transformer.load_state_dict(weights, strict=False, assign=True).missing_keys
    model.lm_head.weight = model.transformer.wte.weight
    return model, taken


def work(pipe: Any) -> None:
    """Runs one job, and keeps its model until it is killed."""
    torch.set_num_threads(1)
    torch.set_grad_enabled(False)
    tokens = torch.tensor(TOKENS, device=DEVICE)
    # The libraries' own start-up is no part of either method.
    GPT2LMHeadModel(GPT2Config(n_layer=1, n_embd=24)).to(DEVICE).eval()(tokens)
    pipe.send("ready")
    job, *arguments = pipe.recv()
    before, start = memory_in_use(), time.perf_counter()
    model, taken = job(*arguments)
    whole = time.perf_counter() - start
    logits = model.eval()(tokens).logits.cpu().numpy().tobytes()
    pipe.send((logits, taken, whole, memory_in_use() - before))
    pipe.poll(None)


def main() -> None:
    source = sys.argv[1] if len(sys.argv) > 1 else "openai-community/gpt2"
    cached_file(source, "config.json")
    file = Path(cached_file(source, "model.safetensors"))
    folder, name = str(file.parent), f"gpt2-{os.getpid()}"
    context = multiprocessing.get_context("spawn")
    workers = []
    for _ in range(4):
        pipe, other_end = context.Pipe()
        process = context.Process(target=work, args=(other_end,), daemon=True)
        process.start()
        other_end.close()
        workers.append((pipe, process))
    for pipe, _ in workers:
        pipe.recv()

    def run(worker: int, title: str, *job: object) -> bytes:
        workers[worker][0].send(job)
        logits, taken, whole, grown = workers[worker][0].recv()
        print(
            f"{title:20}{taken * 1e3:9.1f} ms, a model after {whole * 1e3:7.1f} ms, {grown >> 20:4} MiB more memory"
        )
        return bytes(logits)

    print(f"{file.stat().st_size >> 20} MiB of weights, {DEVICE} back end")
    expected = run(0, "direct load", load, folder)
    start = time.perf_counter()
    server = subprocess.Popen(["hipshare", "serve", file, "--name", name], stdout=subprocess.DEVNULL)
    try:
        hipshare.attach(name, timeout=120)
        print(f"{'hipshare serve':20}{(time.perf_counter() - start) * 1e3:9.1f} ms")
        results = [
            run(1, "first worker", attach, folder, name),
            run(2, "second worker", attach, folder, name),
        ]
        workers[1][1].kill()
        workers[1][1].join()
        results.append(run(3, "restarted worker", attach, folder, name))
    finally:
        server.kill()
        server.wait()
    if any(logits != expected for logits in results):
        sys.exit("a worker's logits differ from those of the direct load")
    print("every worker's logits equal the direct load's, bit for bit")


if __name__ == "__main__":
    main()
