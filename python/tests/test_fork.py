import gc
import pickle

import hipshare
import numpy as np
import pytest
from support import PATIENCE, eventually, need_cpu, need_gpu, numbers, read

pytestmark = pytest.mark.filterwarnings("ignore:.*fork")


def read_inherited(pipe, arrays):
    pipe.recv()
    pipe.send([np.asarray(array).tolist() for array in arrays])


def test_a_child_reads_what_it_inherited_after_the_parent_has_reused_its_pool(pool, name, start):
    need_cpu()
    made = np.from_dlpack(pool.empty(3, "int32"))
    made[:] = 5
    arrays = [made, hipshare.publish(name, {"w": numbers(3)})["w"], np.asarray(hipshare.attach(name)["w"])]
    child = start(read_inherited, arrays, method="fork")
    del made
    arrays.clear()
    gc.collect()
    others = [(pool.zeros(3, "int32"), hipshare.publish(name, {"w": np.zeros(3, "int32")})) for _ in range(8)]
    assert child.ask() == [[5] * 3, [0, 1, 2], [0, 1, 2]]
    others.clear()
    eventually(lambda: pool.occupied == 0)


def make_calls(pipe, pool, name):
    with hipshare.Receiver(name) as receiver:
        pipe.send([hipshare.attach(name)["w"], pool.zeros(2, "int32")])
        pipe.send(read(receiver.receive(timeout=PATIENCE).tensor).tolist())


def test_a_child_makes_calls_of_its_own(pool, name, start):
    need_cpu()
    published = hipshare.publish(name, {"w": numbers(3)})
    with hipshare.Sender(name) as sender:
        child = start(make_calls, pool, name, method="fork")
        assert [read(tensor).tolist() for tensor in child.receive()] == [[0, 1, 2], [0, 0]]
        sender.send(published["w"])
        assert child.receive() == [0, 1, 2]


def test_a_data_loaders_default_workers_read_a_set_and_return_tensors(name):
    need_cpu()
    torch = pytest.importorskip("torch")
    table = torch.from_dlpack(hipshare.publish(name, {"w": np.arange(12).reshape(6, 2)})["w"])
    loader = torch.utils.data.DataLoader(
        torch.utils.data.TensorDataset(table),
        batch_size=3,
        num_workers=2,
        multiprocessing_context="fork",
        collate_fn=lambda rows: hipshare.share(torch.stack([row for (row,) in rows]) + 1),
    )
    for _ in range(2):
        assert np.concatenate(list(loader)).ravel().tolist() == list(range(1, 13))


def try_everything(pipe, pool, tensor):
    for call in (
        hipshare.Pool,
        lambda: pool.empty(1, "uint8"),
        tensor.__dlpack__,
        lambda: pickle.dumps(tensor),
    ):
        with pytest.raises(hipshare.Error) as caught:
            call()
        pipe.send(str(caught.value))


def test_on_a_gpu_a_child_is_told_to_use_spawn(pool, start):
    need_gpu()
    tensor = numbers(3)
    child = start(try_everything, pool, tensor, method="fork")
    for _ in range(4):
        assert "spawn or forkserver" in child.receive()
    child.process.join(PATIENCE)
    assert child.process.exitcode == 0
    assert read(tensor).tolist() == [0, 1, 2]
