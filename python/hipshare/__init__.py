"""GPU tensors between processes: pass them, stream them, publish them by name.

Importing this starts nothing, so even on a GPU a process may fork until its first call.
"""

from hipshare import _pickles as _pickles  # a first pickle may come too late to import it
from hipshare._arrays import share
from hipshare._native import (
    Error,
    ExpiredError,
    Frame,
    NotFoundError,
    PeerExitedError,
    Pool,
    Receiver,
    Sender,
    Tensor,
    backend,
)
from hipshare._native import __version__ as __version__
from hipshare._serving import serve
from hipshare._sets import TensorSet, attach, publish, release

__all__ = [
    "Error",
    "ExpiredError",
    "Frame",
    "NotFoundError",
    "PeerExitedError",
    "Pool",
    "Receiver",
    "Sender",
    "Tensor",
    "TensorSet",
    "attach",
    "backend",
    "publish",
    "release",
    "serve",
    "share",
]
