"""GPU tensors between processes: pass them, stream them, queue them, publish them by name.

Importing this starts nothing, so even on a GPU a process may fork until its first call.
"""

from hipshare import _pickles as _pickles  # a first pickle may come too late to import it
from hipshare import _rocm
from hipshare._arrays import device_type, share
from hipshare._channels import Receiver, Sender
from hipshare._modules import Kernel, Module, compile_module, load_module
from hipshare._native import (
    Error,
    ExpiredError,
    Frame,
    Item,
    NotFoundError,
    PeerExitedError,
    Pool,
    Tensor,
    backend,
)
from hipshare._native import __version__ as __version__
from hipshare._queues import Depth, Queue
from hipshare._serving import serve
from hipshare._sets import TensorSet, attach, attach_async, publish, release

_rocm.keep_launches_free()
_rocm.follow_pytorch()

__all__ = [
    "Depth",
    "Error",
    "ExpiredError",
    "Frame",
    "Item",
    "Kernel",
    "Module",
    "NotFoundError",
    "PeerExitedError",
    "Pool",
    "Queue",
    "Receiver",
    "Sender",
    "Tensor",
    "TensorSet",
    "attach",
    "attach_async",
    "backend",
    "compile_module",
    "device_type",
    "load_module",
    "publish",
    "release",
    "serve",
    "share",
]
