"""PyTorch's storages on their way between processes, as bytes."""

import functools
from weakref import WeakValueDictionary

import torch
from torch import UntypedStorage
from torch.utils.data import get_worker_info

from hipshare import _native, _pickles
from hipshare.torch._host import as_public, host

# Whether it is on a GPU, its bytes' pickle, and that of their receipt.
Sent = tuple[bool, bytes, bytes | None]

_CPU = torch.device("cpu")
_point_to = torch._C._construct_storage_from_data_pointer

# Those that have been sent or received, so that each arrives as one storage, also back at its sender.
_storages: WeakValueDictionary[tuple[bytes, int, int], UntypedStorage] = WeakValueDictionary()


def new_shared(size: int) -> UntypedStorage:
    try:
        return _storage_of(host.Hold(size), _CPU)
    except host.Error as error:
        raise as_public(error) from None


def move_to_shared(storage: UntypedStorage) -> None:
    try:
        host.move_storage(storage)
    except host.Error as error:
        raise as_public(error) from None


def send(storage: UntypedStorage, gpu: int = -1) -> Sent | None:
    """None if its bytes are not hipshare's. As with PyTorch, it arrives after the current stream's work."""
    library = host if gpu < 0 else _native
    if gpu >= 0 and torch._C._cuda_getCurrentRawStream(gpu):
        torch.cuda.default_stream(gpu).wait_stream(torch.cuda.current_stream(gpu))
    try:
        sent = library.send_storage(storage)
    except host.Error as error:
        raise as_public(error) from None
    if sent is None:
        return None
    # A DataLoader ends a worker when it wants no more of its batches.
    if get_worker_info() is not None:
        library.keep_nothing_after_exit()
    key, pickled, receipt = sent
    _storages[key] = storage
    return gpu >= 0, pickled, receipt


def receive(is_cuda: bool, pickled: bytes, receipt: bytes | None) -> UntypedStorage:
    library = _native if is_cuda else host
    try:
        hold = library.open_storage(pickled, receipt)
    except (host.Error, _native.Error, OSError, MemoryError, ValueError) as error:
        _pickles.mark(cause := as_public(error))
        raise cause from None
    key = hold.key
    storage = _storages.get(key)
    # `resize_` gives a storage other bytes.
    if storage is None or library.storage_key(storage) != key:
        storage = _storages[key] = _storage_of(hold, _gpu(hold.device) if is_cuda else _CPU)
    return storage


@functools.cache
def _gpu(index: int) -> torch.device:
    torch.cuda.init()
    return torch.device("cuda", index)


def _storage_of(hold: _native.Hold, device: torch.device) -> UntypedStorage:
    storage = _point_to(hold.address, device, hold.size)
    hold.give_to(storage)
    return storage
