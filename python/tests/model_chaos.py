"""Builders, publishers and followers that are killed at random: python model_chaos.py KILLS

Every weight of a model has one value, so any other shows a mix of two versions. Every wait has a timeout that only
a hang meets. One process of each role is never killed, and its use of memory and descriptors must stay flat.
"""

import collections
import itertools
import multiprocessing
import os
import random
import re
import sys
import time
from pathlib import Path

import hipshare.torch
import torch
from support import PATIENCE, on_gpu

MIB = 1 << 20
NAME = f"chaos {os.getpid()}"
# How long one key is asked for, before all go on to the next.
KEY_SECONDS = 0.4
# Nothing of a GPU has started here, so children can be forked, which spares each the import of PyTorch.
CONTEXT = multiprocessing.get_context("fork")


class Model(torch.nn.Module):
    def __init__(self, value, dtype=torch.float32):
        super().__init__()
        sizes = [3, MIB // 2, 100, MIB // 2, MIB // 4]
        tensors = [torch.full((size,), value, dtype=dtype, device=hipshare.device_type()) for size in sizes]
        self.register_buffer("buffer", tensors.pop())
        self.weights = torch.nn.ParameterList(tensors)
        self.tied = self.weights[1]
        self.value = value

    def check(self, value):
        found = {float(end) for tensor in self.state_dict().values() for end in tensor.aminmax()}
        assert found == {value}, f"a mix of versions: {found} for {value}"


def build_and_use(own):
    def build():
        own.is_building.value = True
        time.sleep(random.uniform(0, 0.05))
        return Model(random.randrange(1000))

    while True:
        key = int(time.monotonic() / KEY_SECONDS)
        model = hipshare.torch.shared_model(NAME, build, key=key, timeout=PATIENCE)
        own.is_building.value = False
        yield
        time.sleep(random.uniform(0, 0.1))
        model.check(model.value)


def publish(own):
    version = 0
    while True:
        value, dtype = random.randrange(1000), random.choice([torch.float32, torch.float64])
        tensors = random.choice([dict, iter])(Model(value, dtype).state_dict().items())
        options = {"dtype": torch.float32, "metadata": {"value": value}, "timeout": PATIENCE}
        published = hipshare.publish(NAME, tensors, **options)
        assert published.version > version, "a version went back"
        version = published.version
        yield
        published.wait_for_followers(timeout=PATIENCE)
        time.sleep(random.uniform(0, 0.02))


def follow(own):
    model = Model(-1)
    follower = hipshare.torch.follow(NAME, model, timeout=PATIENCE)
    while True:
        yield
        version = follower.version
        time.sleep(random.uniform(0, 0.005))
        model.check(follower.metadata["value"])
        assert follower.update(timeout=PATIENCE).version > version, "a version went back"


class Worker:
    def __init__(self, role):
        self.role = role
        self.has_started, self.is_building, self.steps = (CONTEXT.RawValue("q") for _ in range(3))
        self.process = CONTEXT.Process(target=self.run, daemon=True)
        self.process.start()

    def run(self):
        torch.set_num_threads(1)
        Model(0).check(0)
        self.has_started.value = True
        for _ in self.role(self):
            self.steps.value += 1

    def check(self):
        assert self.process.is_alive(), f"a process that was to {self.role.__name__} failed"

    def kill(self):
        self.check()
        self.process.kill()

    def usage(self):
        """Descriptors, MiB of its own host memory, and MiB of hipshare's that it has mapped on the cpu back end."""
        folder = Path(f"/proc/{self.process.pid}")
        blocks = re.findall(r"^(\w+)-(\w+) .*hipshare-block", (folder / "maps").read_text(), re.MULTILINE)
        own = re.search(r"RssAnon:\s*(\d+)", (folder / "status").read_text())
        mapped = sum(int(end, 16) - int(start, 16) for start, end in blocks)
        return len(os.listdir(folder / "fd")), int(own[1]) >> 10 if own else 0, mapped // MIB


def make_progress(workers, steps):
    goals, deadline = [worker.steps.value + steps for worker in workers], time.monotonic() + PATIENCE
    while any(worker.steps.value < goal for worker, goal in zip(workers, goals)):
        assert time.monotonic() < deadline, "a hang"
        for worker in workers:
            worker.check()
        time.sleep(0.01)


def kill_at_random(count, lasting, tally):
    victims = [Worker(role) for role in (build_and_use, build_and_use, publish, follow, follow)]
    dying = []
    for done in itertools.count(1):
        deadline = time.monotonic() + PATIENCE
        while not (running := [victim for victim in victims if victim.has_started.value]):
            assert time.monotonic() < deadline, "no process starts"
            time.sleep(0.01)
        time.sleep(random.uniform(0, 0.1))
        victim = random.choice(running)
        victim.kill()
        tally.update([victim.role.__name__], **{"in a build": victim.is_building.value})
        dying = [process for process in [*dying, victim.process] if process.is_alive()]
        victims[victims.index(victim)] = Worker(victim.role)
        if done % 25 == 0 or done == count:
            # Else a kill could hide a hang.
            make_progress(victims + lasting, 1)
        if done == count:
            break
    for victim in victims:
        victim.kill()
    for process in dying + [victim.process for victim in victims]:
        process.join()


def report_device_memory(pipe):
    while pipe.recv():
        free, total = torch.cuda.mem_get_info() if on_gpu() else (0, 0)
        pipe.send((total - free) // MIB)


def usage_at_rest(lasting, gauge):
    """The least of each figure, while the lasting processes work alone."""
    samples = []
    for _ in range(15):
        make_progress(lasting, 2)
        gauge.send(True)
        samples.append([*map(sum, zip(*(worker.usage() for worker in lasting))), gauge.recv()])
    return [min(figure) for figure in zip(*samples)]


def main():
    kills, tally = int(sys.argv[1]), collections.Counter()
    gauge, other_end = CONTEXT.Pipe()
    CONTEXT.Process(target=report_device_memory, args=(other_end,), daemon=True).start()
    lasting = [Worker(role) for role in (build_and_use, publish, follow)]
    kill_at_random(kills // 5, lasting, tally)
    before = usage_at_rest(lasting, gauge)
    kill_at_random(kills - kills // 5, lasting, tally)
    after = usage_at_rest(lasting, gauge)
    print(f"{kills} kills: {dict(tally)}; the lasting processes' steps: {[it.steps.value for it in lasting]}")
    # Pools keep some idle blocks, and the C library some of its heap.
    slack = {"descriptors": 12, "MiB on the host": 48, "MiB mapped": 160, "MiB on the GPU": 160}
    for (what, allowed), old, new in zip(slack.items(), before, after):
        print(f"{what}: {old} after a fifth of the kills, and {new} at the end")
        is_shared_with_other_tests = what == "MiB on the GPU" and not os.environ.get("TEST_WHOLE_GPU")
        assert new <= old + allowed or is_shared_with_other_tests, f"a leak of {what}"


if __name__ == "__main__":
    main()
