"""Who makes and who reads each value of a saved program, under the names that coremltools uses."""

import copy
from collections import ChainMap
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from numpy.typing import NDArray

from ..._errors import Invalid
from ..names import fresh_name
from .values import Message, Values, read_numbers, shape_of


@dataclass(eq=False, repr=False)
class Var:
    """All mentions of a blob, in whichever function, have one list of readers, and one Var for each
    shape."""

    name: str
    shape: tuple[int, ...]
    op: "Op | None" = None  # of what is not a constant
    value: Message = None  # of a constant
    child_ops: list["Op"] = field(default_factory=list)
    consuming_blocks: list[Message] = field(default_factory=list)

    @property
    def val(self) -> NDArray[Any] | None:
        return None if self.value is None else read_numbers(self.value)


@dataclass(eq=False, repr=False)
class Op:
    proto: Message
    block: Message
    inputs: dict[str, Any] = field(default_factory=dict)  # a Var, or a tuple of them
    outputs: list[Var] = field(default_factory=list)

    @property
    def op_type(self) -> str:
        return str(self.proto.type)

    @property
    def name(self) -> str:
        return self.outputs[0].name if self.outputs else self.op_type


def _blocks(block: Message) -> Iterator[Message]:
    yield block
    for op in block.operations:
        for inner in op.blocks:
            yield from _blocks(inner)


def bindings(op: Message) -> Iterator[Message]:
    return (binding for argument in op.inputs.values() for binding in argument.arguments)


def _names_read(top: Message) -> set[str]:
    names = {name for block in _blocks(top) for name in block.outputs}
    ops = (op for block in _blocks(top) for op in block.operations)
    return names | {binding.name for op in ops for binding in bindings(op)}


class Program:
    def __init__(self, programs: Iterable[Message], values: Values) -> None:
        self.ops: list[Op] = []
        self.shadowed: set[str] = set()  # names that have a second meaning
        self._names: set[str] = set()
        self._values = values
        self._blobs: dict[tuple[str, int], dict[tuple[int, ...], Var]] = {}
        self._tops: list[tuple[Message, set[str]]] = []
        for program in programs:
            for _, function in sorted(program.functions.items()):
                for _, block in sorted(function.block_specializations.items()):
                    self._add_block(block, ChainMap(), function.inputs)
                    self._tops.append((block, _names_read(block)))

    def _constant(self, name: str, value: Message) -> Var:
        self._values.check(value)
        shape = shape_of(value.type)
        if not value.HasField("blobFileValue"):
            return Var(name, shape, value=value)
        mentions = self._blobs.setdefault(
            (value.blobFileValue.fileName, value.blobFileValue.offset), {}
        )
        readers = next((var.child_ops for var in mentions.values()), [])
        return mentions.setdefault(shape, Var(name, shape, None, copy.copy(value), readers))

    def _define(self, scope: ChainMap[str, Var], name: str, var: Var) -> None:
        if name in scope:
            self.shadowed.add(name)
        scope[name] = var
        self._names.add(name)

    def _find(self, scope: ChainMap[str, Var], name: str) -> Var:
        if name not in scope:
            raise Invalid(f"nothing defines {name} before it is needed")
        return scope[name]

    def _add_block(self, block: Message, outer: ChainMap[str, Var], inputs: Message = ()) -> None:
        scope = outer.new_child()
        for named in (*inputs, *block.inputs):
            self._define(scope, named.name, Var(named.name, shape_of(named.type)))
        for proto in block.operations:
            if proto.type != "const":
                self._add_op(Op(proto, block), scope)
            elif len(proto.outputs) == 1 and "val" in proto.attributes:
                name = proto.outputs[0].name
                self._define(scope, name, self._constant(name, proto.attributes["val"]))
            else:
                raise Invalid("a const lacks its value or its output")
        for name in block.outputs:
            self._find(scope, name).consuming_blocks.append(block)

    def _add_op(self, op: Op, scope: ChainMap[str, Var]) -> None:
        """Before iOS 18, a compressed constant has its parameters as attributes."""
        self.ops.append(op)
        given = {k: [self._constant(k, v)] for k, v in op.proto.attributes.items() if k != "name"}
        for name, argument in op.proto.inputs.items():
            given[name] = [
                self._constant(name, b.value) if b.HasField("value") else self._find(scope, b.name)
                for b in argument.arguments
            ]
        for name, vars in given.items():
            op.inputs[name] = vars[0] if len(vars) == 1 else tuple(vars)
            for var in vars:
                var.child_ops.append(op)
        for block in op.proto.blocks:
            self._add_block(block, scope)
        for named in op.proto.outputs:
            op.outputs.append(Var(named.name, shape_of(named.type), op))
            self._define(scope, named.name, op.outputs[-1])

    def fresh_name(self, wanted: str) -> str:
        return fresh_name(wanted, self._names)

    def remove_orphans(self) -> None:
        """Removes the constants that have lost their last reader."""
        for top, read_before in self._tops:
            lost = read_before - _names_read(top)
            for block in _blocks(top):
                for index in reversed(range(len(block.operations))):
                    op = block.operations[index]
                    if op.type == "const" and op.outputs[0].name in lost:
                        del block.operations[index]
