"""`hipshare.torch.install()`: processes that die, and memory that comes back."""

import multiprocessing
import os
import resource
from multiprocessing.reduction import ForkingPickler

import hipshare
import pytest
from support import PATIENCE, eventually

torch = pytest.importorskip("torch")
from install_support import (
    MIB,
    both_devices,
    descriptors,
    fill,
    full,
    give,
    keep,
    make,
    obey,
    peer,
    scenario,
    values,
)


@both_devices
@scenario
def test_a_tensor_outlives_its_killed_maker_and_is_passed_on(where):
    maker, last = peer(obey), peer(obey)
    tensor = maker.ask((make, MIB, 3, where))
    maker.kill()
    last.ask((keep, tensor))
    assert last.ask((values,)) == [[3]]
    last.ask((fill, 4))
    assert tensor.unique().tolist() == [4]


def pickle_one(_kept, where):
    return bytes(ForkingPickler.dumps(full(8, 1, where)))


class Lost:
    def __init__(self, pickled):
        self.pickled = pickled

    def __reduce__(self):
        return ForkingPickler.loads, (self.pickled,)


@both_devices
@scenario
def test_a_killed_senders_unopened_tensor_is_an_error_and_no_hang(where):
    sender = peer(obey)
    with multiprocessing.get_context("fork").Pool(1) as workers:
        pickled = sender.ask((pickle_one, where))
        sender.kill()
        with pytest.raises(hipshare.PeerExitedError):
            ForkingPickler.loads(pickled)
        with pytest.raises(hipshare.PeerExitedError):
            workers.apply_async(len, (Lost(pickled),)).get(PATIENCE)


def shared(size, value, where):
    return full(size, value, where).share_memory_()


@both_devices
@scenario
def test_a_consumers_bytes_stay_until_it_is_killed(where):
    consumer, tensor = peer(obey), shared(4 * MIB, 1, where)
    address = tensor.data_ptr()
    consumer.ask((keep, tensor))
    tensor.untyped_storage().resize_(0)

    def is_reused():
        if where == "cuda":
            torch.cuda.ipc_collect()
        return address in [other.data_ptr() for other in [shared(4 * MIB, 2, where) for _ in range(12)]]

    assert not is_reused() and consumer.ask((values,)) == [[1]]
    consumer.kill()
    eventually(is_reused)


def read_stream(pipe, frames, period):
    kept = {}
    for number, frame in enumerate(iter(frames.get, None)):
        assert frame[0] == number == frame[-1]
        if number % period == 0:
            kept[number] = frame
    pipe.send(all(frame.eq(number).all() for number, frame in kept.items()))


def reserved(where):
    if where == "cuda":
        return torch.cuda.memory_reserved()
    with open("/proc/self/maps") as maps:
        ranges = [line.split()[0].split("-") for line in maps if "hipshare-block" in line]
    assert ranges
    return sum(int(end, 16) - int(start, 16) for start, end in ranges)


@pytest.mark.parametrize("size, count, allowed", [(32 << 10, 4000, 32 * MIB), (8 * MIB, 400, 800 * MIB)])
@both_devices
@scenario
def test_a_long_stream_takes_flat_memory_though_some_is_kept(where, size, count, allowed):
    frames = multiprocessing.get_context("fork").Queue(4)
    consumer = peer(read_stream, frames, 40)
    for number in range(count):
        frames.put(full(size, number, where), timeout=PATIENCE)
        if number == count // 10:
            early = descriptors()
    assert reserved(where) <= allowed, reserved(where)
    assert descriptors() <= early + 16
    frames.put(None)
    assert consumer.receive()


@both_devices
@scenario
def test_thousands_of_tensors_take_few_descriptors_and_no_shared_files(where):
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
    torch.multiprocessing.set_sharing_strategy("file_system")
    other = peer(obey)
    other.ask((keep, *(full(64, number, where) for number in range(2000))))
    assert torch.cat(other.ask((give,)))[::16].tolist() == list(range(2000))
    assert not [name for name in os.listdir("/dev/shm") if name.startswith(f"torch_{os.getpid()}_")]


@scenario
def test_senders_that_come_and_go_leave_nothing():
    def use_one():
        sender = peer(obey)
        assert sender.ask((make, MIB, 1, "cpu")).sum() == MIB // 4
        sender.kill()
        sender.process.close()
        sender.pipe.close()

    use_one()
    before = descriptors()
    for _ in range(20):
        use_one()
    eventually(lambda: descriptors() <= before)
