"""hipshare beside torch.multiprocessing, in one run: python bench/tensors.py

HIPSHARE_BACKEND chooses the device. Every method but the channel sends through the same pipe, and all
replies come through it.
"""

import argparse
import os
import statistics
import time
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import hipshare
import torch
import torch.multiprocessing
from hipshare.torch import wrap

ELEMENTS = (16 << 20) // 4
DEVICE = hipshare.device_type()
FLOOR, TORCH, CHANNEL = "floor: shared already", "torch.multiprocessing", "hipshare, wrap and a channel"
# How each method makes a torch tensor of what it is sent.
VIEWS: dict[str, Callable[[Any], Any]] = {
    TORCH: lambda tensor: tensor,
    "hipshare, torch.from_dlpack": torch.from_dlpack,
    "hipshare, hipshare.torch.wrap": wrap,
}


def synchronize() -> None:
    if DEVICE == "cuda":
        torch.cuda.synchronize()


def serve(pipe: Any) -> None:
    torch.set_num_threads(1)
    torch.zeros(1, device=DEVICE)
    hipshare.Pool().zeros(1, "uint8")
    pipe.send("ready")
    while job := pipe.recv():
        job[0](pipe, *job[1:])


def read_frames(pipe: Any, method: str, rounds: int, standing: hipshare.Tensor) -> None:
    shared = wrap(standing)
    view = VIEWS.get(method, lambda _: shared)
    if method == CHANNEL:
        with hipshare.Receiver(f"bench-{os.getppid()}") as receiver:
            pipe.send("ready")
            for _ in range(rounds):
                pipe.send(wrap(receiver.receive().tensor)[-1].item())
        return
    pipe.send("ready")
    for _ in range(rounds):
        pipe.send(view(pipe.recv())[-1].item())


def hand_off(pipe: Any, rounds: int) -> None:
    """Each round fills 16 MiB, sends it, and waits for the consumer to read the last element and let go."""
    pool = hipshare.Pool()
    standing = pool.empty(ELEMENTS, "float32")
    shared = wrap(standing)

    def produce(method: str, value: int) -> Any:
        if method == FLOOR:
            shared.fill_(value)
            synchronize()
            return value
        frame = torch.empty(ELEMENTS, device=DEVICE) if method == TORCH else pool.empty(ELEMENTS, "float32")
        (wrap if method == CHANNEL else VIEWS[method])(frame).fill_(value)
        return frame

    times = defaultdict(list)
    sender = hipshare.Sender(f"bench-{os.getpid()}")
    for method in [FLOOR, *VIEWS, CHANNEL] * 3:
        pipe.send((read_frames, method, rounds, standing))
        pipe.recv()
        send = sender.send if method == CHANNEL else pipe.send
        for value in range(rounds):
            start = time.perf_counter()
            send(produce(method, value))
            assert pipe.recv() == value, f"{method} delivered the wrong frame"
            times[method].append(time.perf_counter() - start)
    medians = {method: statistics.median(taken) for method, taken in times.items()}
    print(f"A 16 MiB hand-off, median of {3 * rounds}:")
    for method, median in medians.items():
        ratios = f"{medians[TORCH] / median:6.1f}x torch's speed {median / medians[FLOOR]:6.2f}x the floor"
        print(f"  {method:32}{median * 1e6:9.0f} us {ratios}")


def take_weights(pipe: Any, method: str, last: str) -> None:
    message = pipe.recv()
    view = VIEWS.get(method, lambda tensor: tensor)
    source = message if method == TORCH else hipshare.attach(message)
    weights = {name: view(tensor) for name, tensor in source.items()}
    pipe.send(torch.from_dlpack(weights[last])[0].item())
    del message, source, weights
    pipe.send("released")


def attach_many(pipe: Any, count: int) -> None:
    """From the sender's first step until the consumer has every tensor. Each method gets a new pool."""
    weights = {f"layer.{index}": torch.full((256,), float(index), device=DEVICE) for index in range(count)}
    print(f"Attaching {count} tensors of 1 KiB:")
    times = {}
    for method in [*VIEWS, "hipshare, as hipshare.Tensor"]:
        message: object = weights
        cost = ""
        if method != TORCH:
            pool = hipshare.Pool()
            tensors = {name: pool.empty(256, "float32") for name in weights}
            for name, tensor in tensors.items():
                wrap(tensor).copy_(weights[name])
            start = time.perf_counter()
            published = hipshare.publish(f"bench-{os.getpid()}", tensors, copy=False)
            message, cost = (
                published.name,
                f"   (published once, in {(time.perf_counter() - start) * 1e3:.0f} ms)",
            )
        pipe.send((take_weights, method, f"layer.{count - 1}"))
        start = time.perf_counter()
        pipe.send(message)
        assert pipe.recv() == count - 1
        times[method] = time.perf_counter() - start
        pipe.recv()
        print(
            f"  {method:32}{times[method] * 1e3:9.1f} ms {times[TORCH] / times[method]:6.1f}x torch's speed{cost}"
        )


def hold(pipe: Any) -> None:
    held = pipe.recv()
    pipe.send(len(held))
    pipe.recv()


def kill_consumer(pipe: Any, process: Any) -> None:
    """The consumer is the only holder of 256 MiB from each library when it is killed."""
    pool = hipshare.Pool()
    counters: dict[str, Callable[[], int]] = {"hipshare": lambda: pool.occupied}
    tensors = [pool.empty(256 << 20, "uint8")]
    if DEVICE == "cuda":
        torch.cuda.ipc_collect()
        before = torch.cuda.memory_allocated()
        tensors.append(torch.empty(256 << 20, dtype=torch.uint8, device=DEVICE))
        counters[TORCH] = lambda: torch.cuda.ipc_collect() or max(torch.cuda.memory_allocated() - before, 0)
    pipe.send((hold,))
    pipe.send(tensors)
    pipe.recv()
    tensors.clear()
    assert all(held() >= 256 << 20 for held in counters.values())
    process.kill()
    start = time.perf_counter()
    print("A killed consumer's 256 MiB:")
    for method, held in counters.items():
        while held() and time.perf_counter() - start < 2:
            time.sleep(0.001)
        verdict = "still held" if held() else "back"
        print(f"  {method:32}{verdict} after {(time.perf_counter() - start) * 1e3:.0f} ms")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=200)
    # On the CPU, PyTorch needs a descriptor for each tensor.
    parser.add_argument("--tensors", type=int, default=20_000 if DEVICE == "cuda" else 400)
    options = parser.parse_args()
    torch.set_num_threads(1)
    context = torch.multiprocessing.get_context("spawn")
    pipe, other_end = context.Pipe()
    consumer = context.Process(target=serve, args=(other_end,), daemon=True)
    consumer.start()
    other_end.close()
    print(f"PyTorch {torch.__version__} on {torch.cuda.get_device_name() if DEVICE == 'cuda' else 'the CPU'}")
    pipe.recv()
    hand_off(pipe, options.rounds)
    attach_many(pipe, options.tensors)
    kill_consumer(pipe, consumer)


if __name__ == "__main__":
    main()
