"""A camera, two detectors and a viewer: python examples/python/camera_pipeline.py

Kill any of the four processes whose ids it prints. That one is started again, and the rest go on. Ctrl-C ends it.

    capture ──▶ queue "frames" ──▶ detector, detector ──▶ queue "found" ──▶ viewer
       └──────────────────────── channel "live" ────────────────────────────┘
"""

import asyncio
import itertools
import os
import signal
import sys
import time
from collections.abc import Callable
from multiprocessing import connection, get_context
from multiprocessing.process import BaseProcess

import hipshare
import torch
from hipshare.torch import wrap

HEIGHT, WIDTH, SQUARE = 480, 640, 32


def say(line: str) -> None:
    """In one write, since all the processes print."""
    os.write(1, f"{line}\n".encode())


def capture(name: str) -> None:
    """Films a white square that moves, at 30 frames a second."""
    pool, frames = hipshare.Pool(), hipshare.Queue(f"{name} frames")
    with hipshare.Sender(f"{name} live", 1, when_full="drop_oldest") as live:
        for count in itertools.count():
            corner = (count % (HEIGHT - SQUARE), 3 * count % (WIDTH - SQUARE))
            image = pool.zeros((HEIGHT, WIDTH, 3), "uint8")
            wrap(image)[corner[0] : corner[0] + SQUARE, corner[1] : corner[1] + SQUARE] = 255
            shot = {"image": image, "time": time.time(), "corner": corner, "camera": os.getpid()}
            live.send(shot)
            try:
                frames.put(shot, timeout=0)
            except TimeoutError:
                pass  # a camera does not wait, so the detectors miss this frame
            time.sleep(1 / 30)


def detect(name: str) -> None:
    found = hipshare.Queue(f"{name} found")
    for item in hipshare.Queue(f"{name} frames"):
        with item:  # until the block has ended, a death gives the frame to the other detector
            shot = item.message
            bright = wrap(shot["image"])[..., 0].nonzero()
            box = torch.cat([bright.amin(0), bright.amax(0)])
            found.put({**shot, "box": box, "detector": os.getpid(), "attempts": item.attempts})


async def show_live(name: str) -> None:
    async for frame in await hipshare.Receiver.subscribe_async(f"{name} live", timeout=None, reconnect=True):
        if frame.restarted:
            say(f"viewer {os.getpid()}: the camera is back, as {frame.message['camera']}")


async def show_boxes(name: str) -> None:
    async for item in hipshare.Queue(f"{name} found"):
        with item:
            shot = wrap(item.message)
            top, left, bottom, right = shot["box"].tolist()
            assert (top, left) == shot["corner"] and shot["image"][top : bottom + 1, left : right + 1].all()
            say(
                f"viewer {os.getpid()}: detector {shot['detector']} found a square at {top}, {left} from camera "
                f"{shot['camera']}, in attempt {shot['attempts']}, after {time.time() - shot['time']:.3f} s"
            )


def view(name: str) -> None:
    async def both() -> None:
        await asyncio.gather(show_live(name), show_boxes(name))

    asyncio.run(both())


def start(role: Callable[[str], None], name: str) -> BaseProcess:
    process = get_context("spawn").Process(target=role, args=(name,), daemon=True)
    process.start()
    say(f"started {role.__name__} as {process.pid}")
    return process


def main() -> None:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    name, roles = f"pipeline {os.getpid()}", [capture, detect, detect, view]
    queues = [hipshare.Queue(f"{name} {what}", capacity=8) for what in ("frames", "found")]
    processes = [start(role, name) for role in roles]
    try:
        while True:
            connection.wait([process.sentinel for process in processes])
            processes = [it if it.is_alive() else start(role, name) for it, role in zip(processes, roles)]
    finally:
        for process in processes:
            process.kill()
            process.join()
        for queue in queues:  # what is left would wait five minutes for another worker
            while queue.depth().waiting:
                queue.get().done()


if __name__ == "__main__":
    main()
