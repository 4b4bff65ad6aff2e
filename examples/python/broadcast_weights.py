"""Gives every rank of a job the same weights, with one copy on each machine.

The first rank of each machine receives them straight into hipshare's memory and publishes them, and the
others attach. Start it on every machine with torchrun:

    torchrun --nnodes 2 --nproc-per-node 4 --rdzv-endpoint HOST:PORT --rdzv-backend c10d broadcast_weights.py
"""

import argparse
import os

import hipshare
import torch
import torch.distributed as dist


def load_weights() -> dict[str, torch.Tensor]:
    """Stands in for a checkpoint, which only rank 0 has."""
    return {"embedding": torch.arange(4096.0).reshape(64, 64), "bias": torch.ones(64, dtype=torch.float16)}


def receive_weights(leaders: dist.ProcessGroup) -> dict[str, hipshare.Tensor]:
    weights = load_weights() if dist.get_rank() == 0 else {}
    listing = [{name: (weight.shape, weight.dtype) for name, weight in weights.items()}]
    dist.broadcast_object_list(listing, src=0, group=leaders)
    pool = hipshare.Pool()
    tensors = {name: pool.empty(shape, dtype) for name, (shape, dtype) in listing[0].items()}
    for name, tensor in tensors.items():
        target = torch.from_dlpack(tensor)
        if name in weights:
            target.copy_(weights[name])
        dist.broadcast(target, src=0, group=leaders)
    return tensors


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--name", default="weights", help="the name to publish on this machine")
    parser.add_argument("--init-method", default="env://", help="how the ranks find each other")
    parser.add_argument("--transport", default="nccl" if hipshare.device_type() == "cuda" else "gloo")
    options = parser.parse_args()

    # The ranks of a machine share its GPU 0. NCCL allows one rank on a GPU, so only the leaders use it.
    rank, ranks = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    dist.init_process_group("gloo", options.init_method, rank=rank, world_size=ranks)
    leads = [False] * ranks
    dist.all_gather_object(leads, os.environ["LOCAL_RANK"] == "0")
    leaders = dist.new_group([other for other in range(ranks) if leads[other]], backend=options.transport)

    if leads[rank]:
        weights = hipshare.publish(options.name, receive_weights(leaders), copy=False)
    else:
        weights = hipshare.attach(options.name, timeout=600)
    total = sum(torch.from_dlpack(tensor).double().sum().item() for tensor in weights.values())
    print(f"rank {rank}: {len(weights)} tensors that add up to {total:.0f}")

    # A set ends with its last holder, so nobody leaves until all have attached.
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
