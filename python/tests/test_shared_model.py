import copy
import gc
import io
import os
import signal
import subprocess
import threading
import weakref

import hipshare
import pytest
from support import PATIENCE, ROOT, awaited, eventually, ps, run_python

torch = pytest.importorskip("torch")
from hipshare.torch import shared_model
from models import Packed, Scaled, is_shared, net, outputs
from torch import nn


def never():
    raise AssertionError("it was built again")


def sets_of(name):
    return [found for found in ps()["sets"] if found["name"].startswith(name)]


def worker(pipe, name, options):
    """Asks for the model at each message. Its build says so, and then does as it is told."""

    def build():
        pipe.send("building")
        return net(seed=1 // pipe.recv())

    pipe.send("ready")
    while pipe.recv() is None:
        try:
            model = shared_model(name, build, **options)
        except ZeroDivisionError:
            pipe.send("failed")
        else:
            pipe.send(outputs(model))


def workers(start, name, count, **options):
    peers = [start(worker, name, options) for _ in range(count)]
    assert [peer.receive() for peer in peers] == ["ready"] * count
    return peers


def test_one_builds_and_another_takes_over_when_it_fails_or_dies(name, start):
    first, second, third = workers(start, name, 3)
    assert first.ask() == "building"
    second.pipe.send(None)
    eventually(lambda: awaited("builder", name) == [first.process.pid])
    with pytest.raises(TimeoutError, match="building"):
        shared_model(name, never, timeout=0.05)
    assert (first.ask(0), second.receive()) == ("failed", "building")
    third.pipe.send(None)
    second.kill()
    assert third.receive() == "building"
    first.pipe.send(None)
    assert third.ask(1) == first.receive() == outputs(net(seed=1))

    third.kill()
    model = shared_model(name, never)
    first.kill()
    assert outputs(model) == outputs(shared_model(name, never)) == outputs(net(seed=1))
    del model
    gc.collect()
    assert outputs(shared_model(name, net)) == outputs(net())


def test_threads_build_once(name):
    built, models = [], []

    def ask():
        models.append(shared_model(name, lambda: built.append(1) or net()))

    threads = [threading.Thread(target=ask) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert (len(built), len(models), len({model.head.weight.data_ptr() for model in models})) == (1, 4, 1)


def test_parameters_are_shared_and_buffers_are_own(name):
    original = []

    def build():
        model = net()
        original.append(weakref.ref(model.head.weight))
        return model

    one, other = shared_model(name, build), shared_model(name, never)
    assert original[0]() is None
    assert one.head.weight is one.embedding.weight and not one.training and one.head.weight.requires_grad
    assert all(map(is_shared, one.parameters())) and not any(map(is_shared, one.buffers()))
    assert list(one.state_dict()) == list(net().state_dict())
    direct = net()
    assert outputs(one.train()) == outputs(direct.train())
    assert outputs(one.eval()) == outputs(direct.eval()) != outputs(other) == outputs(net())


def test_a_shared_model_can_be_saved_and_copied(name):
    model, file = shared_model(name, net), io.BytesIO()
    torch.save(model.state_dict(), file)
    loaded = torch.load(io.BytesIO(file.getvalue()))
    assert loaded["head.weight"].data_ptr() == loaded["embedding.weight"].data_ptr()
    assert loaded["head.bias"].untyped_storage().nbytes() == loaded["head.bias"].nbytes
    twin = copy.deepcopy(model)
    twin.head.bias.data.add_(1)
    assert outputs(twin) != outputs(model) == outputs(net())


def test_it_is_the_model_as_build_left_it(name, device):
    def build():
        model, flat = nn.Module(), torch.arange(12.0, device=device)
        model.packed = Packed(torch.arange(4, dtype=torch.uint8, device=device), torch.ones(2, device=device))
        model.packed.owner = model
        model.wrapped = nn.Parameter(Scaled(flat.to(torch.int8), flat[1] / 2), requires_grad=False)
        model.sparse = nn.Parameter(torch.eye(2, device=device).to_sparse())
        model.left, model.right = nn.Parameter(flat[:6].view(2, 3).T), nn.Parameter(flat[4:8])
        model.register_buffer("beside", flat[8:])
        model.register_buffer("within", flat[10:])
        model.register_buffer("alias", model.right.data)
        model.register_buffer("turned", torch.tensor([1j], device=device).conj())
        model.empty = nn.Parameter(torch.empty(0, 3, device=device))
        model.table, model.lock = {"on the host": torch.ones(2)}, threading.RLock()
        return model

    model = shared_model(name, build)
    assert type(model.packed) is Packed and model.packed.owner is model and not model.packed.requires_grad
    assert (model.packed.tolist(), model.packed.scale.tolist()) == ([0, 1, 2, 3], [1, 1])
    assert isinstance(model.wrapped, nn.Parameter) and (model.wrapped + 0)[:3].tolist() == [0, 0.5, 1]
    assert model.sparse.to_dense().tolist() == [[1, 0], [0, 1]]
    assert all(map(is_shared, [model.packed, model.wrapped.codes, model.sparse.detach().values()]))
    assert model.left.stride() == (1, 3)
    assert model.alias.data_ptr() == model.right.data_ptr() == model.left.data_ptr() + 16
    assert model.beside.add_(1).tolist() == [9, 10, 11, 12] and model.turned.tolist() == [-1j]
    assert model.within.tolist() == [11, 12]
    assert model.empty.shape == (0, 3) and model.table["on the host"].add_(1).device.type == "cpu"


def test_a_parameter_keeps_its_alignment_even_an_odd_one(name, cpu):
    def build():
        values = torch.frombuffer(bytearray(18), dtype=torch.float32, offset=2).fill_(1)
        addresses.append(values.data_ptr())
        return nn.ParameterList([values])

    addresses = []
    model = shared_model(name, build)
    assert (model[0].data_ptr() % 256, model[0].tolist()) == (addresses[0] % 256, [1] * 4)
    published = hipshare.publish(name, model.state_dict())
    assert torch.from_dlpack(published["0"]).tolist() == [1] * 4
    with pytest.raises(ValueError, match="read-only"):
        hipshare.torch.follow(name, model)


def hooked():
    layer = nn.Linear(4, 4)
    layer.register_forward_hook(lambda module, inputs, output: output * 3)
    return layer


def local_class():
    class Twice(nn.Linear):
        def forward(self, values):
            return super().forward(values) * 2

    return Twice(4, 4)


KINDS = {
    "hook": hooked,
    "local class": local_class,
    "weight norm": lambda: nn.utils.parametrizations.weight_norm(nn.Linear(4, 4)),
    "spectral norm": lambda: nn.utils.parametrizations.spectral_norm(nn.Linear(4, 4)),
    "recurrent": lambda: nn.GRU(4, 4, 2),
    "clipped": lambda: nn.Embedding(4, 4, max_norm=0.5),
    "compiled": lambda: torch.compile(nn.Linear(4, 4), backend="eager"),
    "no parameters": nn.ReLU,
}


def of_kind(kind):
    torch.manual_seed(0)
    return KINDS[kind]().to(hipshare.device_type())


def run_kind(kind, model):
    model.register_forward_hook(lambda *_: None)
    values = torch.arange(4) if kind == "clipped" else torch.arange(8.0).view(2, 4)
    return model(values.to(hipshare.device_type()))[0].tolist()


def run_all_kinds(pipe, name):
    pipe.send({kind: run_kind(kind, shared_model(name, never, key=kind)) for kind in KINDS})


@pytest.mark.filterwarnings("error:RNN module weights")
def test_models_that_plain_pickling_refuses_or_spoils(name, start):
    torch.utils.hooks.RemovableHandle.next_id = 0
    models = {kind: shared_model(name, lambda kind=kind: of_kind(kind), key=kind) for kind in KINDS}
    expected = {kind: run_kind(kind, of_kind(kind)) for kind in KINDS}
    assert start(run_all_kinds, name).receive() == expected
    assert {kind: run_kind(kind, model) for kind, model in models.items()} == expected


seen = []


def test_hooks_use_the_processs_own_globals(name):
    def build():
        def factorial(number):
            return number and number * factorial(number - 1) or 1

        layer = nn.Linear(1, 1).to(hipshare.device_type())
        layer.register_forward_hook(lambda *_, number=3: seen.append(factorial(number)))
        layer.bias.register_hook(lambda gradient: gradient * 5)
        return layer

    model = shared_model(name, build)
    model(torch.ones(1, device=hipshare.device_type())).backward()
    assert (seen, model.bias.grad.tolist()) == ([6], [5])


def test_weights_that_are_buffers_give_a_warning(name):
    model = net()
    model.register_buffer("packed", torch.zeros(20 << 20, dtype=torch.uint8, device=hipshare.device_type()))
    with pytest.warns(UserWarning, match="own copy of 20 MiB"):
        shared_model(name, lambda: model)


def test_a_model_can_be_kept_after_a_change_of_folder(name, tmp_path):
    code = f"""
import hipshare.torch, os, torch
hipshare.backend()
os.chdir("/")
hipshare.torch.shared_model({name!r}, torch.nn.ReLU, keep=True)
print(hipshare.release({name!r}))
"""
    assert run_python("-c", code, cwd=tmp_path, HIPSHARE_DIR=".") == "1\n"


def test_a_class_is_found_where_the_builder_had_it(name, tmp_path, monkeypatch):
    (tmp_path / "from_a_hub.py").write_text("import torch\n__version__ = '1'\nclass Net(torch.nn.ReLU): pass")
    monkeypatch.syspath_prepend(tmp_path)
    _held = shared_model(name, __import__("from_a_hub").Net)
    code = f"""
import hipshare.torch, pytest, sys
print(type(hipshare.torch.shared_model({name!r}, print)))
sys.modules["from_a_hub"].__version__ = "2"
with pytest.raises(hipshare.Error, match="built with from_a_hub 1"):
    hipshare.torch.shared_model({name!r}, print)
"""
    assert "from_a_hub.Net" in run_python("-c", code)


def shard_of_two(pipe, name, rank, store):
    from torch.distributed.tensor import Shard, distribute_tensor, init_device_mesh

    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.distributed.init_process_group("gloo", f"file://{store}", rank=rank, world_size=2)
    layer = nn.ParameterList(
        [distribute_tensor(torch.arange(4.0), init_device_mesh("cpu", (2,)), [Shard(0)])]
    )
    while True:
        try:
            model = shared_model(name, lambda: layer, key=pipe.recv())
            pipe.send(model[0].to_local().tolist())
        except ValueError as error:
            pipe.send(str(error))


def test_a_rank_never_gets_anothers_shard(name, start, tmp_path, cpu):
    first, second = (start(shard_of_two, name, rank, tmp_path / "store") for rank in range(2))
    assert first.ask(0) == [0, 1]
    assert "put the rank in the key" in second.ask(0)
    assert second.ask(1) == [2, 3]


def test_a_transformers_model_that_has_run_can_be_shared(name, device):
    transformers = pytest.importorskip("transformers")
    config = transformers.LlamaConfig(vocab_size=8, hidden_size=64, intermediate_size=8, num_hidden_layers=1)
    direct, given = (
        transformers.LlamaModel(config).to(device),
        torch.ones(1, 2, dtype=torch.long, device=device),
    )
    expected = direct(given, output_hidden_states=True).hidden_states
    got = shared_model(name, lambda: direct)(given, output_hidden_states=True).hidden_states
    torch.testing.assert_close(got, expected, rtol=0, atol=0)


def test_a_key_keeps_models_apart(name):
    old = shared_model(name, net, key=("a", torch.float32))
    new = shared_model(name, lambda: net(seed=1), key=("b", torch.float32))
    assert outputs(new) != outputs(old) == outputs(shared_model(name, never, key=("a", torch.float32)))
    alike = [1, "1", True, 1.0, (1,), {1: 1}, {"1": 1}, "torch.float32", torch.float32]
    models = [
        shared_model(name, lambda place=place: nn.Softmax(place), key=key) for place, key in enumerate(alike)
    ]
    assert [model.dim for model in models] == list(range(len(alike)))
    with pytest.raises(TypeError, match="key has a object"):
        shared_model(name, net, key=object())


def test_a_kept_model_outlives_its_only_worker(name, start):
    try:
        [only] = workers(start, name, 1, key=1, keep=True)
        assert (only.ask(), only.ask(1)) == ("building", outputs(net(seed=1)))
        only.kill()
        assert outputs(shared_model(name, never, key=1, keep=True)) == outputs(net(seed=1))
        gc.collect()
        [kept] = sets_of(name)
        assert len(kept["attached"]) == 1

        shared_model(name, net, key=2, keep=True)
        gc.collect()
        assert [found["name"] for found in sets_of(name)] == [kept["name"].replace("key 1", "key 2")]
        released = subprocess.run(["hipshare", "release", name], capture_output=True, text=True, check=True)
        assert "from 1 process" in released.stdout
        assert not sets_of(name)
        again = subprocess.run(["hipshare", "release", name], capture_output=True, text=True, check=False)
        assert again.returncode == 1 and "no process keeps" in again.stderr
    finally:
        hipshare.release(name)


def test_a_keeper_that_was_killed_is_replaced(name):
    try:
        model = shared_model(name, net, keep=True)
        [[keeper]] = [found["attached"] for found in sets_of(name)]
        os.kill(keeper["pid"], signal.SIGKILL)
        eventually(lambda: not hipshare._native.is_kept(name, PATIENCE))
        assert outputs(shared_model(name, never, keep=True)) == outputs(model)
    finally:
        assert hipshare.release(name) == 1


def test_mistakes_are_named_and_leave_the_name_free(name):
    def with_generator():
        model = net()
        model.norm.steps = (step for step in range(3))
        return model

    for build, error, words in [
        (net(), TypeError, "give a function"),
        (lambda: (net(), "tokenizer"), TypeError, "returned a tuple"),
        (with_generator, TypeError, "model.norm.steps cannot be pickled"),
        (lambda: net().to("meta"), ValueError, "parameters on meta"),
        (lambda: shared_model(name, net), ValueError, "itself"),
    ]:
        with pytest.raises(error, match=words):
            shared_model(name, build, timeout=PATIENCE)
    assert outputs(shared_model(name, net, timeout=0)) == outputs(net())


def test_a_model_for_which_the_gpu_has_no_room_twice(name, gpu):
    def build():
        model = net()
        model.large = nn.Parameter(torch.ones(2 << 30, dtype=torch.uint8, device="cuda"), requires_grad=False)
        return model

    if not os.environ.get("TEST_WHOLE_GPU"):
        pytest.skip("needs the GPU to itself; set TEST_WHOLE_GPU")
    expected = outputs(net())
    torch.cuda.empty_cache()
    filler = torch.empty(torch.cuda.mem_get_info()[0] - (3 << 30), dtype=torch.uint8, device="cuda")
    model = shared_model(name, build)
    del filler
    torch.cuda.empty_cache()
    assert is_shared(model.large) and model.large.min() == 1 and outputs(model) == expected


def test_the_example_runs(tmp_path):
    printed = run_python(ROOT / "examples/python/shared_model.py", cwd=tmp_path)
    assert printed.count("building") == 1 and printed.count("worker") == 3
