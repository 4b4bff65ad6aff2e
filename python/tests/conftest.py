import multiprocessing
import os
import signal
import sys
import uuid
from importlib.util import find_spec

import hipshare
import pytest
from support import Peer, need_cpu, need_gpu


def pytest_configure():
    """A PyTorch that cannot use the GPU that was asked for counts as none, so its tests skip."""
    if os.environ.get("HIPSHARE_BACKEND") in ("cuda", "amd") and find_spec("torch"):
        import torch

        if not (torch.version.cuda or torch.version.hip):
            sys.modules["torch"] = None


@pytest.fixture
def device():
    return hipshare.device_type()


@pytest.fixture
def cpu():
    need_cpu()


@pytest.fixture
def gpu():
    need_gpu()


@pytest.fixture
def ctrl_c():
    """A shell starts its background jobs with the signal ignored."""
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, previous)


@pytest.fixture
def pool():
    return hipshare.Pool()


@pytest.fixture
def name():
    return f"test-{uuid.uuid4()}"


@pytest.fixture
def start():
    """Starts `function(pipe, *arguments)` in a new process, which is killed when the test ends."""
    peers = []

    def start(function, *arguments, method="spawn"):
        peers.append(Peer(multiprocessing.get_context(method), function, arguments))
        return peers[-1]

    yield start
    for peer in peers:
        peer.kill()
