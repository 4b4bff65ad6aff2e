"""Pickles whose sender has gone. Each test is a program of its own, which forks before its first call."""

import textwrap

import pytest
from support import need_cpu, run_python

START = """
import multiprocessing, os, pickle, signal, subprocess, sys
import hipshare, numpy as np

def make(value):
    return hipshare.share(np.full(1000, value))

def value_of(tensor):
    (value,) = set(np.asarray(tensor).tolist())
    return value

def produce(queue):
    for value in range(5):
        queue.put(make(value))

def pickled(value):
    return pickle.dumps(make(value))

class Rebuilt:
    def __init__(self, *reduced):
        self.reduced = reduced

    def __reduce__(self):
        return self.reduced

def array_of(function, arguments):
    return Rebuilt(np.from_dlpack, (Rebuilt(function, arguments),))

def be_killed(pipe):
    pipe.send(make(1).__reduce_ex__(4))
    os.kill(os.getpid(), signal.SIGKILL)

def pipe_of_a_killed_sender():
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    victim = context.Process(target=be_killed, args=(theirs,))
    victim.start()
    victim.join()
    return ours, theirs

if __name__ == "__main__":
"""
METHODS = ["fork", "forkserver", "spawn"]


@pytest.fixture
def run(tmp_path):
    def run(body, *arguments):
        (tmp_path / "program.py").write_text(START + textwrap.indent(textwrap.dedent(body), "    "))
        return run_python(tmp_path / "program.py", *arguments).strip()

    return run


@pytest.mark.parametrize("method", METHODS)
def test_a_producer_may_be_joined_before_its_queue_is_read(run, method):
    body = """
    context = multiprocessing.get_context(sys.argv[1])
    queue = context.Queue()
    producer = context.Process(target=produce, args=(queue,))
    producer.start()
    producer.join()
    print([value_of(queue.get()) for _ in range(5)])
    """
    assert run(body, method) == "[0, 1, 2, 3, 4]"


@pytest.mark.parametrize("method", METHODS)
def test_a_pool_may_replace_its_workers(run, method):
    if method == "fork":
        # Later workers are forked after this side has opened a tensor.
        need_cpu()
    body = """
    with multiprocessing.get_context(sys.argv[1]).Pool(2, maxtasksperchild=1) as pool:
        tensors = pool.map(make, range(6), chunksize=1)
    print([value_of(tensor) for tensor in tensors])
    """
    assert run(body, method) == "[0, 1, 2, 3, 4, 5]"


@pytest.mark.parametrize(
    "ending", ["pass", "sys.exit(3)", "raise ValueError", "raise KeyboardInterrupt", "os._exit(0)"]
)
def test_a_pickle_outlasts_any_ending_but_a_kill_and_keeps_no_pipe_open(run, ending):
    body = """
    code = "import os, sys, program; os.write(1, program.pickled(7));" + sys.argv[1]
    sender = subprocess.run([sys.executable, "-c", code], capture_output=True, cwd=sys.path[0])
    print(value_of(pickle.loads(sender.stdout)))
    """
    assert run(body, ending) == "7"


@pytest.mark.parametrize("direction", ["result", "task", "array"])
def test_a_killed_senders_tensor_raises_and_its_pool_goes_on(run, direction):
    body = """
    ours, theirs = pipe_of_a_killed_sender()
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        try:
            if sys.argv[1] == "result":
                value_of(pool.apply(Rebuilt, ours.recv()))
            elif sys.argv[1] == "array":
                pool.apply(array_of, ours.recv())
            else:
                pool.apply(value_of, (Rebuilt(*ours.recv()),))
        except hipshare.PeerExitedError:
            print(value_of(pool.apply(make, (2,))))
    """
    assert run(body, direction) == "2"


def test_a_pool_goes_on_when_a_lost_tensor_is_the_first_that_it_knows_of_hipshare():
    script = """
import multiprocessing, pickle, subprocess, sys
code = "import hipshare, os, pickle; os.write(1, pickle.dumps(hipshare.Pool().zeros(1, 'int8'))); os.kill(os.getpid(), 9)"
pickled = subprocess.run([sys.executable, "-c", code], capture_output=True).stdout
class Lost:
    def __reduce__(self):
        import hipshare, pickletools
        return hipshare._native._open, tuple(it for _, it, _ in pickletools.genops(pickled) if type(it) is bytes)
with multiprocessing.get_context("fork").Pool(1) as pool:
    lost = pool.apply(Lost)
    try:
        lost.shape
    except RuntimeError as error:
        print(type(error).__name__, pool.apply(int))
"""
    assert run_python("-c", script) == "PeerExitedError 0\n"


def test_a_daemon_thread_may_be_waiting_at_the_exit():
    script = """
import ctypes, os, threading, time, hipshare
os.dup2(1, 2)
threading.Thread(target=hipshare.attach, args=("absent",), kwargs={"timeout": None}, daemon=True).start()
time.sleep(0.1)
libc = ctypes.CDLL(None)
libc.__cxa_atexit(libc.usleep, ctypes.c_void_p(300_000), None)
"""
    assert run_python("-c", script) == ""


def test_a_receive_that_is_a_pools_task_raises_as_any_other(run):
    body = """
    import multiprocessing.pool
    ours, theirs = pipe_of_a_killed_sender()
    theirs.send((7, 8, Rebuilt(*ours.recv())))
    try:
        multiprocessing.pool.ThreadPool(1).apply(ours.recv)
    except hipshare.PeerExitedError:
        print("raised")
    """
    assert run(body) == "raised"
