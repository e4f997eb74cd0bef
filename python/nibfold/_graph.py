"""The graph optimizer."""

import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Concatenate, Literal, ParamSpec, TypeAlias, TypeVar

import numpy as np

from . import _native
from ._description import adopt
from ._errors import choose
from ._tensor import Dialect, Ints, Tensor, as_tuple, shape_op

Value: TypeAlias = int
P = ParamSpec("P")
T = TypeVar("T")


@dataclass(frozen=True)
class Finding:
    """One thing that a pass did, or declined to do."""

    __module__ = "nibfold"

    pass_name: str
    rewrote: bool
    value: Value
    text: str


@dataclass(frozen=True)
class Node:
    """`kind` is the name of the Graph method that would add this node."""

    __module__ = "nibfold"

    value: Value
    kind: str
    label: str  # an opaque node's own, or else the kind
    name: str
    operands: tuple[Value, ...]
    shape: tuple[int | None, ...]
    is_output: bool
    transpose_x: bool
    transpose_y: bool
    args: tuple[int | None, ...]  # of a shape op, in NumPy's dialect
    axis: int  # of a slice or a concat
    first: int  # of a slice
    type: str | None  # of a cast


class Graph:
    """Linear algebra to optimize. Each builder checks a node, appends it and returns its value.
    A length that only a run will tell is None."""

    __module__ = "nibfold"

    def __init__(self) -> None:
        self._handle = _native.graph_create()
        self._borrowed: list[Tensor] = []
        self._lock = threading.Lock()  # some calls release the GIL

    def _call(
        self, function: Callable[Concatenate[object, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        with self._lock:
            return function(self._handle, *args, **kwargs)

    def input(self, shape: Sequence[int | None], *, name: str = "") -> Value:
        return self._call(_native.graph_input, name, tuple(shape))

    def constant(self, tensor: Tensor, *, name: str = "") -> Value:
        """A weight with several users must be one node, so that passes see that it is shared."""
        self._borrowed.append(tensor)
        return self._call(_native.graph_constant, name, tensor._t)

    def transpose(self, x: Value, axes: Ints, *, name: str = "") -> Value:
        return self._call(_native.graph_shape_op, name, x, shape_op("transpose", as_tuple(axes)))

    def reshape(
        self, x: Value, shape: Ints, *, dialect: Dialect = "numpy", name: str = ""
    ) -> Value:
        op = shape_op("reshape", as_tuple(shape), dialect)
        return self._call(_native.graph_shape_op, name, x, op)

    def expand_dims(self, x: Value, axis: Ints, *, name: str = "") -> Value:
        return self._call(_native.graph_shape_op, name, x, shape_op("expand_dims", as_tuple(axis)))

    def squeeze(
        self, x: Value, axis: Ints | None = None, *, dialect: Dialect = "numpy", name: str = ""
    ) -> Value:
        kind, axes = ("squeeze_all", ()) if axis is None else ("squeeze", as_tuple(axis))
        return self._call(_native.graph_shape_op, name, x, shape_op(kind, axes, dialect))

    def cast(self, x: Value, type: Literal["f32", "f16", "bf16"], *, name: str = "") -> Value:
        return self._call(_native.graph_cast, name, x, choose(_native.TYPES, type, "type"))

    def slice(self, x: Value, axis: int, first: int, count: int, *, name: str = "") -> Value:
        return self._call(_native.graph_slice, name, x, axis, first, count)

    def concat(self, values: Sequence[Value], axis: int = 0, *, name: str = "") -> Value:
        return self._call(_native.graph_concat, name, np.array(values, np.uint64), axis)

    def matmul(
        self,
        x: Value,
        y: Value,
        *,
        transpose_x: bool = False,
        transpose_y: bool = False,
        name: str = "",
    ) -> Value:
        return self._call(_native.graph_matmul, name, x, y, transpose_x, transpose_y)

    def linear(
        self, x: Value, weight: Value, bias: Value | None = None, *, name: str = ""
    ) -> Value:
        return self._call(_native.graph_linear, name, x, weight, bias or 0)

    def add(self, x: Value, y: Value, *, name: str = "") -> Value:
        return self._call(_native.graph_add, name, x, y, False)

    def sub(self, x: Value, y: Value, *, name: str = "") -> Value:
        return self._call(_native.graph_add, name, x, y, True)

    def opaque(
        self, label: str, operands: Sequence[Value], shape: Sequence[int | None], *, name: str = ""
    ) -> Value:
        """Any other op, which the passes leave alone."""
        values = np.array(operands, np.uint64)
        return self._call(_native.graph_opaque, name, label, values, tuple(shape))

    def output(self, value: Value) -> None:
        self._call(_native.graph_output, value)

    def optimize(self, passes: Iterable[str] | None = None) -> list[Finding]:
        """Runs these passes once each, or the default pipeline until nothing changes."""
        numbers = [choose(_native.PASSES, name, "a pass") for name in passes or ()]
        if passes is not None and not numbers:
            return []
        found = self._call(_native.graph_optimize, np.array(numbers, np.intc))
        return [Finding(*fields) for fields in found]

    def node(self, value: Value) -> Node:
        opaque, label, name, operands, *rest = self._call(_native.graph_describe, value)
        values = tuple(np.frombuffer(operands, np.uint64).tolist())
        return Node(value, "opaque" if opaque else label, label, name, values, *rest)

    def tensor(self, value: Value) -> Tensor:
        """A copy of a constant."""
        return Tensor._of(adopt(self._call(_native.graph_tensor, value)))

    def __iter__(self) -> Iterator[Node]:
        """Operands come before their users."""
        value = 0
        while value := self._call(_native.graph_next, value):
            yield self.node(value)

    def __str__(self) -> str:
        return self._call(_native.graph_print)
