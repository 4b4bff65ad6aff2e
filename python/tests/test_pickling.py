import multiprocessing
import os
import pickle
import signal

import hipshare
import pytest
from support import arrays, eventually, hold, numbers, read, run_python


def filled(pool, value):
    tensor = pool.empty(1024, "int32")
    arrays().from_dlpack(tensor).fill(value)
    return tensor


def drain(pipe, queue, count):
    pipe.recv()
    pipe.send([set(read(queue.get()).tolist()) for _ in range(count)])
    pipe.recv()


@pytest.mark.parametrize("method", ["spawn", "forkserver"])
def test_a_tensor_may_be_dropped_as_soon_as_it_is_queued(pool, start, method):
    queue = multiprocessing.get_context(method).Queue()
    peer = start(drain, queue, 50, method=method)
    for value in range(50):
        queue.put(filled(pool, value))
    assert peer.ask() == [{value} for value in range(50)]
    eventually(lambda: pool.occupied == 0)


def test_a_peer_sees_later_writes_and_a_views_own_elements(start):
    array = arrays().from_dlpack(numbers(12)).reshape(3, 4)
    peer = start(hold)
    assert peer.ask(hipshare.share(array[1:, 1::2])) == [[5, 7], [9, 11]]
    array[2, 3] = -1
    assert int(array[2, 3]) == -1
    assert peer.ask() == [[5, 7], [9, -1]]


def make(pipe):
    pipe.recv()
    pipe.send(numbers(3))
    pipe.recv()


def test_a_tensor_is_passed_on_after_its_maker_has_died(start):
    maker, peer = start(make), start(hold)
    tensor = maker.ask()
    maker.kill()
    assert peer.ask(tensor) == [0, 1, 2]
    assert peer.ask("back").data_ptr() == tensor.data_ptr()


def test_a_killed_consumers_memory_returns(pool, start):
    peer = start(hold)
    peer.ask(filled(pool, 1))
    assert pool.occupied >= 4096
    peer.kill()
    eventually(lambda: pool.occupied == 0)


def pickle_one(pipe):
    pipe.send(pickle.dumps(numbers(3)))
    pipe.recv()


def test_a_pickle_whose_sender_was_killed_says_so(start):
    sender = start(pickle_one)
    pickled = sender.receive()
    sender.kill()
    with pytest.raises(hipshare.PeerExitedError, match="was killed"):
        pickle.loads(pickled)


def test_unpickling_gives_up_on_a_stopped_sender_and_can_be_repeated(start):
    sender = start(pickle_one)
    pickled = sender.receive()
    os.kill(sender.process.pid, signal.SIGSTOP)
    os.waitpid(sender.process.pid, os.WUNTRACED)
    with pytest.raises(TimeoutError, match="stopped"):
        pickle.loads(pickled)
    os.kill(sender.process.pid, signal.SIGCONT)
    assert read(pickle.loads(pickled)).tolist() == [0, 1, 2]


def test_an_unopened_pickle_expires():
    script = """
import pickle, time, hipshare
pool = hipshare.Pool()
pickled = pickle.dumps(pool.empty(1000, "uint8"))
while pool.occupied:
    time.sleep(0.05)
try:
    pickle.loads(pickled)
except hipshare.ExpiredError as error:
    print(error)
"""
    assert "HIPSHARE_PIN_SECONDS" in run_python("-c", script, HIPSHARE_PIN_SECONDS="1")


def test_a_cut_off_pickle_is_refused():
    reopen, (payload,) = numbers(3).__reduce_ex__(4)
    for length in range(len(payload)):
        with pytest.raises(ValueError):
            reopen(payload[:length])
    assert read(reopen(payload)).tolist() == [0, 1, 2]


def test_importing_starts_nothing():
    script = """
import os, sys
state = lambda: (os.listdir("/proc/self/task"), os.listdir("/proc/self/fd"))
before = state()
import hipshare
assert state() == before and not {"numpy", "torch"} & set(sys.modules)
assert "libcuda" not in open("/proc/self/maps").read()
if os.fork() == 0:
    print(hipshare.Pool().zeros(2, "int8").shape)
else:
    os.wait()
"""
    assert run_python("-c", script) == "(2,)\n"
