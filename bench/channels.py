"""Channels and queues beside torch.multiprocessing, and on cpu beside iceoryx2: python bench/channels.py

HIPSHARE_BACKEND chooses the device. Each round makes new tensors, fills them, sends them, and waits for the consumer
to read the last element of each. All replies come through the same pipe. A round's "delivery" is the part from the
call that sends until the consumer has PyTorch's tensors. The floor fills tensors that are shared already.
"""

import argparse
import ctypes
import importlib.util
import os
import statistics
import time
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from typing import Any

import hipshare
import torch
import torch.multiprocessing
from hipshare.torch import state_dict, wrap

DEVICE = hipshare.device_type()
FLOOR, TORCH = "floor: shared already", "torch.multiprocessing"
# The elements of each tensor, which are float32.
Sizes = dict[str, int]
MESSAGE = {"image": 4 << 20, "depth": 1920 * 1080, "boxes": 400}
# It returns the time at which it began to send.
Send = Callable[[Sizes, int], float]
# It returns the time at which it had the tensors, and the values.
Receive = Callable[[], tuple[float, list[float]]]


def fill(make: Callable[[int], Any], view: Callable[[Any], Any], sizes: Sizes, value: int) -> Any:
    """A tensor, or a dict of them with metadata."""
    tensors = {key: make(size) for key, size in sizes.items()}
    for tensor in tensors.values():
        view(tensor).fill_(value)
    if len(tensors) == 1:
        return tensors["image"]
    return {**tensors, "time": time.time(), "number": value, "camera": "front", "exposure": (0.01, 200)}


def timed(send: Callable[[Any], object], message: Any) -> float:
    began = time.perf_counter()
    send(message)
    return began


def read(message: Any) -> tuple[float, list[float]]:
    tensors = [message[key] for key in MESSAGE] if isinstance(message, dict) else [message]
    return time.perf_counter(), [tensor[-1].item() for tensor in tensors]


def fill_pytorchs(sizes: Sizes, value: int) -> Any:
    return fill(lambda size: torch.empty(size, device=DEVICE), lambda tensor: tensor, sizes, value)


def from_pool(send: Callable[[Any], object]) -> Send:
    pool = hipshare.Pool()
    return lambda sizes, value: timed(
        send, fill(lambda size: pool.empty(size, "float32"), wrap, sizes, value)
    )


def floor_sender(name: str, pipe: Any) -> Send:
    standing = {size: hipshare.Pool().empty(size, "float32") for size in MESSAGE.values()}
    views = wrap(standing)

    def announce(_: object) -> None:
        if DEVICE == "cuda":
            torch.cuda.synchronize()
        pipe.send(published.version)

    published = hipshare.publish(name, {key: standing[size] for key, size in MESSAGE.items()}, copy=False)
    return lambda sizes, value: timed(announce, fill(views.__getitem__, lambda view: view, sizes, value))


def floor_receiver(name: str, pipe: Any) -> Receive:
    shared = state_dict(hipshare.attach(name))
    return lambda: read(pipe.recv() and shared)


def torch_sender(name: str, pipe: Any) -> Send:
    return lambda sizes, value: timed(pipe.send, fill_pytorchs(sizes, value))


def torch_receiver(name: str, pipe: Any) -> Receive:
    return lambda: read(pipe.recv())


def channel_sender(name: str, pipe: Any) -> Send:
    return from_pool(hipshare.Sender(name).send)


def copying_sender(name: str, pipe: Any) -> Send:
    sender = hipshare.Sender(name)
    return lambda sizes, value: timed(sender.send, fill_pytorchs(sizes, value))


def channel_receiver(name: str, pipe: Any) -> Receive:
    receiver = hipshare.Receiver(name)
    return lambda: read(wrap(receiver.receive().message))


def queue_sender(name: str, pipe: Any) -> Send:
    return from_pool(hipshare.Queue(name).put)


def queue_receiver(name: str, pipe: Any) -> Receive:
    queue = hipshare.Queue(name)

    def receive() -> tuple[float, list[float]]:
        with queue.get() as item:
            return read(wrap(item.message))

    return receive


def iceoryx2_services(name: str) -> tuple[Any, Any]:
    import iceoryx2

    iceoryx2.set_log_level(iceoryx2.LogLevel.Error)
    node = iceoryx2.NodeBuilder.new().create(iceoryx2.ServiceType.Ipc)
    frames = node.service_builder(iceoryx2.ServiceName.new(name)).publish_subscribe(
        iceoryx2.Slice[ctypes.c_uint8]
    )
    # As the others' memory is aligned.
    frames = frames.payload_alignment(iceoryx2.Alignment.new(256))
    return frames.open_or_create(), node.service_builder(
        iceoryx2.ServiceName.new(name)
    ).event().open_or_create()


def iceoryx2_view(sample: Any) -> torch.Tensor:
    payload = sample.payload()
    return torch.frombuffer(
        (ctypes.c_uint8 * payload.len()).from_address(payload.as_ptr()), dtype=torch.float32
    )


def iceoryx2_sender(name: str, pipe: Any, notifies: bool = True) -> Send:
    frames, events = iceoryx2_services(name)
    publisher = frames.publisher_builder().initial_max_slice_len(4 * MESSAGE["image"]).create()
    notifier = events.notifier_builder().create()

    def send(sizes: Sizes, value: int) -> float:
        sample = publisher.loan_slice_uninit(4 * sizes["image"])
        iceoryx2_view(sample).fill_(value)
        began = time.perf_counter()
        sample.assume_init().send()
        if notifies:
            notifier.notify()
        return began

    return send


def iceoryx2_receiver(name: str, pipe: Any, sleeps: bool = True) -> Receive:
    frames, events = iceoryx2_services(name)
    subscriber, listener = frames.subscriber_builder().create(), events.listener_builder().create()

    def receive() -> tuple[float, list[float]]:
        while (sample := subscriber.receive()) is None:
            if sleeps:
                listener.blocking_wait()
        return read(iceoryx2_view(sample))

    return receive


METHODS: dict[str, tuple[Callable[[str, Any], Send], Callable[[str, Any], Receive]]] = {
    FLOOR: (floor_sender, floor_receiver),
    TORCH: (torch_sender, torch_receiver),
    "hipshare channel": (channel_sender, channel_receiver),
    "hipshare channel, copying PyTorch's": (copying_sender, channel_receiver),
    "hipshare queue": (queue_sender, queue_receiver),
    "iceoryx2, woken by an event": (iceoryx2_sender, iceoryx2_receiver),
    "iceoryx2, spinning": (
        partial(iceoryx2_sender, notifies=False),
        partial(iceoryx2_receiver, sleeps=False),
    ),
}


def consume(pipe: Any) -> None:
    torch.set_num_threads(1)
    while job := pipe.recv():
        method, name, rounds = job
        receive = METHODS[method][1](name, pipe)
        pipe.send("ready")
        for _ in range(rounds):
            pipe.send(receive())
        del receive


def compare(pipe: Any, title: str, sizes: Sizes, methods: list[str], rounds: int) -> None:
    times = defaultdict(list)
    for turn, method in enumerate(methods * 3):
        name = f"bench-{os.getpid()}-{len(title)}-{turn}"
        send = METHODS[method][0](name, pipe)
        pipe.send((method, name, rounds))
        pipe.recv()
        for value in range(rounds):
            start = time.perf_counter()
            began = send(sizes, value)
            arrived, values = pipe.recv()
            times[method].append((time.perf_counter() - start, arrived - began))
            assert values == [value] * len(sizes), f"{method} delivered the wrong values"
    medians = {method: [statistics.median(part) for part in zip(*taken)] for method, taken in times.items()}
    print(f"{title}, median of {3 * rounds}; a round and its delivery, with their speed beside torch's:")
    for method, parts in medians.items():
        columns = (f"{own * 1e6:9.0f} us {torchs / own:6.1f}x" for own, torchs in zip(parts, medians[TORCH]))
        print(f"  {method:38}", *columns)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=200)
    rounds = parser.parse_args().rounds
    torch.set_num_threads(1)
    context = torch.multiprocessing.get_context("spawn")
    pipe, other_end = context.Pipe()
    consumer = context.Process(target=consume, args=(other_end,))
    consumer.start()
    other_end.close()
    print(f"PyTorch {torch.__version__} on {torch.cuda.get_device_name() if DEVICE == 'cuda' else 'the CPU'}")
    methods = [method for method in METHODS if not method.startswith("iceoryx2")]
    compare(pipe, "Three tensors of 24 MiB in all, and metadata", MESSAGE, methods, rounds)
    if DEVICE == "cpu":
        has_iceoryx2 = importlib.util.find_spec("iceoryx2") is not None
        methods = [method for method in (METHODS if has_iceoryx2 else methods) if method != FLOOR]
        if not has_iceoryx2:
            print("iceoryx2 is left out; pip install iceoryx2")
        compare(pipe, "A frame of 16 MiB", {"image": 4 << 20}, methods, rounds)
        compare(pipe, "A frame of 4 KiB", {"image": 1 << 10}, methods, rounds)
    pipe.send(None)
    consumer.join()


if __name__ == "__main__":
    main()
