"""Three workers ask for one model, and one of them builds it: python examples/python/shared_model.py"""

import multiprocessing
import os
from multiprocessing.synchronize import Barrier

import hipshare.torch
import torch


def build() -> torch.nn.Module:
    """Stands for loading, quantising and all else that is slow."""
    print("building")
    return torch.nn.TransformerEncoderLayer(512, 8).to(hipshare.device_type()).eval()


def worker(name: str, all_have_it: Barrier) -> None:
    model = hipshare.torch.shared_model(name, build)
    all_have_it.wait()  # a model lasts while any process has it
    with torch.no_grad():
        output = model(torch.ones(4, 512, device=hipshare.device_type()))
    print(f"worker {os.getpid()} gets {output[0, 0]:.6f}")


if __name__ == "__main__":
    context = multiprocessing.get_context("spawn")
    arguments = f"example {os.getpid()}", context.Barrier(3, timeout=120)
    workers = [context.Process(target=worker, args=arguments) for _ in range(3)]
    for process in workers:
        process.start()
    for process in workers:
        process.join()
    raise SystemExit(any(process.exitcode for process in workers))
