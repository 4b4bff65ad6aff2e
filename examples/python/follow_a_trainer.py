"""Two rollout workers follow a trainer's weights: python examples/python/follow_a_trainer.py"""

import multiprocessing
import os

import hipshare.torch
import torch

STEPS = 5


def new_policy() -> torch.nn.Module:
    return torch.nn.Linear(8, 1).to(hipshare.device_type())


def rollout(name: str) -> None:
    policy = new_policy()
    follower = hipshare.torch.follow(name, policy, timeout=120)
    while True:
        step, action = follower.metadata["step"], policy(torch.ones(8, device=hipshare.device_type()))
        print(f"worker {os.getpid()} acts {action.item():.3f} with the weights of step {step}")
        if step == STEPS - 1:
            return
        follower.update(timeout=120)


def train(name: str) -> None:
    policy = new_policy()
    optimizer = torch.optim.SGD(policy.parameters(), lr=0.02)
    for step in range(STEPS):
        optimizer.zero_grad()
        (policy(torch.ones(8, device=hipshare.device_type())) - 1).square().backward()
        optimizer.step()
        published = hipshare.publish(name, policy.state_dict(), metadata={"step": step})
        # At first it waits for both to start. A worker that has ended is not waited for.
        published.wait_for_followers(2 if step == 0 else 0, timeout=120)


if __name__ == "__main__":
    context, name = multiprocessing.get_context("spawn"), f"policy {os.getpid()}"
    workers = [context.Process(target=rollout, args=(name,)) for _ in range(2)]
    for process in workers:
        process.start()
    train(name)
    for process in workers:
        process.join()
    raise SystemExit(any(process.exitcode for process in workers))
