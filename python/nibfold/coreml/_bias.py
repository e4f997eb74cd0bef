"""The pass that fuses a constant add or sub into the matmul or the linear before it."""

import contextlib
from typing import Any

from coremltools.converters.mil import Builder
from coremltools.converters.mil.mil import types
from coremltools.converters.mil.mil.passes.graph_pass import AbstractGraphPass
from coremltools.converters.mil.mil.passes.pass_registry import PASS_REGISTRY
from coremltools.converters.mil.mil.types.symbolic import is_symbolic

from .._errors import Declined, Unsupported
from .._fix.coreml import trace
from .._fix.coreml.trace import Op, Var
from .._graph import Graph, Value
from .._tensor import Tensor
from . import _mil

FUSE_BIAS = "nibfold::fuse_bias"


class _Fusion:
    """A product and the add or sub that follows it, as a graph."""

    def __init__(self, product: Op, sum: Op) -> None:
        self._graph, self._sum = Graph(), sum
        self._weight = product.weight if product.op_type == "linear" else product.y
        self._values: dict[Var, Value] = {}
        x, weight = self._value(product.x), self._value(self._weight)
        if product.op_type == "linear":
            value = self._graph.linear(x, weight, self._value(product.bias))
        else:
            flags = {name: trace.flag(product, side) for side, name in enumerate(trace.FLAGS)}
            value = self._graph.matmul(x, weight, name="", **flags)
        self._values[product.outputs[0]] = value
        self._graph.output(
            getattr(self._graph, sum.op_type)(self._value(sum.x), self._value(sum.y))
        )
        for var in (product.outputs[0], self._weight):
            if len(var.child_ops) > 1 or var.consuming_blocks:
                self._graph.output(self._graph.opaque("user", [self._values[var]], [None]))

    def _value(self, var: Var) -> Value:
        if var not in self._values:
            if var.op and var.op.op_type == "const":
                self._values[var] = self._graph.constant(Tensor(var.val))
            elif var is self._weight and trace.is_compressed(var.op):
                self._values[var] = self._graph.constant(trace.load(var.op, _mil.read))
            else:
                self._values[var] = self._graph.input(
                    [None if is_symbolic(n) else n for n in var.shape]
                )
        return self._values[var]

    def _var(self, value: Value) -> Var:
        node = self._graph.node(value)
        if known := [var for var, v in self._values.items() if v == value]:
            return known[0]
        if node.kind == "transpose":
            return Builder.transpose(x=self._var(node.operands[0]), perm=list(node.args))
        if (tensor := self._graph.tensor(value)).type[0] == "f":
            return tensor.dequantize(types.nptype_from_builtin(self._sum.outputs[0].dtype))
        return _mil.compressed_like(self._weight.op, tensor)

    def fuse(self) -> Op | None:
        """Returns the new linear, if the optimizer makes one."""
        if not any(f.rewrote for f in self._graph.optimize(["matmul-bias", "linear-bias"])):
            return None
        linear = next(node for node in self._graph if node.is_output and node.kind == "linear")
        with _mil.before(self._sum):
            weight, x, bias = (self._var(linear.operands[i]) for i in (1, 0, 2))
            result = Builder.linear(x=x, weight=weight, bias=bias, name=self._sum.name)
            _mil.replace(self._sum.outputs[0], result)
        return result.op


def _fuse_all(product: Op | None) -> None:
    while product and types.is_float(product.outputs[0].dtype):
        users = product.outputs[0].child_ops
        sum = users[0] if users and users[0].op_type in ("add", "sub") else None
        if not sum or sum.enclosing_block is not product.enclosing_block:
            return
        fused = _Fusion(product, sum).fuse()
        _mil.remove([product, sum])
        product = fused


class _Pass(AbstractGraphPass):  # type: ignore[misc]
    def apply(self, prog: Any) -> None:  # noqa: ANN401
        for function in prog.functions.values():
            with function:
                for op in [
                    op for op in _mil.all_ops(function) if op.op_type in ("matmul", "linear")
                ]:
                    with contextlib.suppress(Declined, Unsupported):
                        _fuse_all(op)


PASS_REGISTRY.add("nibfold", _Pass, True, "fuse_bias")
