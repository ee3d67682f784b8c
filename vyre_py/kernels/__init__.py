"""Ready kernels, each one tile program for every target. They follow PyTorch's conventions.

Their exponentials, reciprocals and reciprocal square roots use `afn`: the hardware's approximate instructions.
"""

from .products import attention, matmul
from .rows import gelu, layernorm, rmsnorm, softmax, std
from .tiles import Tiles

__all__ = ["Tiles", "attention", "gelu", "layernorm", "matmul", "rmsnorm", "softmax", "std"]
