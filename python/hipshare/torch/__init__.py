"""hipshare for PyTorch. Importing this imports PyTorch."""

from hipshare.torch._allocator import allocator
from hipshare.torch._follow import Follower, Update, follow
from hipshare.torch._shared import shared_model
from hipshare.torch._wrap import wrap

__all__ = ["Follower", "Update", "allocator", "follow", "shared_model", "wrap"]
