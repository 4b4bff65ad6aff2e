"""The `torch.cuda.MemPool`s behind `allocator` on a GPU.

PyTorch frees nothing in a pool that has an owner, and never allocates again from one that has none. So a pool
serves one `with` block after another until the program wants its memory back, and is then retired for good.
"""

import ctypes
import functools
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import torch

from hipshare import _native

_PoolId = tuple[int, int]
_NO_POOL = (0, 0)

# For each device, the pools that no block is using. PyTorch lets one block at a time use a pool.
_idle: defaultdict[int, list[Any]] = defaultdict(list)
# The pools that a graph's replays write to, each with its device and the graph's own pool.
_captured: dict[_PoolId, tuple[int, _PoolId]] = {}


class _Block:
    """A `with` block, which may change pools on the way."""

    def __init__(self, device: int) -> None:
        self.device = device
        self.pool_id = _NO_POOL
        self._exits = ExitStack()

    def begin(self) -> None:
        with torch.cuda.device(self.device):
            capturing = torch.cuda.is_current_stream_capturing()
        if capturing:
            # Each replay writes to the blocks that the capture freed, so nothing else may have this pool.
            graphs_pool = _pool_in_force(self.device)
            pool = _new_pool(self.device)
            # Another library's graph has no pool by which to tell when it is gone.
            if graphs_pool != _NO_POOL:
                self._exits.callback(_captured.update, {pool.id: (self.device, graphs_pool)})
        else:
            pool = _take_idle(self.device) or _new_pool(self.device)
            self._exits.callback(_idle[self.device].append, pool)
        self._exits.enter_context(torch.cuda.use_mem_pool(pool, self.device))
        self.pool_id = pool.id

    def end(self) -> None:
        self._exits.close()

    def can_pause(self) -> bool:
        """Not under a capture or a pool that began inside it, whose allocations it would then take."""
        with torch.cuda.device(self.device), suppress(torch.cuda.OutOfMemoryError):
            return (
                not torch.cuda.is_current_stream_capturing() and _pool_in_force(self.device) == self.pool_id
            )
        return False


class _Thread(threading.local):
    def __init__(self) -> None:
        self.blocks: list[_Block] = []


_thread = _Thread()


@contextmanager
def block(device: int | None) -> Iterator[None]:
    this, blocks = _Block(torch.cuda.current_device() if device is None else device), _thread.blocks
    blocks.append(this)
    try:
        this.begin()
        yield
    finally:
        blocks.remove(this)
        this.end()


def _take_idle(device: int) -> Any:
    try:
        return _idle[device].pop()
    except IndexError:
        return None


def _new_pool(device: int) -> Any:
    with torch.cuda.device(device):
        pool = torch.cuda.MemPool(_install().allocator())
    # Its destructor aborts the process if any thread is using any pool, so `_retire` does that job.
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(pool))
    return pool


def _pool_in_force(device: int) -> _PoolId:
    """The pool that this thread's next tensor would come from."""
    probe = torch.UntypedStorage(1, device=torch.device("cuda", device))
    for segment in torch.cuda.memory_snapshot():
        if 0 <= probe.data_ptr() - segment["address"] < segment["total_size"]:
            return _pool_of(segment)
    return _NO_POOL


def _pool_of(segment: dict[str, Any]) -> _PoolId:
    first, second = segment["segment_pool_id"]
    return first, second


@functools.cache
def watch_empty_cache() -> None:
    # PyTorch has no callback for these. Its public functions look them up at each call.
    for name in "_cuda_emptyCache", "_accelerator_emptyCache":
        if hasattr(torch._C, name):
            setattr(torch._C, name, functools.partial(_empty_cache, getattr(torch._C, name)))


@functools.cache
def _install() -> Any:
    """Makes the pools' allocator, and listens for the program's wish for memory."""
    watch_empty_cache()
    # This comes too late for the allocation that failed, but the next one finds the memory.
    torch._C._cuda_attach_out_of_memory_observer(lambda *_: _retire_idle())
    source = torch.cuda.memory.CUDAPluggableAllocator(
        _native.__file__, "hipshare_torch_allocate", "hipshare_torch_free"
    )
    # PyTorch crashes if the allocator dies before the pools or their tensors, as it may at exit.
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(source))
    return source


def _empty_cache(original: Callable[[], None]) -> None:
    _native.collect_cuda_loans()
    with ExitStack() as resumptions:
        for open_block in reversed(_thread.blocks):
            if open_block.can_pause():
                open_block.end()
                resumptions.callback(open_block.begin)
        _retire_idle()
        original()
        while _retire_those_of_dead_graphs():
            original()
    _native.trim_cuda_memory()


def _retire_idle() -> None:
    for device in list(_idle):
        while pool := _take_idle(device):
            _retire(device, pool.id)


def _retire_those_of_dead_graphs() -> bool:
    """A graph's own pool has the segment that `_pool_in_force` probed for at least as long as the graph lives."""
    candidates = list(_captured.items())
    living = {_pool_of(segment) for segment in torch.cuda.memory_snapshot()} if candidates else set()
    retired_any = False
    for pool_id, (device, graphs_pool) in candidates:
        # Another thread may be at this too.
        if graphs_pool not in living and _captured.pop(pool_id, None) is not None:
            _retire(device, pool_id)
            retired_any = True
    return retired_any


def _retire(device: int, pool_id: _PoolId) -> None:
    """From now on PyTorch frees the pool's empty segments whenever it frees those of its own cache."""
    segments = torch.cuda.memory_snapshot()
    _native.retire_cuda_segments([segment["address"] for segment in segments if _pool_of(segment) == pool_id])
    torch._C._cuda_releasePool(device, pool_id)
