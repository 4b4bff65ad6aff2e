"""torch.multiprocessing over hipshare, in this process and its children."""

import functools
import multiprocessing
from collections.abc import Callable

import torch

from hipshare import _native
from hipshare.torch import _cuda_pools


def install() -> None:
    """Makes torch.multiprocessing, and so DataLoader, pass tensors through hipshare, here and in later children.

    It starts nothing, and a second call changes nothing. Call it before making the CUDA tensors that are sent.
    """
    from hipshare.torch import _reductions

    _reductions.moves_storages = True
    if _native.take_over_cuda_malloc():
        _watch_collection()
    # Each new Process gets a copy of this, and is pickled with it.
    multiprocessing.current_process()._config["hipshare"] = _Inheritance()  # type: ignore[attr-defined]


class _Inheritance:
    """Installs in the process that unpickles it."""

    def __reduce__(self) -> tuple[Callable[[], "_Inheritance"], tuple[()]]:
        return _inherit, ()


def _inherit() -> _Inheritance:
    install()
    return _Inheritance()


@functools.cache
def _watch_collection() -> None:
    """Has PyTorch's calls that take back the blocks of sent tensors take back ours too."""
    _cuda_pools.watch_empty_cache()
    collect_pytorchs = torch._C._cuda_ipc_collect

    def collect() -> None:
        _native.collect_cuda_loans()
        collect_pytorchs()

    torch._C._cuda_ipc_collect = collect
