"""Passes a frame to a worker through a queue, and publishes it by name. Needs PyTorch."""

import multiprocessing

import hipshare
import torch


def worker(queue: "multiprocessing.Queue[hipshare.Tensor]") -> None:
    frame = torch.from_dlpack(queue.get())  # the sender's memory, not a copy
    weights = hipshare.attach("model")  # in any process: a mapping of read-only tensors
    print(frame.device, frame.float().mean().item(), weights["w"])


if __name__ == "__main__":
    context = multiprocessing.get_context("spawn")
    queue = context.Queue()
    image = torch.full((1080, 1920, 3), 7, dtype=torch.uint8)

    pool = hipshare.Pool()
    frame = pool.empty((1080, 1920, 3), "uint8")  # a hipshare.Tensor
    torch.from_dlpack(frame).copy_(image)
    queue.put(frame)
    published = hipshare.publish("model", {"w": frame})

    process = context.Process(target=worker, args=(queue,))
    process.start()
    process.join()
    raise SystemExit(process.exitcode)
