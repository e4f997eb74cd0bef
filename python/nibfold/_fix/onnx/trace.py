"""Finds a model's quantized weights, and follows each to its users."""

import math
from collections import Counter
from collections.abc import Iterator
from functools import partial
from typing import Any

from onnx import AttributeProto, TensorProto

from ..._arrays import FLOATS
from ..._buffer import Buffer
from ..._errors import Declined, Invalid
from ..._graph import Graph as Optimizer
from ..._graph import Value as Handle
from ..._tensor import Tensor
from ..weight import Build, Step, Use, Weight
from . import dequantize, matmulnbits
from .graph import Graph, Node, Value
from .storage import TYPES, Storage

DEQUANTIZE = ("DequantizeLinear", "com.microsoft.DequantizeLinear")
MATMULNBITS = "com.microsoft.MatMulNBits"
FLAGS = ("transA", "transB")
_MOVERS = ("Transpose", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Slice", "Split", "Concat")


def is_fixed(value: Value) -> bool:
    """Whether it follows from constants alone, unlike an activation."""
    seen, waiting = set(), [value]
    while waiting:
        value = waiting.pop()
        node = value.producer
        if value.is_input and not value.initializer or node and node.op in ("If", "Loop", "Scan"):
            return False
        if node and node not in seen:
            seen.add(node)
            waiting += filter(None, node.inputs)
    return True


def true_readers(value: Value) -> Iterator[tuple[Node | None, int]]:
    """Looks through Identity nodes. An output is read by None."""
    if value.is_output:
        yield None, 0
    for node, index in value.readers:
        yield from true_readers(node.outputs[0]) if node.op == "Identity" else [(node, index)]


def _transpose(perm: list[int] | None, graph: Optimizer, x: Handle, name: str) -> Handle:
    backwards = range(len(graph.node(x).shape))[::-1]
    return graph.transpose(x, backwards if perm is None else perm, name=name)


def _flatten(axis: int, graph: Optimizer, x: Handle, name: str) -> Handle:
    rows = math.prod(filter(None, graph.node(x).shape[:axis]))
    return graph.reshape(x, [rows, -1], name=name)


class Tracer:
    def __init__(self, graph: Graph, storage: Storage, functions: set[str]) -> None:
        self._graph, self._storage, self._functions = graph, storage, functions

    def weights(self) -> Iterator[Weight[Node]]:
        groups: dict[Value, list[Node]] = {}
        for node in self._graph.nodes:
            if node.op in (*DEQUANTIZE, MATMULNBITS):
                codes = node.input(node.op == MATMULNBITS)
                if not (codes and node.input(1) and len(node.outputs) == 1):
                    raise Invalid(f"the node {node.name} lacks an input or an output")
                groups.setdefault(codes.origin(), []).append(node)
        namesakes: Counter[str] = Counter()  # in sibling subgraphs
        for codes, nodes in groups.items():
            if is_fixed(codes):
                namesakes[codes.name] += 1
                yield self._weight((codes.name, namesakes[codes.name]), codes, nodes)

    def _weight(self, key: tuple[str, int], codes: Value, nodes: list[Node]) -> Weight[Node]:
        stored = codes.tensor()
        shape = tuple(stored.dims) if stored else None
        weight = Weight(key, codes.name, shape, nodes, lambda: self._load(weight, codes))
        for node in nodes:
            if node.op == MATMULNBITS:
                weight.uses.append(Use(node, node.name, node.op, None, (node.position, 1), side=1))
            else:
                self._follow(weight, node)
        return weight

    def _follow(self, weight: Weight[Node], start: Node) -> None:
        waiting: list[tuple[Node, Step[Node] | None]] = [(start, None)]
        while waiting:
            maker, source = waiting.pop()
            value = maker.outputs[0]
            if value.is_output or not value.readers:
                weight.uses.append(Use(None, value.name, "output", source, (maker.position, -1)))
            for node, index in value.readers:
                if build := index == 0 and len(node.outputs) == 1 and self._step(node):
                    is_cast = node.op in ("Cast", "Identity")
                    weight.steps.append(Step(node, node.name, source, build, is_cast))
                    waiting.append((node, weight.steps[-1]))
                else:
                    weight.uses.append(self._use(node, index, source))

    def _use(self, node: Node, index: int, source: Step[Node] | None) -> Use[Node]:
        use = Use(node, node.name, node.op, source, (node.position, index))
        if node.op in ("MatMul", "Gemm") and index < 2:
            if not (node.input(0) and node.input(1) and len(node.outputs) == 1):
                raise Invalid(f"the node {node.name} lacks an input or an output")
            use.side, use.transposed = index, bool(node.integer(FLAGS[index]))
        elif node.op in self._functions:
            use.obstacle = f"it goes into the function {node.op}: inline that with onnx.inliner"
        elif node.op in ("Reshape", "Squeeze", "Unsqueeze"):
            use.obstacle = f"the {node.op} {node.name} has a shape or axes that are not constant"
        elif node.op in _MOVERS:
            use.obstacle = f"the {node.op} {node.name} is not folded"
        return use

    def _integers(self, node: Node, attribute: str) -> list[int] | None:
        """A list that is an attribute in early opsets, and the second input in later ones."""
        if (given := node.input(1)) is None:
            return node.get(attribute, AttributeProto.INTS)  # type: ignore[no-any-return]
        value = given.origin()
        if maker := value.made_by("Constant"):
            if (listed := maker.get("value_ints", AttributeProto.INTS)) is not None:
                return list(listed)
        if not (tensor := value.tensor()) or value.is_input:
            raise Declined
        return self._storage.integers(tensor)

    def _step(self, node: Node) -> Build | None:
        try:
            match node.op:
                case "Transpose":
                    return partial(_transpose, node.get("perm", AttributeProto.INTS))
                case "Flatten":
                    return partial(_flatten, node.integer("axis", 1))
                case "Reshape":
                    shape = self._integers(node, "shape") or []
                    dialect: Any = "numpy" if node.integer("allowzero") else "onnx"
                    return lambda g, x, name: g.reshape(x, shape, dialect=dialect, name=name)
                case "Unsqueeze":
                    added = self._integers(node, "axes") or []
                    return lambda g, x, name: g.expand_dims(x, added, name=name)
                case "Squeeze":
                    removed = sorted(set(self._integers(node, "axes") or ())) or None
                    return lambda g, x, name: g.squeeze(x, removed, name=name)
                case "Cast" | "Identity":
                    type: Any = TYPES.get(node.integer("to", TensorProto.FLOAT))
                    if type in FLOATS:
                        return lambda g, x, name: g.cast(x, type, name=name)
        except Declined:
            pass
        return None

    def _read(self, value: Value, role: str) -> Buffer:
        value = value.origin()
        if value.is_input:
            raise Declined(f"its {role} {value.name} is a graph input or trained, so it may change")
        if tensor := value.tensor():
            return self._storage.read(tensor)
        how = f"the {value.producer.op} {value.producer.name}" if value.producer else "sparse data"
        raise Declined(f"its {role} comes from {how}")

    def _check_private(self, weight: Weight[Node], codes: Value) -> None:
        def recipe(node: Node) -> object:
            attributes = node.integer("axis", 1), *map(node.integer, ("block_size", "output_dtype"))
            return node.op, attributes, [v.origin() for v in node.inputs[1:] if v]

        for node, _ in true_readers(codes):
            if node is None or node not in weight.ops or recipe(node) != recipe(weight.ops[0]):
                other = f"the {node.op} {node.name}" if node else "the graph's outputs"
                raise Declined(f"its data is shared with {other}, in another way")
        for node in [*weight.ops, *(step.op for step in weight.steps)]:
            for value in filter(None, [*node.inputs, *node.outputs]):
                if name := self._graph.shadowed & {value.name, value.origin().name}:
                    raise Declined(f"a subgraph gives the name {name.pop()} a second meaning")

    def _load(self, weight: Weight[Node], codes: Value) -> Tensor:
        node = weight.ops[0]
        if node.op == MATMULNBITS:
            attributes = {name: node.integer(name) for name in ("K", "N", "bits", "block_size")}
            buffers = [self._read(value, "input") for value in node.inputs[1:4] if value]
            return matmulnbits.to_tensor(matmulnbits.Inputs(attributes, buffers))
        roles = zip(node.inputs, ("data", "scale", "zero point"), strict=False)
        data, scale, *zero = (self._read(value, role) for value, role in roles if value)
        self._check_private(weight, codes)
        axis, block = node.integer("axis", 1), node.integer("block_size")
        return dequantize.to_tensor(data, scale, zero[0] if zero else None, axis, block)
