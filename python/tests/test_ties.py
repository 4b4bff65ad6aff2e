"""`hipshare.torch.wrap` and `state_dict`: which of a set's tensors share a storage."""

import gc
import io

import hipshare
import pytest
from support import eventually

torch = pytest.importorskip("torch")
from hipshare.torch import state_dict, wrap


@pytest.fixture
def parts(pool):
    """Views of one buffer, as a served set's tensors are."""
    whole = wrap(pool.empty(1 << 16, "float32"))
    whole.copy_(torch.arange(1 << 16))
    square = whole[100:116].view(4, 4)
    return {
        "square": square,
        "same": square,
        "turned": square.T,
        "neighbour": whole[116:120],
        "left": whole[200:210],
        "right": whole[215:230],
        "bridge": whole[205:220:2],
        "empty": whole[206:206],
        "large": whole[1000:],
    }


def groups(tensors):
    """The names that have each storage, with its size."""
    found = {}
    for key, tensor in tensors.items():
        found.setdefault(tensor.untyped_storage(), []).append(key)
    return {" ".join(keys): storage.nbytes() for storage, keys in found.items()}


def saved(value):
    file = io.BytesIO()
    torch.save(value, file)
    return file.getvalue()


@pytest.mark.parametrize("copy", [False, None])
def test_ties_survive_saving(name, parts, copy):
    published = hipshare.publish(name, parts, copy=copy)
    tensors = state_dict(hipshare.attach(published.name))
    loaded = torch.load(io.BytesIO(saved(tensors)))
    sizes = {
        "square same turned": 64,
        "neighbour": 16,
        "left right bridge": 120,
        "empty": 0,
        "large": 4 * 64536,
    }
    for found in tensors, loaded:
        assert all(torch.equal(found[key], part) for key, part in parts.items())
        assert groups(found) == sizes
    assert len(saved(tensors["square"])) < 4096


def test_tensors_that_are_wrapped_one_by_one_are_tied(name, parts):
    weights = hipshare.publish(name, parts, copy=False)
    view = wrap(weights["right"])[1:]
    gc.collect()
    assert wrap(weights["left"]).untyped_storage() is view.untyped_storage()
    assert all(wrap(tensor).data_ptr() == tensor.data_ptr() for tensor in weights.values() if tensor.nbytes)


def test_tied_tensors_may_differ_in_type(name, pool):
    wide = wrap(pool.empty(4, "int64")).copy_(torch.arange(4) - 2)
    parts = {"bytes": wide.view(torch.uint8)[3:10], "wide": wide[1:]}
    tensors = state_dict(hipshare.publish(name, parts, copy=False))
    assert all(torch.equal(tensors[key], part) for key, part in parts.items())
    assert groups(tensors) == {"bytes wide": 32}


def test_a_tied_tensor_holds_its_own_version_and_no_longer_than_it_lives(name, parts):
    def newest():
        try:
            return hipshare.attach(name).version
        except hipshare.NotFoundError:
            return None

    kept = [wrap(hipshare.publish(name, parts, copy=False)["same"]) for _ in range(2)]
    assert newest() == 2
    kept.clear()
    eventually(lambda: newest() is None)


def test_a_storage_that_was_moved_stands_for_no_tie_any_more(name, cpu):
    moved = []
    for value in range(6):
        table = torch.full((4,), value)
        weights = hipshare.publish(name, {"in": table, "out": table})
        moved.append(state_dict(weights)["in"].share_memory_().add_(100))
        assert state_dict(weights)["out"].tolist() == [value] * 4
