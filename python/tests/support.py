"""What the tests share. HIPSHARE_BACKEND chooses the back end, as for any program."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import hipshare
import numpy as np
import pytest

# Only a hang should meet it.
PATIENCE = float(os.environ.get("TEST_PATIENCE", "120"))
ROOT = Path(__file__).parents[2]


def on_gpu():
    return hipshare.device_type() == "cuda"


def need_gpu():
    if not on_gpu():
        pytest.skip("needs a GPU")


def need_cpu():
    if on_gpu():
        pytest.skip("needs the cpu back end")


def arrays():
    """The library whose arrays live where the back end's tensors do."""
    return pytest.importorskip("cupy") if on_gpu() else np


def read(tensor):
    return np.from_dlpack(tensor, device="cpu", copy=True)


def numbers(count, dtype="int32"):
    return hipshare.share(np.arange(count, dtype=dtype))


def eventually(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def run_python(*arguments, cwd=None, **variables):
    """Runs a new interpreter, which must succeed, and returns what it printed."""
    command = [sys.executable, *arguments]
    done = subprocess.run(
        command,
        env=os.environ | variables,
        cwd=cwd,
        capture_output=True,
        text=True,
        timeout=PATIENCE,
        check=False,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def ps():
    return json.loads(subprocess.run(["hipshare", "ps", "--json"], capture_output=True, check=True).stdout)


def awaited(kind, name):
    """The processes that `hipshare ps` says are waited for."""
    waits = [wait for wait in ps()["waits"] if wait["kind"] == kind and wait["name"].startswith(name)]
    return [party["pid"] for wait in waits for party in wait["on"]]


class Peer:
    def __init__(self, context, function, arguments):
        self.pipe, other_end = context.Pipe()
        self.process = context.Process(target=function, args=(other_end, *arguments))
        self.process.start()
        other_end.close()

    def receive(self):
        assert self.pipe.poll(PATIENCE)
        return self.pipe.recv()

    def ask(self, message=None):
        self.pipe.send(message)
        return self.receive()

    def kill(self):
        self.process.kill()
        self.process.join()


def hold(pipe):
    """A peer that keeps the first tensor that it is sent. It answers with the values, or sends it "back"."""
    tensor = request = pipe.recv()
    while True:
        pipe.send(tensor if request == "back" else read(tensor).tolist())
        request = pipe.recv()
