"""Who makes and who reads each value of a model, through all its subgraphs, kept up under edits."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import onnx
from onnx import AttributeProto, GraphProto, NodeProto, TensorProto

from ..._errors import Invalid
from ..names import fresh_name


def text(field: str | bytes) -> str:
    """Protobuf gives bytes for a string that is not UTF-8."""
    if isinstance(field, bytes) or "\0" in field:
        raise Invalid(f"the name {field!r} is damaged")
    return field


@dataclass(eq=False, repr=False)
class Value:
    name: str
    scope: "Scope"
    producer: "Node | None" = None
    initializer: TensorProto | None = None
    is_input: bool = False
    is_output: bool = False
    readers: list[tuple["Node", int]] = field(default_factory=list)
    infos: list[onnx.ValueInfoProto] = field(default_factory=list)

    def made_by(self, op_type: str) -> "Node | None":
        return self.producer if self.producer and self.producer.op == op_type else None

    def origin(self) -> "Value":
        """The value behind any Identity nodes."""
        value = self
        while (node := value.made_by("Identity")) and node.inputs[0]:
            value = node.inputs[0]
        return value

    def tensor(self) -> TensorProto | None:
        """The stored tensor of an initializer or a Constant node."""
        if node := self.made_by("Constant"):
            return next((a.t for a in node.proto.attribute if a.name == "value"), None)
        return self.initializer

    def set_shape(self, shape: tuple[int, ...]) -> None:
        for info in self.infos:
            stated = info.type.tensor_type
            if stated.HasField("shape") and [d.dim_value for d in stated.shape.dim] != list(shape):
                del stated.shape.dim[:]
                for length in shape:
                    stated.shape.dim.add(dim_value=length)


@dataclass(eq=False, repr=False)
class Node:
    proto: NodeProto
    scope: "Scope"
    position: int  # in the whole model
    inputs: list[Value | None] = field(default_factory=list)
    outputs: list[Value] = field(default_factory=list)
    replacement: list[NodeProto] | None = None
    prelude: list[NodeProto] = field(default_factory=list)  # new nodes that go before it

    @property
    def op(self) -> str:
        standard = self.proto.domain in ("", "ai.onnx")
        return self.proto.op_type if standard else f"{self.proto.domain}.{self.proto.op_type}"

    @property
    def name(self) -> str:
        return self.proto.name or next(iter(self.proto.output), "")

    def input(self, index: int) -> Value | None:
        return self.inputs[index] if index < len(self.inputs) else None

    def get(self, name: str, kind: int, default: Any = None) -> Any:  # noqa: ANN401
        for attribute in self.proto.attribute:
            if attribute.name == name:
                if attribute.type != kind:
                    raise Invalid(f"the attribute {name} of {self.name} has the wrong type")
                return onnx.helper.get_attribute_value(attribute)
        return default

    def integer(self, name: str, default: int = 0) -> int:
        return int(self.get(name, AttributeProto.INT, default))

    def set_integer(self, name: str, value: int | None) -> None:
        """None removes the attribute."""
        attributes = self.proto.attribute
        index = next((i for i, a in enumerate(attributes) if a.name == name), None)
        if index is None and value is not None:
            attributes.append(onnx.helper.make_attribute(name, value))
        elif index is not None and value is not None:
            attributes[index].i = value
        elif index is not None:
            del attributes[index]

    def rewire(self, index: int, value: Value | None) -> None:
        """What loses its last reader goes, if it is a constant or a step of a weight's way."""
        old, self.inputs[index] = self.inputs[index], value
        self.proto.input[index] = value.name if value else ""
        if value:
            value.readers.append((self, index))
        if old:
            old.readers.remove((self, index))
            if not (old.readers or old.is_output or old.is_input):
                old.scope.removed.add(old.name)
                if old.producer:
                    old.producer.remove()

    def remove(self) -> None:
        self.replacement = []
        for index in range(len(self.inputs)):
            self.rewire(index, None)

    def become_identity(self) -> None:
        """Of its first input."""
        for index in range(1, len(self.inputs)):
            self.rewire(index, None)
        self.proto.op_type = "Identity"
        self.proto.ClearField("domain")
        del self.proto.attribute[:], self.proto.input[1:], self.inputs[1:]


@dataclass(eq=False, repr=False)
class Scope:
    proto: GraphProto
    owner: Node | None  # that has this subgraph
    values: dict[str, Value] = field(default_factory=dict)
    nodes: list[Node] = field(default_factory=list)
    removed: set[str] = field(default_factory=set)

    def find(self, name: str) -> Value | None:
        return self.values.get(name) or (self.owner.scope.find(name) if self.owner else None)

    def add_initializer(self, name: str) -> tuple[Value, TensorProto]:
        """An empty one."""
        tensor = self.proto.initializer.add(name=name)
        self.values[name] = Value(name, self, initializer=tensor)
        return self.values[name], tensor

    def commit(self) -> None:
        for index in reversed(range(len(self.nodes))):
            node = self.nodes[index]
            if node.replacement is not None:
                del self.proto.node[index]
            for new in reversed(node.prelude + (node.replacement or [])):
                self.proto.node.insert(index, new)
        for index in reversed(range(len(self.proto.initializer))):
            if self.proto.initializer[index].name in self.removed:
                del self.proto.initializer[index]
        for index in reversed(range(len(self.proto.value_info))):
            value = self.find(self.proto.value_info[index].name)
            if value and value.name in value.scope.removed:
                del self.proto.value_info[index]


def subgraphs(node: NodeProto) -> Iterator[GraphProto]:
    for attribute in node.attribute:
        yield from [attribute.g] if attribute.HasField("g") else attribute.graphs


def names_read(graph: GraphProto) -> set[str]:
    inner = (names_read(inner) for node in graph.node for inner in subgraphs(node))
    return {name for node in graph.node for name in node.input}.union(*inner)


class Graph:
    """Edits to nodes reach the protobuf's lists with `commit`."""

    def __init__(self, proto: GraphProto) -> None:
        self.scopes: list[Scope] = []
        self.nodes: list[Node] = []
        self.shadowed: set[str] = set()  # names that a subgraph gives a second meaning
        self._add_scope(proto, None)
        self._names = {name for scope in self.scopes for name in scope.values}
        self._names.update(node.proto.name for node in self.nodes)

    def _define(self, scope: Scope, name: str) -> Value:
        if text(name) in scope.values:
            raise Invalid(f"the value {name} is defined twice")
        if scope.find(name):
            self.shadowed.add(name)
        scope.values[name] = Value(name, scope)
        return scope.values[name]

    def _add_scope(self, proto: GraphProto, owner: Node | None) -> None:
        scope = Scope(proto, owner)
        self.scopes.append(scope)
        for tensor in proto.initializer:
            self._define(scope, tensor.name).initializer = tensor
        for sparse in proto.sparse_initializer:
            self._define(scope, sparse.values.name)
        for info in proto.input:
            (scope.values.get(info.name) or self._define(scope, info.name)).is_input = True
        for node_proto in proto.node:
            node = Node(node_proto, scope, len(self.nodes))
            for name in (node_proto.name, node_proto.op_type, node_proto.domain):
                text(name)
            self.nodes.append(node)
            scope.nodes.append(node)
            for name in filter(None, node_proto.output):
                node.outputs.append(self._define(scope, name))
                node.outputs[-1].producer = node
        for node in scope.nodes:
            self._connect(node)
        for info in [*proto.output, *proto.value_info]:
            if value := scope.find(info.name):
                value.infos.append(info)
        for info in proto.output:
            self._find(scope, info.name, "the outputs").is_output = True
        _check_for_cycles(scope)

    def _connect(self, node: Node) -> None:
        for index, name in enumerate(node.proto.input):
            value = self._find(node.scope, name, node.name) if name else None
            node.inputs.append(value)
            if value:
                value.readers.append((node, index))
        for graph in subgraphs(node.proto):
            self._add_scope(graph, node)

    @staticmethod
    def _find(scope: Scope, name: str, reader: str) -> Value:
        if value := scope.find(name):
            return value
        raise Invalid(f"nothing defines {name}, which is needed by {reader}")

    def fresh_name(self, wanted: str) -> str:
        return fresh_name(wanted, self._names)

    def commit(self) -> None:
        for scope in self.scopes:
            scope.commit()


def _check_for_cycles(scope: Scope) -> None:
    """Nodes need not be in order: ONNX Runtime sorts them, so such models are about."""
    waiting = {
        node: sum(1 for v in node.inputs if v and v.producer and v.scope is scope)
        for node in scope.nodes
    }
    ready = [node for node, count in waiting.items() if not count]
    while ready:
        for value in ready.pop().outputs:
            for reader in (reader for reader, _ in value.readers if reader.scope is scope):
                waiting[reader] -= 1
                ready += [] if waiting[reader] else [reader]
    if stuck := next((node for node, count in waiting.items() if count), None):
        raise Invalid(f"the node {stuck.name} depends on a cycle")
