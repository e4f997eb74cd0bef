"""A quantized weight and its ways to its users, in no format's terms."""

from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field
from typing import Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

from .._graph import Graph, Value
from .._tensor import Tensor

Op = TypeVar("Op")  # the format's own node
Build = Callable[[Graph, Value, str], Value]  # adds a node of that name, with that operand


@dataclass(eq=False)
class Step(Generic[Op]):
    """A shape op or a cast, of the step `source` or else of the weight."""

    op: Op
    name: str
    source: "Step[Op] | None"
    build: Build
    is_cast: bool = False

    def path(self) -> "list[Step[Op]]":
        """From the weight to this step."""
        steps = [self]
        while source := steps[-1].source:
            steps.append(source)
        return steps[::-1]


@dataclass(eq=False)
class Use(Generic[Op]):
    """Where a way ends: at an op, or as an output if `op` is None."""

    op: Op | None
    name: str
    label: str
    source: Step[Op] | None
    place: tuple[int, int]  # orders the uses of a weight, the same before and after a rewrite
    side: int | None = None  # in a matmul, 0 for the left and 1 for the right
    transposed: bool = False  # by the matmul's flag
    obstacle: str = ""  # why an op that a dense twin would absorb is not a step

    def path(self) -> list[Step[Op]]:
        return self.source.path() if self.source else []


@dataclass(eq=False)
class Weight(Generic[Op]):
    key: Hashable  # finds it again in the rewritten model
    name: str
    shape: tuple[int, ...] | None
    ops: list[Op]  # that dequantize it, all alike
    load: Callable[[], Tensor]  # raises Declined or Unsupported if the weight has to be left
    steps: list[Step[Op]] = field(default_factory=list)  # each after its source
    uses: list[Use[Op]] = field(default_factory=list)

    def translate(self, tensor: Tensor) -> tuple[Graph, dict[Step[Op] | Use[Op] | None, Value]]:
        """As a graph, with the value of each step and use, and of the weight under None."""
        graph = Graph()
        values: dict[Step[Op] | Use[Op] | None, Value] = {
            None: graph.constant(tensor, name=self.name)
        }
        for step in self.steps:
            values[step] = step.build(graph, values[step.source], step.name)
        for use in self.uses:
            values[use] = _add_use(graph, values[use.source], use)
            graph.output(values[use])
        return graph, values

    def operands(self) -> Iterator[NDArray[np.uint32]]:
        """The bits that each use gets, casts apart. It is NumPy that moves them."""
        tensor = self.load()
        graph, values = self.translate(tensor)
        dense = tensor.dequantize().view(np.uint32)
        for use in sorted(self.uses, key=lambda use: use.place):
            bits = dense
            for node in (graph.node(values[step]) for step in use.path()):
                if node.kind == "transpose":
                    bits = bits.transpose(np.array(node.args, int))
                else:
                    bits = bits.reshape(np.array(node.shape, np.int64))
            yield bits.swapaxes(-1, -2) if use.transposed else bits


def _add_use(graph: Graph, value: Value, use: Use[Op]) -> Value:
    if use.side is None:
        return graph.opaque(use.label, [value], [None], name=use.name)
    other = graph.input([None, None])
    if use.side == 0:
        return graph.matmul(value, other, transpose_x=use.transposed, name=use.name)
    return graph.matmul(other, value, transpose_y=use.transposed, name=use.name)
