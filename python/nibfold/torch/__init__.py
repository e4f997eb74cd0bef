"""PyTorch's layers on nibfold's kernels and PyTorch's threads."""

from ._linear import Linear
from ._swap import swap
from ._weight import Weight

__all__ = ["Linear", "Weight", "swap"]
