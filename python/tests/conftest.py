import multiprocessing
import signal
import uuid

import hipshare
import pytest
from support import Peer, need_cpu, need_gpu


@pytest.fixture
def device():
    return hipshare.backend()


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
