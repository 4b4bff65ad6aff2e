import copy
import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import hipshare
import pytest
from support import PATIENCE, ROOT, awaited, eventually, on_gpu, run_python

torch = pytest.importorskip("torch")
from hipshare.torch import follow, shared_model
from models import net
from torch import nn


def state(model):
    return {key: value.tolist() for key, value in model.state_dict().items()}


def test_a_follower_takes_the_newest_version_at_the_same_addresses(name):
    model = net(seed=9)
    addresses = [tensor.data_ptr() for tensor in model.state_dict().values()]
    published = hipshare.publish(name, net().state_dict(), metadata={"step": 0})
    follower = follow(name, model)
    assert (follower.version, follower.metadata, state(model)) == (1, {"step": 0}, state(net()))
    with pytest.raises(TimeoutError, match="newer version"):
        follower.update(timeout=0)

    for step in 1, 2:
        published = hipshare.publish(name, net(step).state_dict(), metadata={"step": step})
    assert state(model) == state(net())
    counter = model.head.weight._version
    assert follower.update(timeout=0) == (published.version, {"step": 2})
    assert state(model) == state(net(2)) and model.head.weight._version > counter
    assert addresses == [tensor.data_ptr() for tensor in model.state_dict().values()]


def rollout(pipe, name):
    model = net(seed=9)
    follower = follow(name, model, timeout=PATIENCE)
    while True:
        pipe.send((follower.version, state(model)))
        pipe.recv()
        follower.update()


def test_a_publisher_waits_for_living_followers_only(name, start):
    first, second = start(rollout, name), start(rollout, name)
    published = hipshare.publish(name, net().state_dict())
    assert published.wait_for_followers(2, timeout=PATIENCE) == 2
    assert first.receive() == second.receive() == (1, state(net()))

    first.pipe.send("update")
    os.kill(second.process.pid, signal.SIGSTOP)
    published = hipshare.publish(name, net(1).state_dict())
    assert first.receive() == (2, state(net(1)))
    with pytest.raises(TimeoutError, match="followers"):
        published.wait_for_followers(timeout=0.05)
    with ThreadPoolExecutor() as threads:
        waiting = threads.submit(published.wait_for_followers, timeout=PATIENCE)
        eventually(lambda: awaited("followers", name) == [second.process.pid])
        second.kill()
        assert waiting.result() == 1


def trainer(pipe, name, seed):
    published = hipshare.publish(name, net(seed).state_dict())
    pipe.send(published.wait_for_followers(1))
    pipe.recv()


def test_a_follower_rides_out_a_trainers_restart(name, start):
    model, first = net(seed=9), start(trainer, name, 0)
    follower = follow(name, model, timeout=PATIENCE)
    assert first.receive() == 1
    first.kill()
    start(trainer, name, 1)
    assert (follower.update(timeout=PATIENCE).version, state(model)) == (2, state(net(1)))


def test_a_follower_holds_no_version(name):
    published = hipshare.publish(name, net().state_dict())
    follower = follow(name, net())
    del published
    with pytest.raises(hipshare.NotFoundError, match="keeps the result"):
        follow(name, net())
    hipshare.publish(name, net().state_dict())
    with pytest.raises(TimeoutError, match="version 2 .* must keep"):
        follower.update(timeout=0)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda it: it.pop("norm.bias"), "it lacks 'norm.bias'"),
        (lambda it: it.update(extra=torch.ones(1)), "the model lacks 'extra'"),
        (lambda it: it.update({"head.bias": torch.ones(1)}), r"float32 \[1\] in version 2 .* \[16\]"),
        (lambda it: it.update({"head.bias": it["head.bias"].half()}), "float16 .* model's dtype"),
        (lambda it: it.update({"head.weight": it["head.weight"] + 1}), "ties 'head.weight'"),
    ],
)
def test_a_version_that_does_not_fit_changes_nothing(name, change, words):
    model, wrong = net(seed=9), net(1).state_dict()
    published = hipshare.publish(name, net().state_dict())
    follower = follow(name, model)
    change(wrong)
    published = hipshare.publish(name, wrong)
    with pytest.raises(ValueError, match=words):
        follower.update()
    assert (follower.version, state(model)) == (1, state(net()))
    with pytest.raises(TimeoutError):
        published.wait_for_followers(timeout=0)
    published = hipshare.publish(name, iter(net(2).state_dict().items()))
    assert (follower.update().version, state(model)) == (3, state(net(2)))


def test_part_of_a_model_can_follow(name):
    _published = hipshare.publish(name, net().named_parameters())
    for choose, strict in (lambda it: dict(it.named_parameters()), True), (lambda it: it, False):
        model = net(seed=9)
        follow(name, choose(model), strict=strict)
        assert state(model) == state(net())
    with pytest.raises(ValueError, match="prefix"):
        follow(name, nn.Sequential(net()), strict=False)


def test_strides_may_differ_and_gaps_are_left_alone(name, device):
    values = torch.arange(6.0, device=device).view(2, 3)
    whole = torch.zeros(2, 6, device=device)
    targets = {
        "turned": torch.zeros(3, 2, device=device).T,
        "gaps": whole[:, ::2],
        "on the host": torch.zeros(2, 3),
        "conjugated": torch.zeros(2, 3, dtype=torch.cfloat, device=device).conj(),
    }
    given = dict.fromkeys(targets, values) | {"conjugated": values * 1j}
    _published = hipshare.publish(name, given)
    follow(name, targets)
    assert all(targets[key].tolist() == given[key].tolist() for key in given)
    assert not whole[:, 1::2].any()


def test_a_model_that_changes_is_followed_as_it_is_now(name):
    model, source = net(seed=9), net()
    published = hipshare.publish(name, source.state_dict())
    follower = follow(name, model)
    model.norm.running_mean = model.norm.running_mean + 1
    published = hipshare.publish(name, source.state_dict())
    assert (follower.update().version, state(model)) == (published.version, state(source))

    model.norm = nn.BatchNorm1d(8).to(hipshare.device_type())
    model.head.bias.data = torch.zeros_like(model.head.bias)
    source.norm.weight.data.fill_(3)
    published = hipshare.publish(name, source.state_dict())
    assert (follower.update().version, state(model)) == (published.version, state(source))
    model.head.bias.untyped_storage().resize_(0)
    published = hipshare.publish(name, source.state_dict())
    with pytest.raises(ValueError, match="head.bias has no memory"):
        follower.update()


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_a_scripted_model_follows(name):
    _published, model = (
        hipshare.publish(name, torch.jit.script(net()).state_dict()),
        torch.jit.script(net(seed=9)),
    )
    follower = follow(name, model)
    newer = torch.jit.script(net(1))
    _published = hipshare.publish(name, newer.state_dict())
    assert (follower.update().version, state(model)) == (2, state(newer))


def test_an_update_inside_autocast_is_seen(name, device):
    model, source, values = nn.Linear(2, 2).to(device), nn.Linear(2, 2).to(device), torch.ones(2).to(device)
    _published = hipshare.publish(name, model.state_dict())
    follower = follow(name, model)
    with torch.autocast(device):
        model(values)
        _published = hipshare.publish(name, source.state_dict())
        follower.update()
        assert model(values).tolist() == source(values).tolist()


def test_signals_leave_no_mix(name, device):
    def tensors(value):
        return {str(place): torch.full((256, 256), value, device=device) for place in range(20)}

    def interrupt(*_):
        if is_updating:
            raise KeyboardInterrupt

    targets = {key: tensor.T if int(key) % 2 else tensor for key, tensor in tensors(0).items()}
    published, is_updating = hipshare.publish(name, tensors(1)), False
    follower, usual = follow(name, targets), signal.signal(signal.SIGALRM, interrupt)
    try:
        for step in range(1, 60):
            published = hipshare.publish(name, tensors(published.version + 1))
            signal.setitimer(signal.ITIMER_REAL, step * 1e-4, 5e-4)
            try:
                is_updating = True
                follower.update(timeout=PATIENCE)
                is_updating = False
            except KeyboardInterrupt:
                is_updating = False
            signal.setitimer(signal.ITIMER_REAL, 0)
            assert torch.stack(list(targets.values())).unique().tolist() == [follower.version]
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, usual)


def test_an_expanded_tensor_takes_only_values_that_repeat(name, device):
    targets = {"plain": torch.zeros(2, device=device), "expanded": torch.zeros(2, device=device).expand(3, 2)}
    given = {"plain": torch.ones(2).double(), "expanded": torch.arange(2).double().expand(3, 2)}
    _published = hipshare.publish(name, given, dtype=torch.float32)
    follower = follow(name, targets)
    _published = hipshare.publish(name, {"plain": torch.zeros(2), "expanded": torch.eye(3, 2)})
    with pytest.raises(ValueError, match="repeats its values"):
        follower.update()
    assert all(targets[key].tolist() == given[key].tolist() for key in given)


def test_closing_ends_a_wait_and_frees_the_publisher(name):
    published = hipshare.publish(name, net().state_dict())
    with follow(name, net()) as follower:
        threading.Timer(0.05, follower.close).start()
        with pytest.raises(EOFError):
            follower.update()
    assert published.wait_for_followers(timeout=0) == 0


def test_what_a_copy_would_not_reach_is_refused(name):
    _published = hipshare.publish(name, net().state_dict())
    shared = shared_model(name, lambda: net(seed=9))
    with pytest.raises(ValueError, match="read-only"):
        follow(name, shared)
    assert follow(name, copy.deepcopy(shared)).version == 1
    hooked = net()
    hooked.register_state_dict_post_hook(lambda _, it, *rest: it.update({"head.bias": it["head.bias"] * 2}))
    with pytest.raises(ValueError, match="makes 'head.bias' anew"):
        follow(name, hooked)
    with pytest.raises(ValueError, match="no tensor to fill"):
        follow(name, nn.ReLU())
    with pytest.raises(ValueError, match="meta device"):
        follow(name, net().to("meta"))


def test_a_graph_replays_with_new_weights_and_queued_work_has_the_old(name, gpu):
    model, values = nn.Linear(1024, 1024).cuda().requires_grad_(False), torch.ones(1024, device="cuda")
    _published = hipshare.publish(name, model.state_dict())
    follower, before = follow(name, model), model(values)
    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    with torch.cuda.graph(graph):
        replayed = model(values)
    source = nn.Linear(1024, 1024).cuda()
    _published = hipshare.publish(name, source.state_dict())
    with torch.cuda.stream(stream):
        torch.cuda._sleep(200_000_000)
        queued = model(values)
    follower.update()
    graph.replay()
    assert torch.equal(queued, before) and torch.equal(replayed, source(values))


def test_the_example_runs(tmp_path):
    printed = run_python(ROOT / "examples/python/follow_a_trainer.py", cwd=tmp_path)
    assert printed.count("step 4") == 2


def test_builders_publishers_and_followers_that_are_killed_at_random():
    # Each kill costs a start of the GPU's context, which takes seconds while other tests share that.
    kills = 20 if on_gpu() else 100
    assert f"{kills} kills" in run_python(ROOT / "python/tests/model_chaos.py", str(kills))
