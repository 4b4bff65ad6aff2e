import os
import pickle
import subprocess
import sys

import hipshare
import pytest
from support import PATIENCE, ROOT, run_python

torch = pytest.importorskip("torch")
from hipshare.torch import wrap

EXAMPLES = ROOT / "examples/python"


@pytest.mark.parametrize("dtype", ["bfloat16", "float8_e4m3fn", "float8_e5m2", "float8_e4m3fnuz", "bool"])
@pytest.mark.parametrize("view", [torch.from_dlpack, wrap])
def test_narrow_types_go_both_ways(device, dtype, view):
    original = torch.tensor([0.0, 0.5, -2.0]).to(getattr(torch, dtype))
    tensor = pickle.loads(pickle.dumps(hipshare.share(original.to(device))))
    back = view(tensor)
    assert (tensor.dtype, back.dtype, back.device.type) == (dtype, original.dtype, device)
    assert back.data_ptr() == tensor.data_ptr()
    assert back.cpu().float().tolist() == original.float().tolist()


def test_a_pool_takes_torchs_shapes_and_types(pool):
    tensor = pool.empty(torch.Size([2, 3]), torch.bfloat16)
    assert (tensor.shape, tensor.dtype) == ((2, 3), "bfloat16")


def test_an_ordinary_tensor_costs_a_copy(device):
    parameter = torch.nn.Parameter(torch.arange(6.0, device=device).reshape(2, 3))
    for original in parameter, parameter.T, parameter[:, ::2], (parameter * 1j).conj():
        shared = hipshare.share(original)
        assert shared.data_ptr() != original.data_ptr()
        assert torch.equal(wrap(shared), original)
    with pytest.raises(ValueError, match="allocator"):
        hipshare.share(parameter, copy=False)


def test_a_state_dict_keeps_its_tied_weights(device, name):
    model = torch.nn.Sequential(torch.nn.Embedding(5, 3), torch.nn.Linear(3, 5)).to(device)
    model[1].weight = model[0].weight
    weights = hipshare.publish(name, model.state_dict())
    assert weights["0.weight"].data_ptr() == weights["1.weight"].data_ptr()
    assert all(torch.equal(wrap(weights[key]), value) for key, value in model.state_dict().items())


def test_the_manuals_example_runs_from_another_folder(tmp_path):
    example = EXAMPLES / "pass_a_frame.py"
    assert example.read_text().partition('"""\n\n')[2] in (ROOT / "docs/python.md").read_text()
    assert " 7.0 hipshare.Tensor(shape=(1080, 1920, 3)" in run_python(example, cwd=tmp_path)


def test_weights_are_broadcast_to_two_nodes(name, tmp_path):
    def start_rank(rank, node, local_rank):
        options = [f"--name={name}-{node}", f"--init-method=file://{tmp_path}/store", "--transport=gloo"]
        place = {
            "RANK": str(rank),
            "LOCAL_RANK": str(local_rank),
            "WORLD_SIZE": "3",
            "GLOO_SOCKET_IFNAME": "lo",
        }
        command = [sys.executable, EXAMPLES / "broadcast_weights.py", *options]
        return subprocess.Popen(command, env=os.environ | place, stdout=subprocess.PIPE, text=True)

    ranks = [start_rank(0, "a", 0), start_rank(1, "b", 0), start_rank(2, "b", 1)]
    try:
        for rank, process in enumerate(ranks):
            assert (
                f"rank {rank}: 2 tensors that add up to 8386624" in process.communicate(timeout=PATIENCE)[0]
            )
            assert process.returncode == 0
    finally:
        for process in ranks:
            process.kill()
