"""hipshare for PyTorch. Importing this imports PyTorch."""

from hipshare.torch._allocator import allocator
from hipshare.torch._wrap import wrap

__all__ = ["allocator", "wrap"]
