"""One torch.multiprocessing program, without and with `hipshare.torch.install()`: python bench/install.py

Each run is a new process, and the two kinds take turns. The queue carries CUDA tensors if there is a GPU.
It takes about two minutes there.
"""

import argparse
import json
import statistics
import subprocess
import sys
import time
from typing import Any

import torch
import torch.multiprocessing
from torch.utils.data import DataLoader, Dataset

SIZES = {"4 KiB": 4 << 10, "16 MiB": 16 << 20}
WARM_UP, DEPTH = 20, 4
IMAGE, BATCH = (3, 224, 224), 64


def consume(frames: Any, answers: Any) -> None:
    torch.set_num_threads(1)
    while (frame := frames.get()) is not None:
        last = frame[-1].item()
        del frame
        answers.put(last)


def time_queue(device: str, rounds: int) -> dict[str, float]:
    """Each round puts a new tensor, and gets its last element back: at once, or some rounds later."""
    context = torch.multiprocessing.get_context("spawn")
    frames, answers = context.Queue(), context.Queue()
    consumer = context.Process(target=consume, args=(frames, answers), daemon=True)
    consumer.start()
    results = {}
    for label, size in SIZES.items():
        times = []
        for value in range(WARM_UP + rounds):
            start = time.perf_counter()
            frames.put(torch.full((size // 4,), value, dtype=torch.int32, device=device))
            assert answers.get() == value
            times.append(time.perf_counter() - start)
        results[f"Queue, {label} on {device}, one at a time"] = statistics.median(times[WARM_UP:])
        start = time.perf_counter()
        for value in range(rounds + DEPTH):
            if value < rounds:
                frames.put(torch.full((size // 4,), value, dtype=torch.int32, device=device))
            if value >= DEPTH:
                assert answers.get() == value - DEPTH
        results[f"Queue, {label} on {device}, {DEPTH} ahead"] = (time.perf_counter() - start) / rounds
    frames.put(None)
    consumer.join()
    return results


class Images(Dataset):  # type: ignore[misc]
    def __init__(self, count: int) -> None:
        self.count = count

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, index: int) -> tuple[torch.Tensor, int]:
        return torch.full(IMAGE, float(index)), index


def time_loader(batches: int, workers: int) -> dict[str, float]:
    """A whole epoch, with the start and the end of its workers."""
    start, seen = time.perf_counter(), 0
    for images, labels in DataLoader(Images(batches * BATCH), BATCH, num_workers=workers):
        assert labels.tolist() == images[:, -1, -1, -1].tolist() == list(range(seen, seen + BATCH))
        seen += BATCH
    assert seen == batches * BATCH
    return {f"DataLoader, a batch of 37 MiB, {workers} workers": (time.perf_counter() - start) / batches}


def program(options: argparse.Namespace) -> dict[str, float]:
    torch.set_num_threads(1)
    results = time_queue("cuda", options.rounds) if torch.cuda.is_available() else {}
    return results | time_queue("cpu", options.rounds // 20) | time_loader(options.batches, options.workers)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=2000)
    parser.add_argument("--batches", type=int, default=60)
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--only", choices=["plain", "installed"], help="run the program once, and print JSON")
    options = parser.parse_args()
    if options.only == "installed":
        import hipshare.torch

        hipshare.torch.install()
    if options.only:
        print(json.dumps(program(options)))
        return
    runs: dict[str, list[dict[str, float]]] = {"plain": [], "installed": []}
    for _ in range(options.runs):
        for kind, results in runs.items():
            results.append(json.loads(subprocess.check_output([sys.executable, *sys.argv, "--only", kind])))
    machine = torch.cuda.get_device_name() if torch.cuda.is_available() else "the CPU"
    print(f"PyTorch {torch.__version__} on {machine}; medians of {options.runs} runs")
    print(f"{'':48}{'PyTorch':>12}{'install()':>12}")
    for label in runs["plain"][0]:
        plain, installed = (statistics.median(run[label] for run in results) for results in runs.values())
        print(f"{label:48}{plain * 1e6:9.0f} µs{installed * 1e6:9.0f} µs{plain / installed:7.1f}x")


if __name__ == "__main__":
    main()
