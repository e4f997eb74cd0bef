"""Which weights are better left as they are, and what would help them. By default a fold must keep
the results of a default session, and cost no time there."""

import contextlib
import math
import re
from collections import Counter

from ..._errors import Declined, Error
from ..plan import Plan, make_plan
from ..weight import Weight
from . import fusion
from .dequantize import Granularity
from .graph import Graph, Node
from .rewrite import as_matmulnbits
from .trace import MATMULNBITS

_QDQ = "ONNX Runtime has kernels for the whole layer, whose activations are quantized too"
AT_8_BITS = (
    "ONNX Runtime has no f32 kernel for 8 bits: what gains is int8 activations "
    "(--matmulnbits int8), or the plug-in"
)
_INTEGER_OPS = re.compile(
    r"(QLinear|DynamicQuantize)(MatMul|Conv|LSTM)|Integer|QGemm|QAttention|QMoE|Bnb4|BlockQuantized"
)
# Scales that change more often than this slow DequantizeLinear down: int8 by up to 9x, on Zen 5.
_LONG_RUN = 64


def check_not_qdq(weight: Weight[Node]) -> None:
    if fusion.meets_quantized_activations(weight):
        raise Declined(_QDQ)


def check_not_fused(weight: Weight[Node]) -> None:
    if fusion.may_fuse(weight):
        raise Declined(
            "ONNX Runtime can fold it by itself, and then takes int8 activations; "
            "the plug-in may be faster"
        )


def check_plain_fold(
    weight: Weight[Node], plan: Plan[Node], grain: Granularity, obstacle: str
) -> None:
    """For a weight that an `obstacle` keeps from being a MatMulNBits."""
    if fusion.may_fuse_once_folded(weight, plan, grain):
        raise Declined(
            f"{obstacle}; --standard folds it, but ONNX Runtime may then take int8 activations"
        )

    def run(shape: tuple[int, ...], axis: int | None) -> int:
        return min(_LONG_RUN, math.prod(shape if axis is None else shape[axis + 1 :]))

    if run(plan.tensor.shape, grain.axis) < run(
        weight.shape or (), fusion.stored_granularity(weight).axis
    ):
        raise Declined("ONNX Runtime would dequantize it more slowly; --standard folds it anyway")


def _finding(weight: Weight[Node]) -> str:
    if weight.ops[0].op == MATMULNBITS:
        return "already MatMulNBits, which the plug-in can take"
    if fusion.meets_quantized_activations(weight):
        return f"fine as stored: {_QDQ}"
    if len(weight.uses) == 1 and fusion.may_fuse(weight):
        return "fine as stored: ONNX Runtime fuses them, with int8 activations"
    if any(use.side == 1 for use in weight.uses):
        with contextlib.suppress(Error):
            bits = as_matmulnbits(weight, make_plan(weight, "kn")).attributes["bits"]
            cure = AT_8_BITS if bits == 8 else "--matmulnbits f32 would speed them up"
            return f"not mirrored, but ONNX Runtime may dequantize them on every run; {cure}"
    return "not mirrored, and of no use to MatMulNBits"


def survey(graph: Graph, weights: list[Weight[Node]]) -> list[str]:
    """Of the weights that need no folding. A bias is not counted."""
    found = Counter(_finding(w) for w in weights if w.shape is None or len(w.shape) > 1)
    if count := sum(bool(_INTEGER_OPS.search(node.op)) for node in graph.nodes):
        found["in quantized operators, which need no folding"] = count
    return [f"Quantized weights: {count} {finding}." for finding, count in found.items()]
