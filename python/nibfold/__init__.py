"""Quantized weights on the CPU: fold, pack and multiply."""

from importlib import import_module
from typing import TYPE_CHECKING

from . import _native, llama_cpp
from ._attention import attention
from ._buffer import Buffer
from ._errors import Declined, Error, Invalid, Unsupported
from ._fix.report import Entry, Report
from ._fix.run import fix
from ._graph import Finding, Graph, Node
from ._model import Model, ModelEntry
from ._model import open as open
from ._packed import Packed
from ._tensor import Tensor, concat, quantize

if TYPE_CHECKING:
    from .transformers import from_pretrained as from_pretrained
else:

    def __getattr__(name: str) -> object:
        """What needs PyTorch is imported when it is first used."""
        if name == "from_pretrained":
            return import_module(".transformers", __name__).from_pretrained
        if name in ("torch", "transformers"):
            return import_module(f".{name}", __name__)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


__version__ = _native.VERSION
__all__ = [
    "Buffer",
    "Declined",
    "Entry",
    "Error",
    "Finding",
    "Graph",
    "Invalid",
    "Model",
    "ModelEntry",
    "Node",
    "Packed",
    "Report",
    "Tensor",
    "Unsupported",
    "attention",
    "concat",
    "fix",
    "llama_cpp",
    "quantize",
]
