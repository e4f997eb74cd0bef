"""Quantized weights on the CPU: fold, pack and multiply."""

from . import _native, llama_cpp
from ._attention import attention
from ._buffer import Buffer
from ._errors import Declined, Error, Invalid, Unsupported
from ._fix.report import Entry, Report
from ._fix.run import fix
from ._graph import Finding, Graph, Node
from ._packed import Packed
from ._tensor import Tensor, concat, quantize

__version__ = _native.VERSION
__all__ = [
    "Buffer",
    "Declined",
    "Entry",
    "Error",
    "Finding",
    "Graph",
    "Invalid",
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
