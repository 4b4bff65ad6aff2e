"""What the tests of `hipshare.torch.install()` share. It needs PyTorch.

That call changes a process for good, so each scenario has a new one. It is forked from one that has only imported
PyTorch, and may itself fork peers until it first uses a GPU.
"""

import functools
import inspect
import multiprocessing
import os
import signal
import sys
import traceback
from contextlib import suppress
from multiprocessing.reduction import ForkingPickler

import hipshare.torch
import pytest
import torch
from support import PATIENCE, Peer, need_gpu

MIB = 1 << 20
both_devices = pytest.mark.parametrize("where", ["cpu", "cuda"])


def scenario(function=None, *, installed=True):
    """Makes a test of a function that runs in a process of its own. Its `where` says what device it needs."""
    if function is None:
        return functools.partial(scenario, installed=installed)

    @functools.wraps(function)
    def test(**arguments):
        if arguments.get("where") == "cuda":
            need_gpu()
        starter = _starter()
        group = starter.ask((function.__module__, function.__name__, arguments, installed))
        try:
            finished = starter.pipe.poll(PATIENCE)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(group, signal.SIGKILL)
        failure = starter.receive()
        assert finished and not failure, failure

    return test


@functools.cache
def _starter():
    context = multiprocessing.get_context("spawn")
    starter = Peer(context, _start_scenarios, ())
    multiprocessing.util.Finalize(None, starter.kill, exitpriority=0)
    return starter


def _start_scenarios(pipe):
    torch.set_num_threads(1)
    while True:
        child = peer(_run, *pipe.recv())
        pipe.send(child.receive())
        try:
            failure = child.pipe.recv()
        except EOFError:
            failure = "the scenario's process died"
        pipe.send(failure)
        child.kill()


def _run(pipe, module, name, arguments, installed):
    os.setpgid(0, 0)
    pipe.send(os.getpid())
    try:
        __import__(module)
        if installed:
            hipshare.torch.install()
        inspect.unwrap(getattr(sys.modules[module], name))(**arguments)
        pipe.send(None)
    except BaseException:  # noqa: BLE001
        pipe.send(traceback.format_exc())


def peer(function, *arguments, method="fork"):
    return Peer(multiprocessing.get_context(method), function, arguments)


def obey(pipe):
    """A peer that calls each function that it is sent with a list of its own, and answers with the result."""
    kept = []
    while True:
        function, *arguments = pipe.recv()
        result = function(kept, *arguments)
        del arguments
        pipe.send(result)
        del result


def keep(kept, *tensors):
    kept.extend(tensors)


def give(kept):
    return kept


def values(kept):
    return [tensor.unique().tolist() for tensor in kept]


def fill(kept, value):
    for tensor in kept:
        tensor.fill_(value)
    return values(kept)


def make(_kept, size, value, where):
    return full(size, value, where)


def full(size, value, where):
    """A tensor of `size` bytes."""
    return torch.full((size // 4,), value, dtype=torch.int32, device=where)


def goes_through_hipshare(tensor):
    pickled = ForkingPickler.dumps(tensor)
    ForkingPickler.loads(pickled)
    return b"hipshare" in bytes(pickled)


def descriptors():
    return len(os.listdir("/proc/self/fd"))
