"""Carries out a plan in a saved program."""

import copy
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..._buffer import Buffer
from ..._errors import Declined
from ..plan import Plan
from ..weight import Weight
from . import constexpr
from .program import Op, Program, Var, bindings
from .trace import FLAGS
from .values import Message, Values, set_shape, write_numbers

_BOOL, _STRING = 1, 2


def _changed(values: Values, var: Var, new: Buffer | NDArray[Any], readers: list[Op]) -> Message:
    """The value that `readers` are to have in place of `var`."""
    value = copy.copy(var.value)
    if not isinstance(new, Buffer):
        write_numbers(value, new)
    elif np.array_equal(values.read(value).data, new.data):
        set_shape(value.type, new.shape)
    else:
        var.child_ops[:] = [op for op in var.child_ops if op not in readers]
        values.write(value, new, shared=bool(var.child_ops or var.consuming_blocks))
    return value


def _store(values: Values, ops: list[Op], name: str, new: Buffer | NDArray[Any]) -> None:
    for var in dict.fromkeys(op.inputs[name] for op in ops):
        readers = [op for op in ops if op.inputs[name] is var]
        if (value := _changed(values, var, new, readers)) == var.value:
            continue
        for proto in (op.proto for op in readers):
            if name in proto.inputs:
                proto.inputs[name].arguments[0].value.CopyFrom(value)
            else:
                proto.attributes[name].CopyFrom(value)


def _bypass(op: Op) -> None:
    (result,) = op.outputs
    if result.consuming_blocks or not result.child_ops:  # the name has to stay
        op.proto.type = "identity"
        for name in set(op.proto.inputs) - {"x"}:
            del op.proto.inputs[name]
        return
    for binding in (b for reader in result.child_ops for b in bindings(reader.proto)):
        if binding.name == result.name:
            binding.name = op.proto.inputs["x"].arguments[0].name
    op.block.operations.remove(op.proto)


def _set_flag(program: Program, matmul: Op, flag: str, on: bool) -> None:
    old = matmul.inputs.get(flag)
    if old and len(old.child_ops) == 1 and not old.consuming_blocks:
        write_numbers(old.value, np.array(on))
        return
    const, name = type(matmul.proto)(type="const"), program.fresh_name(f"{matmul.name}_{flag}")
    const.outputs.add(name=name).type.tensorType.dataType = _BOOL
    const.attributes["val"].type.tensorType.dataType = _BOOL
    const.attributes["val"].immediateValue.tensor.bools.values.append(on)
    const.attributes["name"].type.tensorType.dataType = _STRING
    const.attributes["name"].immediateValue.tensor.strings.values.append(name)
    matmul.block.operations.insert(list(matmul.block.operations).index(matmul.proto), const)
    del matmul.proto.inputs[flag].arguments[:]
    matmul.proto.inputs[flag].arguments.add(name=name)


def rewrite(program: Program, values: Values, weight: Weight[Op], plan: Plan[Op]) -> None:
    """Raises Declined before it changes anything."""
    first, ops = weight.ops[0], [*weight.ops, *(step.op for step in weight.steps)]
    if names := program.shadowed & {op.name for op in ops}:
        raise Declined(f"the name {min(names)} has a second meaning")
    for name, new in constexpr.from_tensor(first.op_type, plan.tensor, first.inputs).items():
        _store(values, weight.ops, name, new)
    for op in [*weight.ops, *(step.op for step in weight.steps if plan.is_direct(step))]:
        set_shape(op.proto.outputs[0].type, plan.tensor.shape)
    for step in plan.dropped:
        _bypass(step.op)
    for use in plan.flipped:
        assert use.op and use.side is not None
        _set_flag(program, use.op, FLAGS[use.side], not use.transposed)
