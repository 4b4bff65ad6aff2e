"""Nothing that a peer does, and no drop, spoils a CUDA graph capture."""

import os
import pickle
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import hipshare
import pytest
from support import eventually, need_gpu

torch = pytest.importorskip("torch")
# More than a pool keeps, so that its block goes back to the driver.
LARGE = 320 << 20


def large(pool):
    return torch.from_dlpack(pool.empty(LARGE, "uint8")).fill_(1)


def obey(pipe):
    """A peer that keeps the result of each call that it is sent, until it is sent None."""
    kept = []
    while True:
        call = pipe.recv()
        kept = [*kept, call[0](*call[1:])] if call else []
        pipe.send(None)


def publish_large(name):
    return hipshare.publish(name, {"w": large(hipshare.Pool())}, copy=False)


def a_tensor_is_dropped(pool, name, peer):
    return [large(pool)].clear


def a_tensor_is_dropped_by_another_thread(pool, name, peer):
    tensors = [large(pool)]
    return lambda: ThreadPoolExecutor().submit(tensors.clear).result()


def a_tensor_was_dropped_behind_slow_work(pool, name, peer):
    with torch.cuda.stream(torch.cuda.Stream()):
        tensor = large(pool)
        torch.cuda._sleep(200_000_000)
        tensor.fill_(2)
    return lambda: None


def a_tensor_that_only_hipshare_used_is_dropped_with_its_pool(pool, name, peer):
    return [hipshare.Pool().zeros(LARGE, "uint8")].clear


def an_attached_set_is_dropped(pool, name, peer):
    peer.ask((publish_large, name))
    tensors = [torch.from_dlpack(hipshare.attach(name)["w"])]
    peer.ask()
    return tensors.clear


def a_publisher_is_killed(pool, name, peer):
    peer.ask((publish_large, name))
    assert torch.from_dlpack(hipshare.attach(name)["w"])[0].item() == 1
    return peer.kill


def a_peer_opens_a_pickle_and_drops_it(pool, name, peer):
    pickled = pickle.dumps(hipshare.share(large(pool)))
    return lambda: (peer.ask((pickle.loads, pickled)), peer.ask())


def the_last_holder_is_killed(pool, name, peer):
    peer.ask((pickle.loads, pickle.dumps(hipshare.share(large(pool)))))
    return peer.kill


def a_peer_attaches_and_the_version_is_dropped(pool, name, peer):
    versions = [hipshare.publish(name, {"w": large(pool)}, copy=False)]
    return lambda: (peer.ask((hipshare.attach, name)), versions.clear(), peer.ask())


def a_subscriber_leaves_a_backlog(pool, name, peer):
    senders = [hipshare.Sender(name)]
    peer.ask((hipshare.Receiver, name))
    senders[0].send(hipshare.share(large(pool)))
    return lambda: (senders.clear(), peer.ask())


def the_processes_are_listed(pool, name, peer):
    return lambda: subprocess.run(["hipshare", "ps", str(os.getpid())], check=True, capture_output=True)


@pytest.mark.parametrize(
    "scene",
    [
        a_tensor_is_dropped,
        a_tensor_is_dropped_by_another_thread,
        a_tensor_was_dropped_behind_slow_work,
        a_tensor_that_only_hipshare_used_is_dropped_with_its_pool,
        an_attached_set_is_dropped,
        a_publisher_is_killed,
        a_peer_opens_a_pickle_and_drops_it,
        the_last_holder_is_killed,
        a_peer_attaches_and_the_version_is_dropped,
        a_subscriber_leaves_a_backlog,
        the_processes_are_listed,
    ],
)
def test_a_capture_survives_and_the_memory_comes_back(pool, name, start, scene):
    need_gpu()
    x, graph, stream = torch.ones(4, device="cuda"), torch.cuda.CUDAGraph(), torch.cuda.Stream()
    assert (x * 2 + 1).tolist() == [3] * 4
    during = scene(pool, name, start(obey))
    # `torch.cuda.graph` would first wait for the device.
    with torch.cuda.stream(stream):
        graph.capture_begin()
        y = x * 2
        during()
        time.sleep(0.6)
        z = y + 1
        graph.capture_end()
    graph.replay()
    assert z.tolist() == [3] * 4
    eventually(lambda: pool.occupied == 0)


def test_a_capture_that_the_default_stream_waits_for_survives_a_drop(pool):
    need_gpu()
    cupy = pytest.importorskip("cupy")
    x, tensors = cupy.ones(4), [pool.zeros(LARGE, "uint8")]
    cupy.add(x, x, out=x)
    with cupy.cuda.Stream(non_blocking=False) as stream:
        stream.begin_capture()
        cupy.add(x, x, out=x)
        tensors.clear()
        time.sleep(0.6)
        stream.end_capture().launch()
        assert x.tolist() == [4] * 4
    eventually(lambda: pool.occupied == 0)
