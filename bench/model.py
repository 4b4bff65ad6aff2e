"""Times a model's loading, a worker's restart and a follower's update: python bench/model.py [--gib 8] [--runs 5]

The model is transformers' Llama in bfloat16, with random weights. Imports and creating a context are left out of
every time. Needs PyTorch, transformers and safetensors; `loading.py` has the first part, and says what that times.
"""

import argparse
import multiprocessing
import os
import statistics
import time
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing.connection import Connection
from typing import Any

import hipshare.torch
import torch
from loading import hidden_size, time_loads
from transformers import LlamaConfig, LlamaForCausalLM

NAME = f"bench {os.getpid()}"
# This process never uses the device, so its children can.
CONTEXT = multiprocessing.get_context("fork")
# These stand for a training step. In the longer one the last version's memory goes back to the device.
STEP_SECONDS, LONG_STEP_SECONDS = 0.3, 3.0


def llama(gib: float) -> Any:
    hidden = hidden_size(gib)
    sizes = {"hidden_size": hidden, "intermediate_size": hidden * 10 // 3, "vocab_size": hidden * 25}
    heads = {"num_attention_heads": 24, "num_key_value_heads": 8}
    torch.set_default_dtype(torch.bfloat16)
    with torch.device(hipshare.device_type()):
        return LlamaForCausalLM(LlamaConfig(num_hidden_layers=32, **sizes, **heads)).eval()


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    _kept = work()
    if hipshare.device_type() == "cuda":
        torch.cuda.synchronize()
    return time.perf_counter() - start


def restart(gib: float) -> float:
    hipshare.Pool()
    torch.zeros(1, device=hipshare.device_type()).item()
    return seconds(lambda: hipshare.torch.shared_model(NAME, lambda: llama(gib), keep=True))


def time_restarts(gib: float, runs: int) -> list[float]:
    """Each worker is a new process, and the only one. The first builds the model."""
    times = []
    try:
        for _ in range(1 + runs):
            with ProcessPoolExecutor(1, CONTEXT) as worker:
                times.append(worker.submit(restart, gib).result())
    finally:
        with ProcessPoolExecutor(1, CONTEXT) as worker:
            worker.submit(hipshare.release, NAME).result()
    return times[1:]


def checksum(model: torch.nn.Module) -> list[int]:
    return [int(tensor.view(torch.int16).sum()) for tensor in model.state_dict().values()]


def rollout(gib: float, trainer: Connection) -> None:
    model = llama(gib)
    follower = hipshare.torch.follow(NAME, model, timeout=None)
    trainer.send("ready")
    while trainer.recv():
        trainer.send(seconds(follower.update))
    trainer.send(checksum(model))


def train(gib: float, runs: int, follower: Connection) -> dict[str, list[float]]:
    model = llama(gib)
    state = model.state_dict()
    twins = [torch.empty_like(tensor) for tensor in state.values()]
    size = sum(tensor.nbytes for tensor in twins)
    one, other = (torch.zeros(size, dtype=torch.uint8, device=hipshare.device_type()) for _ in range(2))
    published = hipshare.publish(NAME, state)
    follower.recv()

    def publish() -> None:
        nonlocal published
        published = hipshare.publish(NAME, state)

    def copy_each() -> None:
        for twin, tensor in zip(twins, state.values()):
            twin.copy_(tensor)

    times: defaultdict[str, list[float]] = defaultdict(list)

    def hand_over(pause: float, label: str) -> None:
        for tensor in state.values():
            tensor.add_(1)
        time.sleep(pause)
        times[f"publish{label}"].append(seconds(publish))
        follower.send(True)
        times[f"update{label}"].append(follower.recv())

    for _ in range(3 * runs):
        for title, job in ("a copy of each tensor", copy_each), ("one flat copy", lambda: one.copy_(other)):
            time.sleep(STEP_SECONDS)
            times[title].append(seconds(job))
        hand_over(STEP_SECONDS, "")
    for _ in range(runs):
        hand_over(LONG_STEP_SECONDS, " after a long step")
    follower.send(False)
    if follower.recv() != checksum(model):
        raise SystemExit("the follower has other weights than the trainer")
    return times


def time_updates(gib: float, runs: int) -> dict[str, list[float]]:
    """`update` is called when `publish` has returned, so no part of one hides behind the other."""
    one_end, other_end = CONTEXT.Pipe()
    follower = CONTEXT.Process(target=rollout, args=(gib, other_end), daemon=True)
    follower.start()
    other_end.close()
    with ProcessPoolExecutor(1, CONTEXT) as trainer:
        times = trainer.submit(train, gib, runs, one_end).result()
    follower.join()
    return times


def show(title: str, times: list[float]) -> float:
    median = statistics.median(times)
    print(f"{title:28}{median * 1e3:8.2f} ms ({min(times) * 1e3:.2f} to {max(times) * 1e3:.2f})", flush=True)
    return median


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gib", type=float, default=8, help="the model's size")
    parser.add_argument(
        "--runs", type=int, default=5, help="how many loads and restarts to take the median of"
    )
    options = parser.parse_args()
    gib, runs = options.gib, options.runs
    loads = {title: show(title, times) for title, times in time_loads(gib, runs).items()}
    for title in sorted(loads.keys() - {"hipshare.serve"}):
        print(f"serve is {loads[title] / loads['hipshare.serve']:.2f}x as fast as {title}")
    restarts = show("a worker's restart", time_restarts(gib, runs))
    print(f"a restart takes 1/{loads['safetensors'] / restarts:.0f} of safetensors' time")
    medians = {title: show(title, times) for title, times in time_updates(gib, runs).items()}
    for label in "", " after a long step":
        both = medians[f"publish{label}"] + medians[f"update{label}"]
        for title in "a copy of each tensor", "one flat copy":
            print(f"publish and update{label} take {both / medians[title] / 2:.2f}x twice {title}")


if __name__ == "__main__":
    main()
