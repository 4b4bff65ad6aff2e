"""hipshare for PyTorch. Importing this imports PyTorch."""

from hipshare.torch._allocator import allocator
from hipshare.torch._follow import Follower, Update, follow
from hipshare.torch._install import install
from hipshare.torch._pretrained import from_pretrained
from hipshare.torch._shared import shared_model
from hipshare.torch._wrap import state_dict, wrap

__all__ = [
    "Follower",
    "Update",
    "allocator",
    "follow",
    "from_pretrained",
    "install",
    "shared_model",
    "state_dict",
    "wrap",
]
